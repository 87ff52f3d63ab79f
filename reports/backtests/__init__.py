"""The words, tables and plots of a backtest."""

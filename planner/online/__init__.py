"""The online policy for jobs that arrive unannounced. `watch` runs it on a real queue, and `backtest` on a history."""

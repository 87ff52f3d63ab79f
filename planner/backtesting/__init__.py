"""Backtests: what pulseplan would have saved on a site's own history, without knowing the future."""

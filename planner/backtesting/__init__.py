"""Backtests: what planning would have saved on the jobs that a site really ran.

`history` makes a planning problem of a `log`, over a `period`, and keeps the jobs `as_run`. `runs` plays them through
time, and `hindsight` plans them with everything known. `accounting` charges each of these alike, after `metering` has
scaled the watts. `backtest` joins the steps, and gives a `result`.
"""

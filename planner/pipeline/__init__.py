"""The one way from a campaign to a result: presolve, compile, baselines, bound, solver, replay and explanation.

Each module wraps the next. `running` presolves and builds the result, `cautious` deals with hours that have no prices,
`explaining` reviews the plan, `reserves` keeps wall time free for overruns, and `solving` runs the solver.
"""

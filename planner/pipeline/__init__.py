"""The one way from a campaign to a result: presolve, compile, baselines, bound, solver, replay and explanation."""

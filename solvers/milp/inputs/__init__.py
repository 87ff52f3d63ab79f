"""The figures from which the MILP is built. Nothing here imports Pyomo."""

"""Simulation of a plan as it would run on a cluster that differs from the model.

The modules of `stepping` allocate nothing and keep to what numba can compile. `solvers.simulating` compiles them.
"""

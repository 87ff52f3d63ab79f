"""The inner loops of the solvers, which numba compiles.

`core` holds the data structures, `placing` places one segment, and `moves` builds and improves whole schedules.
`windows` serves the lower bound, and turns a packing into a schedule. Each of these calls only those before it.
`packing` searches for packings, and calls only `core`.
"""

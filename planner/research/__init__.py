"""Tools for studying solvers: comparing them, and building blocks for writing one.

`comparing` runs a study and `pairing` analyses its table. `decoding` has the building blocks.
"""

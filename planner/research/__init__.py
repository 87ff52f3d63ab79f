"""Tools for studying solvers: comparing them, and building blocks for writing one."""

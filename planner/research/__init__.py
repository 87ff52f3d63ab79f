"""For studying solvers: comparing them, and what it takes to write one."""

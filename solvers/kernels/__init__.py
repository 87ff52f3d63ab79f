"""The code that numba compiles. Each folder calls only `core` and those that `runtime.jit` lists before it."""

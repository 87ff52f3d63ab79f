"""Kernels that search for packings: a mode and a window for each segment, with each pool's GPUs only counted.

They run on the CPU. The folder `cuda` has the same functions in CUDA C++, file for file. Both use only whole numbers,
so they give the same results to the bit: change them together.
"""

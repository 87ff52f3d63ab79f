"""Kernels that search the window model, which chooses start and end times and only counts each pool's GPUs.

They run on the CPU. The folder `cuda` has the same functions in CUDA C++, file for file. Both use only whole numbers,
so they give the same results to the bit: change them together.
"""

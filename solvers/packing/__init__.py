"""Kernels for local search on the window model, which chooses start and end times and counts only each pool's GPUs."""

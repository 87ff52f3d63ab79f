"""Kernels for the window model, in which each job takes one run of slots in one pool and nodes are only counted."""

"""Kernels for the window model, in which each job takes one run of slots in one pool and nodes are only counted.

The lower bound and the population searches both work on it.
"""

"""Kernels that place one segment: they find a window, choose nodes, shape the pulses and check the limits."""

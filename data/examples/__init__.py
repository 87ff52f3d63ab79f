"""Synthetic campaigns: the examples that `pulseplan example` writes, and a generator for campaigns of any size."""

from pulseplan.data.examples.writing import KINDS, write_example

__all__ = ["KINDS", "write_example"]

"""Feedback control of a running job's clock, fans and memory strategy.

The node agent runs these functions as they are, on lists of plain objects. The simulator compiles them, for arrays of
records. So they allocate nothing, import each other by relative names, and keep to the standard library of Python 3.9.
Only the learned policy needs numpy.
"""

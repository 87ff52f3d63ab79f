"""Feedback control of a running job's clock, fans and memory strategy.

The node agent runs these functions as they are, and the simulator compiles them. So they allocate nothing, need only
numpy, import each other by relative names, and keep to Python 3.9.
"""

"""Least energy, cost or carbon, as an arc-flow model of equal jobs through the slots of equal nodes."""

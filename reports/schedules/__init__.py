"""Plots of one replayed schedule."""

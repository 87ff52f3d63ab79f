"""Handing a plan to a batch system."""

"""Exporting a plan to a batch system, or as plain tables."""

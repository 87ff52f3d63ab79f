"""Explaining why jobs are late. As in the compiled layout, times are in slots and jobs are segment numbers."""

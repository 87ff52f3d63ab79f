"""Explaining why jobs are late. As in the compiled problem, times are in slots and jobs go by segment number."""

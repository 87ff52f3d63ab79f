"""Comparing what has happened with a plan, and planning the rest again."""

"""Baselines and local search, and what all searches share: their context, their options and the incumbent."""

"""Fit a campaign's speed, power and thermal figures to measurements."""

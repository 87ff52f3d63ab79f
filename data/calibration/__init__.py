"""Fitting a campaign's figures to measurements."""

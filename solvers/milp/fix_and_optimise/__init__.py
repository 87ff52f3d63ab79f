"""Fix-and-optimise for campaigns too large for the full model: a few jobs are re-solved while the rest stay fixed."""

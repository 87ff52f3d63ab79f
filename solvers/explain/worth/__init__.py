"""Sensitivity analysis: what one more node, degree or kilowatt would be worth to a plan."""

"""The MILP of a campaign with levers."""

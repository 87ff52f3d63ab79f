"""The full model: a MILP of the entire campaign with a clock for each slot. Its relaxed form proves lower bounds."""

"""The MILP itself: its variables, one function for each family of constraints, and its objective."""

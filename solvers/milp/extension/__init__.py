"""The MILP as users get it: its public variables, solving it with their additions, and writing it to a file."""

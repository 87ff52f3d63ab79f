"""The feasibility search, which works only on late and missing jobs and ignores the objective."""

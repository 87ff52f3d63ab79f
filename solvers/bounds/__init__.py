"""Lower bounds: values that no valid schedule can beat without late jobs, or without more of them than a plan has."""

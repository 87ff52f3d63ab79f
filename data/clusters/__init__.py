"""Import what Slurm says about a cluster: its nodes, and the jobs and reservations that are on them."""

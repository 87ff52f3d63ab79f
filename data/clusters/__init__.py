"""What Slurm says about a cluster: its nodes, and what is on them now."""

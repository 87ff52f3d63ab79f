"""Least makespan for independent one-node jobs: scheduling on unrelated parallel machines."""

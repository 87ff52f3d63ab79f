"""Finding the Pareto front between two objectives, by NSGA-II and local search."""

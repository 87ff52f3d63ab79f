"""The numba building blocks of the heuristics. Nothing here allocates, so the same source can run on a GPU."""

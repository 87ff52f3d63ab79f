"""Read and write the optional keys and columns that describe a campaign's levers."""

"""Reading the optional keys and columns of the levers."""

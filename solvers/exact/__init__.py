"""What the exact searches share: their request, their improvements, and the worker process that runs them."""

"""Infrastructure shared by the exact searches: their request, their reports and the worker process that runs them."""

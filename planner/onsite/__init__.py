"""What runs on the cluster itself. Every export holds a copy, so it needs only Python 3.9 and its standard library."""

"""What runs on the cluster itself: submitting an exported plan, and the agent that sets each job's clocks.

Every export holds a copy of this package, so it needs only Python 3.9 and its standard library.
"""

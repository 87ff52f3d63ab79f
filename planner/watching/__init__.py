"""The loop for the whole cluster: look, and on drift replan and apply the difference."""

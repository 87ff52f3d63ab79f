"""Watching a submitted plan: checking it for drift, replanning it, and submitting the difference."""

"""Replay's rules and figures for the levers, such as fans and data transfers. A plain campaign skips them."""

"""The rules and figures of the levers. A campaign without them skips all of it."""

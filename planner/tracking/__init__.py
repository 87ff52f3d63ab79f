"""Setting what has happened beside a plan, and planning the rest again."""

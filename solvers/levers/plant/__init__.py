"""Fans and the supply air: how the decoder sees them, and their timetables for a finished plan."""

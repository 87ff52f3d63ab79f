"""Fans, the supply air and wear: how the decoder sees them, and their timetables for a finished plan."""

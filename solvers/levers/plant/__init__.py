"""Fans, the supply air and wear: how the heuristics see them, and their timetables for a finished plan."""

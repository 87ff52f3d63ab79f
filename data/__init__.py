"""Reading, checking and writing pulseplan's files, and importing data from other systems."""

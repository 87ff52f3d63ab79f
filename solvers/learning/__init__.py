"""The learned controller: its environment, its training, and rolling it out into a schedule."""

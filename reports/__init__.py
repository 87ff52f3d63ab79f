"""What people read of a plan: its plots, the HTML report, and the wording that the terminal shares with that."""

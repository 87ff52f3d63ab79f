"""The lower bound of a campaign with levers."""

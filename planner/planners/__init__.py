"""The steps of planning, for plain campaigns and for those with levers."""

"""Plans that hold when the model is off: simulating them, planning with margins, and training a controller."""

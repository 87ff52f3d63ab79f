"""Plans that hold when the model is off: simulating them, and planning with margins."""

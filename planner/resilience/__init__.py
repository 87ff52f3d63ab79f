"""Plans that hold when the model is off: simulating them, planning with margins, and training a controller.

`simulating`, `robust` and `training` have those three entry points, and `reporting` puts a simulation in a report.
"""

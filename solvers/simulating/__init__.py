"""The simulator of `models.simulation`, compiled and run on all cores."""

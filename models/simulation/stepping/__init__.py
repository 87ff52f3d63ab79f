"""The discrete-event simulator. Between two events only the heat sinks move, and they follow the exact exponential."""

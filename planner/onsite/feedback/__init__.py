"""The agent with a controller: its sensors, its share of the power cap, and the controller itself."""

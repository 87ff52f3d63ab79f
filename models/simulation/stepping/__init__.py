"""From event to event. Between two, only the heat sinks move, and they follow the exact exponential."""

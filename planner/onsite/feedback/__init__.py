"""Feedback control in the agent: the sensors, the job's share of the power cap, and the control loop."""

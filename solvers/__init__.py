"""The solvers, which turn a campaign into a schedule, and the bounds and diagnoses that go with a plan."""

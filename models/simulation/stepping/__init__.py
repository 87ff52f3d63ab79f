"""The discrete-event simulator. Between two events only the heat sinks move, and they follow the exact exponential.

`event_loop` drives three parts: the `batch` system, the jobs' `agents`, and the `machine_room` with its `wear`.
`layout` defines the arrays that they share.
"""

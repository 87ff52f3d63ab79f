"""Watching a submitted plan: checking it for drift, replanning it, and submitting the difference.

`entry` has the public function. For a plan it calls `rounds`, which reads the present state through `polling` and
`others`, compares that with the plan in `drift` and `crowding`, and submits a replan through `applying`. `intake`
steers the jobs that are in no plan, but have opted in.
"""

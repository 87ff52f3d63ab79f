"""Following a plan as it runs: auditing it, and replanning what is left.

`auditing` and `replanning` are the entry points. Both start from `plan_in_force`, the plan as it was submitted, and
from `outcomes`, the state of each job. An audit joins the `succession` of plans into one `history`, and works out its
`breaches` and `totals`. A replan builds the `remainder` of the campaign, plans it in `solving`, and lists the
`changes`.
"""

"""The state of a pooled search: its best plan, its lower bound and its budget.

The *reduction* is the campaign on *groups* of interchangeable nodes, and a *plan* of it is a group and a start slot for
each job.
"""

import math
import threading

from pulseplan.solvers.bounds.certificate import is_within_gap
from pulseplan.solvers.exact.protocol import Improvement, Reporter, SolveRequest
from pulseplan.solvers.pooled import plans
from pulseplan.solvers.pooled.params import POOLED
from pulseplan.solvers.pooled.reduction import Reduction
from pulseplan.solvers.runtime.interface import Stop


class PooledIncumbent:
    """The best plan and lower bound of a pooled search. It reports each improvement, and threads may share it."""

    def __init__(self, request: SolveRequest, report: Reporter, reduction: Reduction, stop: Stop) -> None:
        self.request = request
        self.reduction = reduction
        self.stop = stop
        self.value = math.inf
        self.lower_bound = request.lower_bound
        self.plan: plans.Plan | None = None
        # The time allowed for finding a first plan. After that, the rest is better spent on a search with late jobs.
        self.first_plan_stop = stop.stage(POOLED.first_plan_share)
        self._report = report
        self.lock = threading.RLock()

    def starting_plan(self) -> plans.Plan | None:
        """Return the request's start as a plan, if there is one and it has no late job."""
        if self.request.start is None:
            return None
        plan = plans.from_schedule(self.reduction, self.request.start)
        return plan if plans.is_on_time(self.reduction, plan) else None

    def offer(self, plan: plans.Plan, value: float) -> None:
        """Keep and report the plan if `value` is the best so far."""
        with self.lock:
            if value < self.value:
                self.plan = plan
                self.value = value
                self._report(Improvement(schedule=plans.to_schedule(self.reduction, plan)))

    def prove(self, lower_bound: float) -> None:
        """Raise the lower bound and report it, if the given one is higher. Inf means that no plan is on time."""
        with self.lock:
            if lower_bound > self.lower_bound:
                self.lower_bound = lower_bound
                self._report(Improvement(lower_bound=lower_bound))

    def end(self) -> None:
        """Stop the search in every thread."""
        self.stop.interrupt()

    @property
    def is_over(self) -> bool:
        """Whether the gap is closed or time is up. Without a plan: whether none exists or the time for one is up."""
        if self.plan is None:
            return self.lower_bound == math.inf or self.first_plan_stop()
        return is_within_gap(self.value, self.lower_bound, self.request.gap) or self.stop()

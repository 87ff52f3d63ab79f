"""The state of one exact search: its best schedule, its lower bound and its remaining time."""

import math
import time

import numpy as np

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.protocol import Finding, Report, SolveRequest, is_closed
from pulseplan.solvers.search.evaluated import Evaluated


class Incumbent:
    """The best schedule and lower bound of an exact search. Each improvement is passed to `report`."""

    def __init__(self, request: SolveRequest, report: Report) -> None:
        self._ends_s = time.monotonic() + request.time_limit_s
        self.request = request
        self.campaign = request.campaign
        self._report = report
        self.rng = np.random.default_rng(request.seed)
        self.lower_bound = request.lower_bound
        self.best: Evaluated | None = None

    @property
    def remaining_s(self) -> float:
        return self._ends_s - time.monotonic()

    @property
    def on_time_value(self) -> float:
        """The value of the best schedule if it is on time, and otherwise inf."""
        return self.best.replay.value if self.best and self.best.is_on_time else math.inf

    @property
    def is_over(self) -> bool:
        """Whether time is up or the requested gap is closed."""
        return self.remaining_s <= 0 or self.is_within(self.request.gap)

    def is_within(self, gap: float) -> bool:
        """Whether the best schedule is on time and within this relative gap of the lower bound."""
        return self.on_time_value < math.inf and is_closed(self.on_time_value, self.lower_bound, gap)

    def check(self, schedule: Schedule) -> Evaluated:
        """Replay a schedule and return its evaluation. It is kept and reported if it is valid and the best so far."""
        evaluated = Evaluated.of(self.campaign, schedule)
        if evaluated.replay.valid and (self.best is None or evaluated.rank() < self.best.rank()):
            self.best = evaluated
            self._report(Finding(evaluated.schedule))
        return evaluated

    def prove(self, lower_bound: float) -> None:
        """Raise the lower bound and report it, if the given one is higher.

        A bound above the value of a known on-time schedule can only come from rounding, so it is clipped to that value,
        or ignored if it is infinite.
        """
        if lower_bound == math.inf and self.on_time_value < math.inf:
            return
        if (lower_bound := min(lower_bound, self.on_time_value)) > self.lower_bound:
            self.lower_bound = lower_bound
            self._report(Finding(lower_bound=lower_bound))

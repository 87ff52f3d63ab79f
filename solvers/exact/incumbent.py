"""The state of one exact search: its best schedule, its bound and its clock."""

import math
import time

import numpy as np

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.exact.protocol import Finding, Report, SolveRequest, is_closed


class Incumbent:
    def __init__(self, request: SolveRequest, report: Report) -> None:
        self._ends_s = time.monotonic() + request.time_limit_s
        self.request, self.campaign, self._report = request, request.campaign, report
        self.rng, self.lower_bound = np.random.default_rng(request.seed), request.lower_bound
        self.best: Evaluated | None = None

    @property
    def remaining_s(self) -> float:
        return self._ends_s - time.monotonic()

    @property
    def on_time_value(self) -> float:
        return self.best.replay.value if self.best and self.best.is_on_time else math.inf

    @property
    def is_over(self) -> bool:
        return self.remaining_s <= 0 or self.is_within(self.request.gap)

    def is_within(self, gap: float) -> bool:
        return self.on_time_value < math.inf and is_closed(self.on_time_value, self.lower_bound, gap)

    def check(self, schedule: Schedule) -> Evaluated:
        """Replay it, and keep and report it if it is the best so far."""
        checked = Evaluated.of(self.campaign, schedule)
        if checked.replay.valid and (self.best is None or checked.rank() < self.best.rank()):
            self.best = checked
            self._report(Finding(checked.schedule))
        return checked

    def prove(self, lower_bound: float) -> None:
        """A bound above a plan in hand can only come from rounding."""
        if lower_bound == math.inf and self.on_time_value < math.inf:
            return
        if (lower_bound := min(lower_bound, self.on_time_value)) > self.lower_bound:
            self.lower_bound = lower_bound
            self._report(Finding(lower_bound=lower_bound))

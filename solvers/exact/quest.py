"""The state of one exact search: its best schedule, its bound and its clock."""

import math
import time

import numpy as np

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.checked import Checked
from pulseplan.solvers.exact.protocol import Brief, Finding, Report, is_closed


class Quest:
    def __init__(self, brief: Brief, report: Report) -> None:
        self._ends_s = time.monotonic() + brief.time_limit_s
        self.brief, self.campaign, self._report = brief, brief.campaign, report
        self.rng, self.lower_bound = np.random.default_rng(brief.seed), brief.lower_bound
        self.best: Checked | None = None

    @property
    def remaining_s(self) -> float:
        return self._ends_s - time.monotonic()

    @property
    def punctual_value(self) -> float:
        return self.best.replay.value if self.best and self.best.is_punctual else math.inf

    @property
    def is_over(self) -> bool:
        return self.remaining_s <= 0 or self.is_within(self.brief.gap)

    def is_within(self, gap: float) -> bool:
        return self.punctual_value < math.inf and is_closed(self.punctual_value, self.lower_bound, gap)

    def check(self, schedule: Schedule) -> Checked:
        """Replay it, and keep and report it if it is the best so far."""
        checked = Checked.of(self.campaign, schedule)
        if checked.replay.valid and (self.best is None or checked.rank() < self.best.rank()):
            self.best = checked
            self._report(Finding(checked.schedule))
        return checked

    def prove(self, lower_bound: float) -> None:
        """A bound above a plan in hand can only come from rounding."""
        if lower_bound == math.inf and self.punctual_value < math.inf:
            return
        if (lower_bound := min(lower_bound, self.punctual_value)) > self.lower_bound:
            self.lower_bound = lower_bound
            self._report(Finding(lower_bound=lower_bound))

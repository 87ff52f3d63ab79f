"""The incumbent of an exact search in its worker process, which passes what it finds on to the planner.

Its *certificate* holds what has been proved: a lower bound, or that every valid schedule has a late job.
`on_time_value` is the value of the best schedule if that has no late job, and otherwise inf.
"""

import math
import threading

import numpy as np

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.bounds.certificate import Certificate, is_within_gap
from pulseplan.solvers.exact.protocol import Improvement, Reporter, SolveRequest
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.incumbent import Incumbent


class ExactIncumbent(Incumbent):
    """An incumbent that keeps only valid schedules, and sends each gain to the planner. Threads may share it.

    Attributes:
        request: The campaign, the start and the budget of the search.
        rng: Random numbers from the request's seed.
        stop: The time limit. Interrupting it ends the search in every thread.
        lock: Is held while the best schedule or the bound changes.
    """

    def __init__(self, request: SolveRequest, report: Reporter) -> None:
        super().__init__(request.campaign, Certificate(request.gap, request.lower_bound))
        self.request = request
        self.rng = np.random.default_rng(request.seed)
        self.stop = Stop(request.time_limit_s)
        self.lock = threading.RLock()
        self._send = report

    @property
    def lower_bound(self) -> float:
        """The bound proved so far. It is inf if every schedule has a late job."""
        return math.inf if self.certificate.rules_out_on_time else self.certificate.lower_bound

    @property
    def is_over(self) -> bool:
        """Whether time is up or the requested gap is closed."""
        return self.stop() or self.is_gap_closed

    def is_within(self, gap: float) -> bool:
        """Whether the best schedule is on time and within this relative gap of the lower bound."""
        return self.on_time_value < math.inf and is_within_gap(self.on_time_value, self.lower_bound, gap)

    def check(self, schedule: Schedule, *, wins_ties: bool = False) -> Evaluated:
        """Replay a schedule and return its evaluation. It is kept and sent if it is valid and the best so far."""
        evaluated = Evaluated.of(self.campaign, schedule)
        with self.lock:
            if evaluated.replay.valid and self.update(evaluated, wins_ties=wins_ties):
                self._send(Improvement(schedule))
        return evaluated

    def prove(self, lower_bound: float) -> None:
        """Raise the lower bound and send it, if the given one is higher.

        A bound above the value of a known on-time schedule can only come from rounding, so it is clipped to that value,
        or ignored if it is infinite.
        """
        with self.lock:
            if lower_bound == math.inf and self.on_time_value < math.inf:
                return
            lower_bound = min(lower_bound, self.on_time_value)
            if lower_bound > self.lower_bound:
                self.certificate.raise_to(lower_bound)
                self._send(Improvement(lower_bound=lower_bound))

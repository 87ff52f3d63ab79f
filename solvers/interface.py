"""What every solver is given and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.runtime import clock

DEFAULT_TIME_LIMIT_S = 60.0


def time_limit_s(given: float | None, iterations: int | None) -> float | None:
    """A budget of iterations turns the default time limit off."""
    return DEFAULT_TIME_LIMIT_S if given is None and iterations is None else given


class Stop:
    """A stopping rule: `stop(iteration)` is true once the time or the iterations are used up, or after Ctrl-C."""

    def __init__(self, time_limit: float | None = None, iterations: int | None = None) -> None:
        self.iterations = iterations
        self._began_s = clock.now_s()
        self._ends_s = math.inf if time_limit is None else self._began_s + time_limit
        # Shared with its stages. A threading.Event would deadlock if a second signal came while the first set it.
        self._ctrl_c = SimpleNamespace(has_come=False)

    def __call__(self, iteration: int = 0) -> bool:
        out_of_iterations = self.iterations is not None and iteration >= self.iterations
        return out_of_iterations or self.interrupted or self.remaining_s <= 0

    @property
    def remaining_s(self) -> float:
        """Seconds left; infinite without a time limit."""
        return self._ends_s - clock.now_s()

    @property
    def interrupted(self) -> bool:
        return bool(self._ctrl_c.has_come)

    def interrupt(self) -> None:
        self._ctrl_c.has_come = True

    def share_used(self, iteration: int) -> float:
        """From 0 to 1: how much of the time or the iterations has gone, whichever is more."""
        of_time = (clock.now_s() - self._began_s) / max(self._ends_s - self._began_s, 1e-9)
        return min(max(of_time, iteration / self.iterations if self.iterations else 0.0), 1.0)

    def stage(
        self, share: float = 1.0, *, reserve_s: float = 0.0, at_least_s: float = 0.0, at_most_s: float = math.inf
    ) -> "Stop":
        """The rule for one stage of a solver: a share of the time left less a reserve, and the same iterations."""
        stage = Stop(min(max(share * (self.remaining_s - reserve_s), at_least_s), at_most_s), self.iterations)
        stage._ctrl_c = self._ctrl_c
        return stage


@dataclass(frozen=True)
class Progress:
    """A solver's report of its best schedule so far. The figures are its own estimates."""

    stage: str
    iteration: int = 0
    value: float | None = None
    late_jobs: int | None = None


ProgressCallback = Callable[[Progress], None]
Solver = Callable[[Campaign, np.random.Generator, Stop, ProgressCallback], Schedule]

"""The solver interface: the stopping rule, progress reports, and the signature that every solver has."""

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
    """Return the time limit to use: the one given, or the default if there is no budget of iterations either."""
    return DEFAULT_TIME_LIMIT_S if given is None and iterations is None else given


class Stop:
    """A stopping rule: `stop(iteration)` is true once the time or the iterations are used up, or after Ctrl-C.

    The time runs from the rule's creation, and stands still while a first run waits for compilation.

    Args:
        time_limit: The seconds allowed, or None for no limit.
        iterations: The iterations allowed, or None for no limit. Each solver decides what an iteration is.
    """

    def __init__(self, time_limit: float | None = None, iterations: int | None = None) -> None:
        self.iterations = iterations
        self._began_s = clock.now_s()
        self._ends_s = math.inf if time_limit is None else self._began_s + time_limit
        # Shared with its stages. A threading.Event would deadlock if a second signal came while the first set it.
        self._ctrl_c = SimpleNamespace(has_come=False)

    def __call__(self, iteration: int = 0) -> bool:
        """Return whether the solver should stop.

        Args:
            iteration: How many iterations the solver has completed.
        """
        out_of_iterations = self.iterations is not None and iteration >= self.iterations
        return out_of_iterations or self.interrupted or self.remaining_s <= 0

    @property
    def remaining_s(self) -> float:
        """The seconds left: negative after the time limit, and infinite without one."""
        return self._ends_s - clock.now_s()

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C has been pressed, or `interrupt` called."""
        return bool(self._ctrl_c.has_come)

    def interrupt(self) -> None:
        """Stop as Ctrl-C does. This also reaches every rule that is related to this one through `stage`."""
        self._ctrl_c.has_come = True

    def share_used(self, iteration: int) -> float:
        """Measure how much of the budget is spent, for example to set an annealing temperature.

        Args:
            iteration: How many iterations the solver has completed.

        Returns:
            The share of the time or of the iterations that has gone, whichever is larger, from 0 to 1.
        """
        of_time = (clock.now_s() - self._began_s) / max(self._ends_s - self._began_s, 1e-9)
        return min(max(of_time, iteration / self.iterations if self.iterations else 0.0), 1.0)

    def stage(
        self, share: float = 1.0, *, reserve_s: float = 0.0, at_least_s: float = 0.0, at_most_s: float = math.inf
    ) -> "Stop":
        """Make the stopping rule for one stage of a solver, which starts now.

        Args:
            share: The stage's share of the time that is left, after the reserve.
            reserve_s: The seconds to keep back for later stages.
            at_least_s: The least time that the stage gets, even if less is left.
            at_most_s: The most time that the stage gets.

        Returns:
            A rule with that time limit and the same number of iterations. Interrupting either rule interrupts both.
        """
        remaining_s = self.remaining_s
        own_s = share * (remaining_s - reserve_s) if remaining_s < math.inf else math.inf
        stage = Stop(min(max(own_s, at_least_s), at_most_s), self.iterations)
        stage._ctrl_c = self._ctrl_c
        return stage


@dataclass(frozen=True)
class Progress:
    """A solver's report of its best schedule so far. The figures are its own estimates, not those of a replay.

    Attributes:
        stage: What the solver is doing, such as "lower bound" or "local search".
        iteration: The iteration that the stage has reached.
        value: The objective value of the best schedule, or None if the report gives none.
        late_jobs: The number of late jobs in that schedule, or None if the report gives none.
    """

    stage: str
    iteration: int = 0
    value: float | None = None
    late_jobs: int | None = None


def no_progress(progress: Progress) -> None:
    """The progress callback for a search whose progress nobody follows."""


ProgressCallback = Callable[[Progress], None]
# A solver draws its random numbers from the generator, and returns its best schedule once the rule says stop.
Solver = Callable[[Campaign, np.random.Generator, Stop, ProgressCallback], Schedule]

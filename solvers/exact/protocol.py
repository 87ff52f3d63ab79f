"""The messages between the planner and an exact search: the request, and the improvements that come back.

The search runs in a worker process, as a function of a `SolveRequest` and a `Reporter`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule


@dataclass(frozen=True, eq=False)
class SolveRequest:
    """Everything that an exact search is given: the campaign, a warm start and its budget."""

    campaign: Campaign
    start: Schedule | None  # the best schedule so far, if there is a valid one; it may have late jobs
    lower_bound: float  # proved so far; -inf if none
    gap: float  # the search ends once its best schedule is this close to a bound
    time_limit_s: float  # inf if there is none
    iterations: int | None  # if given, the results depend on this and the seed, and not on the threads
    threads: int
    seed: int


@dataclass(frozen=True, eq=False)
class Improvement:
    """A better schedule, a higher lower bound, or both. The receiver replays the schedule."""

    schedule: Schedule | None = None
    lower_bound: float = -math.inf  # holds under replay's rules; inf proves that no valid schedule is free of late jobs


Reporter = Callable[[Improvement], None]

"""What a search method gets with the compiled problem that it is to solve."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.relaxation import DualPrices
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import State
from pulseplan.solvers.search.statistics import SearchStatistics


@dataclass(frozen=True, eq=False)
class SolveContext:
    """One compiled problem with its baselines, its bound and its warm starts, and the settings of the run."""

    backfiller: Backfiller  # holds the compiled problem, and computes and caches its baselines
    certificate: Certificate  # the lower bound so far, and the gap at which a search may end
    dual_prices: DualPrices | None  # the multipliers of the Lagrangian bound, if it was computed
    threads: int
    options: Options
    rng: np.random.Generator
    progress: ProgressCallback
    start_from: Schedule | None = None  # a warm start, with only the jobs whose rows are usable
    resumed: State | None = None  # the population to resume, from a checkpoint of the same method
    statistics: SearchStatistics = field(default_factory=SearchStatistics)  # the search fills it in

    @property
    def instance(self) -> Instance:
        """The compiled problem."""
        return self.backfiller.instance

    @property
    def campaign(self) -> Campaign:
        """The campaign that was compiled."""
        return self.instance.campaign


# A search method returns the best schedule of the context's campaign that it finds before the stop.
Method = Callable[[SolveContext, Stop], Schedule]

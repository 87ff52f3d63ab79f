"""The context that built-in solvers receive in addition to the arguments of a user's solver."""

from dataclasses import dataclass, field

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.relaxation import DualPrices
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import State
from pulseplan.solvers.search.statistics import SearchStatistics


@dataclass(frozen=True, eq=False)
class SolveContext:
    """The baselines, bound, options and warm starts that the planner has prepared before a solver starts."""

    backfiller: Backfiller
    certificate: Certificate
    dual_prices: DualPrices | None  # the multipliers of the Lagrangian bound, if it was computed
    threads: int
    options: Options
    start_from: Schedule | None  # a warm start, cut down to the jobs whose pulses, nodes, release and order are valid
    resumed: State | None = None  # from a checkpoint of the same method
    statistics: SearchStatistics = field(default_factory=SearchStatistics)  # which the search fills in

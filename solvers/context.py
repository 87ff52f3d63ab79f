"""What a built-in solver is given besides the arguments of a user's own."""

from collections.abc import Callable
from dataclasses import dataclass

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.baselines import Backfiller
from pulseplan.solvers.bounds.relaxation import DualPrices
from pulseplan.solvers.certificate import Certificate
from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.options import Options


@dataclass(frozen=True, eq=False)
class SolveContext:
    """What planning has prepared by the time a solver starts."""

    backfiller: Backfiller
    certificate: Certificate
    dual_prices: DualPrices | None  # that prove the bound, if it came from windows
    threads: int
    options: Options
    start_from: Schedule | None  # only jobs that keep the rules on their own pulses, nodes, release and order
    resumed: State | None = None  # from a checkpoint of the same method
    background_best: Callable[[], Solution | None] = lambda: None  # the best that a GPU has found meanwhile

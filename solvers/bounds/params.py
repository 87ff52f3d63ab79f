"""The tuning parameters of the Lagrangian bound. They decide how tight and quick it is, never whether it holds.

The bound rests on a *table* with the least cost of each job in each window. An entry is proved by a *pace*, a
multiplier on the job's work, and modes that cost alike share a *curve* of paces.

The ascent moves three kinds of dual price: for a pool's capacity in GPUs, for power under a site's cap, and for the
share of a shared host's cost that its jobs bear. A *heat ceiling* is the most watts that a GPU can draw without
overheating.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class AscentParams:
    """The budget and the steps of the subgradient ascent."""

    time_share: float = 0.15  # of the time left, at most
    most_steps: int = 400
    steps_per_iteration: int = 20  # under a budget of iterations

    # The step size of the capacity prices, as a share of a GPU's typical cost for a slot, decays geometrically.
    first_step: float = 0.1
    last_step: float = 0.0003
    power_step: float = 3.0  # the step size of the power prices, as a multiple of that
    host_step: float = 6.0  # likewise, of the host prices
    momentum: float = 0.8  # the decay rate of the subgradient's running mean, for the capacity prices
    table_momentum: float = 0.3  # and for the power and host prices
    square_decay: float = 0.95  # the decay rate of its running mean square

    most_tables: int = 30  # the most updates of the power and host prices, each of which needs a new table
    rough_paces: int = 48  # the resolution of those tables; the final bound has the finest
    final_table_reserve: float = 3  # the time kept back for that, as a multiple of the time that a rough table takes


@dataclass(frozen=True)
class TableParams:
    """The size and the resolution of the table of window costs, and how it is divided among threads."""

    entries_per_s: int = 4_000_000  # of the time left; a larger table would leave too little time to use it
    entries_per_start: int = 4  # a start takes as much memory and time as so many entries
    most_sums: int = 10_000_000  # elements in an array of running sums by [slot, pace]
    least_paces: int = 8  # on a curve, whatever that allows
    width_step: float = 1.05  # widths within this factor share a curve
    ceiling_step: float = 1.03  # and so do heat ceilings

    entries_per_thread: int = 2_000_000  # fewer are not worth a thread
    parts: int = 16  # a large table always has this many, so that sums round alike on any number of threads


@dataclass(frozen=True)
class LikelyHeatParams:
    """What the population searches assume of a busy site, when they estimate the watts that heat allows a job."""

    load: float = 0.5  # as a share of every node at full power
    taken_share: float = 0.5  # of the nodes that a job does not need; other jobs want the coolest too


ASCENT = AscentParams()
TABLE = TableParams()
LIKELY_HEAT = LikelyHeatParams()

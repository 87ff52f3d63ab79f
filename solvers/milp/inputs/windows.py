"""The windows (first and last slot) in which a job can finish its work, and a lower bound on the cost of each.

The MILP has a variable for each, for every way to place the job.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.milp.params import MODEL

_SAME_WORK_SLOTS = 1e-10


class Window(NamedTuple):
    """A first and a last slot for a job, with lower bounds on its cost and on its use of the last slot."""

    first: int
    last: int
    least_cost: float
    least_share: float  # of the last slot


class Windows(NamedTuple):
    """All the windows of one way to place a job, and how much of each slot the job can use if it ends there."""

    each: list[Window]  # all that are possible
    # [slot, level]: the range of the share of a last slot. It is empty where the job cannot end.
    least_share: Floats
    most_share: Floats


def find_windows(
    work_slots: float, speed: Floats, slot_cost: Floats, usable_share: Floats, tolerance_slots: float
) -> Windows:
    """Find a job's windows by dynamic programming over the work done, for all starts at once.

    `slot_cost` and `usable_share`, which is how much of the slot the job can use, are [slot, level]. Slots count from
    the first row of these tables. `tolerance_slots` is the tolerance on a finish.

    A state is a range of work. The bounds are exact while each range is one point. Merging states can only lower them,
    so they stay valid.
    """
    # For example, take 2 slots of work, and the speeds 0.5 and 1. After one slot the states are 0.5 and 1. State 1 can
    # end in the second slot at speed 1, which gives the windows of two slots. The other three pairs of a state and a
    # level go on, to 1, 1.5 and 1.5. The last two merge, at the lower of their costs for each start.
    slots = len(usable_share)
    windows = Windows([], np.full(usable_share.shape, np.inf), np.full(usable_share.shape, -np.inf))
    least_done, most_done = np.zeros(1), np.zeros(1)  # [state]: the range of the work done
    cost = np.zeros((slots, 1))  # [start, state]: the least cost of the whole slots run so far
    for slots_run in range(slots):
        # Each pass looks at the slot that comes `slots_run` after each start. Arrays broadcast to [start, state,
        # level].
        cost = cost[: slots - slots_run, :, None]
        cost_here = slot_cost[slots_run:, None]
        usable_here = usable_share[slots_run:, None]
        # [state, level]: the slots that the rest of the work takes.
        least_left = (work_slots - most_done[:, None]) / speed
        most_left = (work_slots - least_done[:, None]) / speed
        # Either the job ends in this slot, which gives a window for each start from which it can...
        if (least_left <= 1 + tolerance_slots).any():
            can_end = (least_left <= usable_here + tolerance_slots) & (usable_here > 0) & np.isfinite(cost)
            shortest = np.minimum(least_left.clip(min=0), usable_here)
            longest = np.minimum(most_left, usable_here)
            least_costs = np.where(can_end, cost + np.minimum(cost_here * shortest, cost_here * longest), np.inf).min(
                axis=(1, 2)
            )
            least_share = np.where(can_end, shortest, np.inf).min(axis=1)
            most_share = np.where(can_end, longest, -np.inf).max(axis=1)
            np.minimum(windows.least_share[slots_run:], least_share, out=windows.least_share[slots_run:])
            np.maximum(windows.most_share[slots_run:], most_share, out=windows.most_share[slots_run:])
            for first in np.flatnonzero(np.isfinite(least_costs)).tolist():
                windows.each.append(
                    Window(first, first + slots_run, float(least_costs[first]), least_share[first].min())
                )
        # ...or it runs right through the slot, and each pair of a state and a level gives a new state.
        onward = np.where(usable_here >= 1, cost + cost_here, np.inf)
        goes_on = (most_left > 1 + tolerance_slots) & np.isfinite(onward).any(axis=0)
        if not goes_on.any():
            break
        least_done, most_done, cost = _merge(
            (least_done[:, None] + speed)[goes_on], (most_done[:, None] + speed)[goes_on], onward[:, goes_on]
        )
    return windows


def _merge(low: Floats, high: Floats, cost: Floats) -> tuple[Floats, Floats, Floats]:
    """Merge states with the same work, or by equal bins if too many remain. Each keeps its least cost.

    `low` and `high` are each state's range of work done, and `cost` is [start, state].
    """
    order = np.argsort(low, kind="stable")
    low, high, cost = low[order], high[order], cost[:, order]
    firsts = np.flatnonzero(np.diff(low, prepend=-np.inf) > _SAME_WORK_SLOTS)
    most = min(MODEL.most_states, max(MODEL.most_states_for_all_starts // len(cost), 8))
    if len(firsts) > most:
        firsts = np.flatnonzero(np.diff(np.floor((low - low[0]) / (low[-1] - low[0]) * most), prepend=-1))
    return low[firsts], np.maximum.reduceat(high, firsts), np.minimum.reduceat(cost, firsts, axis=1)

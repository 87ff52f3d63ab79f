"""The windows (first and last slot) in which a job can finish its work, and a lower bound on the cost of each.

The full MILP has a variable for each, for every way to place the job.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.milp.params import FULL_MODEL

_SAME_WORK_SLOTS = 1e-10


class Window(NamedTuple):
    """A first and a last slot for a job, with lower bounds on its cost and on its use of the last slot."""

    first: int
    last: int
    least_cost: float
    least_share: float  # of the last slot


class Windows(NamedTuple):
    """All the windows of one allocation, and how much of each slot the job can use if it ends there."""

    each: list[Window]
    # [slot, level]: the range of the share of a last slot. It is empty where the job cannot end.
    least_share: Floats
    most_share: Floats


def find_windows(work_slots: float, speed: Floats, slot_cost: Floats, reach: Floats, tolerance_slots: float) -> Windows:
    """Find a job's windows by dynamic programming over the work done, for all starts at once.

    `slot_cost` and `reach` are [slot, level], and `reach` is how much of the slot the job can use. Slots count from the
    first row of these tables. `tolerance_slots` is the tolerance on a finish.

    A state is a range of work. The bounds are exact while each range is one point. Merging states can only lower them,
    so they stay valid.
    """
    slots = len(reach)
    windows = Windows([], np.full(reach.shape, np.inf), np.full(reach.shape, -np.inf))
    low, high = np.zeros(1), np.zeros(1)  # [state]: the range of the work done
    cost = np.zeros((slots, 1))  # [start, state]
    for length in range(slots):
        cost = cost[: slots - length, :, None]
        price = slot_cost[length:, None]
        usable = reach[length:, None]
        # [state, level]: the slots that the rest of the work takes.
        least = (work_slots - high[:, None]) / speed
        most = (work_slots - low[:, None]) / speed
        if (least <= 1 + tolerance_slots).any():
            ends = (least <= usable + tolerance_slots) & (usable > 0) & np.isfinite(cost)
            shortest = np.minimum(least.clip(min=0), usable)
            longest = np.minimum(most, usable)
            floors = np.where(ends, cost + np.minimum(price * shortest, price * longest), np.inf).min(axis=(1, 2))
            least_share = np.where(ends, shortest, np.inf).min(axis=1)
            most_share = np.where(ends, longest, -np.inf).max(axis=1)
            np.minimum(windows.least_share[length:], least_share, out=windows.least_share[length:])
            np.maximum(windows.most_share[length:], most_share, out=windows.most_share[length:])
            for first in np.flatnonzero(np.isfinite(floors)).tolist():
                windows.each.append(Window(first, first + length, float(floors[first]), least_share[first].min()))
        onward = np.where(usable >= 1, cost + price, np.inf)
        goes_on = (most > 1 + tolerance_slots) & np.isfinite(onward).any(axis=0)
        if not goes_on.any():
            break
        low, high, cost = _merge((low[:, None] + speed)[goes_on], (high[:, None] + speed)[goes_on], onward[:, goes_on])
    return windows


def _merge(low: Floats, high: Floats, cost: Floats) -> tuple[Floats, Floats, Floats]:
    """Merge states with the same work, or by equal bins if too many remain. Each keeps its least cost."""
    order = np.argsort(low, kind="stable")
    low, high, cost = low[order], high[order], cost[:, order]
    firsts = np.flatnonzero(np.diff(low, prepend=-np.inf) > _SAME_WORK_SLOTS)
    most = min(FULL_MODEL.most_states, max(FULL_MODEL.most_states_for_all_starts // len(cost), 8))
    if len(firsts) > most:
        firsts = np.flatnonzero(np.diff(np.floor((low - low[0]) / (low[-1] - low[0]) * most), prepend=-1))
    return low[firsts], np.maximum.reduceat(high, firsts), np.minimum.reduceat(cost, firsts, axis=1)

"""Choosing a job's clock in each slot, for every possible start on given nodes, by Lagrangian relaxation.

A *pace* is the multiplier on the job's work: the worth of a slot's progress. At a given pace each slot has one best
clock, the one with the least `cost - pace * speed`.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.milp.params import REPAIR

# Costs get a slope of this relative size over time. Slots of equal cost would otherwise all change clock at the same
# pace, and no pace could mix two clocks.
_TILT = 1e-6


class Paced(NamedTuple):
    """A job's clocks, finish and cost for each pace and start slot. Arrays are [pace, start] unless marked."""

    levels: Ints  # [pace, slot]
    last: Ints  # the slot in which the job finishes
    last_level: Ints  # its clock there, which may differ from `levels`
    finish: Floats  # in slots
    cost: Floats  # inf where the job cannot finish

    def levels_of(self, pace: int, start: int) -> Ints:
        """Return the clock level in each slot for one pace and start."""
        return np.append(self.levels[pace, start : self.last[pace, start]], self.last_level[pace, start])


def pace_job(
    work_slots: float, speed: Floats, cost: Floats, usable: Bools, finish_by: float, rng: np.random.Generator
) -> Paced:
    """Return a job's clocks for every start, from a coarse sweep of paces and a fine one around the cheapest.

    `work_slots` is the job's length at speed 1, and `speed` is by level. `cost` and `usable` are [slot, level].
    `finish_by` is the latest finish, in slots from the first row of those tables.
    """
    tilted = cost * (1 + _TILT * np.linspace(-1, 1, len(cost)) * rng.choice([-1, 1]))[:, None]
    order = np.argsort(speed)
    speed_steps = np.diff(speed[order])
    # The best clock changes only at these paces. One more, above them all, gives the top speed throughout.
    critical_paces = np.sort(
        (np.diff(tilted[:, order], axis=1)[:, speed_steps > 0] / speed_steps[speed_steps > 0]).ravel()
    )
    critical_paces = np.append(critical_paces, 2 * np.abs(critical_paces).max(initial=1.0))

    def sweep(ranks: Ints) -> Paced:
        net_cost = tilted - critical_paces[ranks, None, None] * speed
        levels = np.where(usable, net_cost, np.inf).argmin(axis=2)
        return _run_from_every_start(work_slots, speed, cost, usable, finish_by, levels)

    # The coarse sweep tries about `REPAIR.paces` of the sorted paces, evenly spaced from a random offset, and both
    # ends. A *rank* is a position among them. With a step of 1 it has tried them all.
    rank_step = len(critical_paces) // REPAIR.paces + 1
    ranks = np.unique(
        np.append(np.arange(rng.integers(rank_step), len(critical_paces), rank_step), [0, len(critical_paces) - 1])
    )
    coarse = sweep(ranks)
    if rank_step == 1:
        return coarse
    around = ranks[coarse.cost.min(axis=1).argmin()] + rng.integers(-rank_step, rank_step + 1, REPAIR.paces)
    fine = sweep(np.unique(around.clip(0, len(critical_paces) - 1)))
    return Paced._make(map(np.concatenate, zip(coarse, fine, strict=True)))


def _run_from_every_start(
    work_slots: float, speed: Floats, cost: Floats, usable: Bools, finish_by: float, levels: Ints
) -> Paced:
    """Run from every start until the work is done. The last slot takes the cheapest clock that ends in time."""
    slots = np.arange(len(cost))
    paces = np.arange(len(levels))[:, None]
    # [pace, boundary]: the work and the cost of all slots before it. A job ends where `done` has grown by its work.
    done, spent = np.zeros((2, len(levels), len(slots) + 1))
    np.cumsum(speed[levels], axis=1, out=done[:, 1:])
    np.cumsum(cost[slots, levels], axis=1, out=spent[:, 1:])
    goal = done[:, :-1] + work_slots
    last = np.array([row.searchsorted(each - 1e-10) - 1 for row, each in zip(done, goal, strict=True)])
    # A job that cannot finish gets the final slot, where its share is above 1 and so its cost is inf.
    last = last.clip(slots, slots[-1])
    # [pace, start, level]: how much of the last slot the rest of the work takes.
    share = (goal - done[paces, last])[:, :, None] / speed
    ends = usable[last] & (share <= np.minimum(finish_by - last, 1)[:, :, None] + 1e-10)
    last_cost = np.where(ends, share * cost[last], np.inf)
    last_level = last_cost.argmin(axis=2)
    # A job cannot run through a slot in which no clock is usable.
    blocked_before = np.append(0, np.cumsum(~usable.any(axis=1)))
    total = spent[paces, last] - spent[:, :-1] + last_cost[paces, slots, last_level]
    total[blocked_before[last] > blocked_before[:-1]] = np.inf
    return Paced(levels, last, last_level, last + share[paces, slots, last_level], total)

"""The assignment problem: each job takes one lane, and a lane runs its jobs back to back.

A *lane* is a machine in the scheduling sense: a node, or a part of one, that holds one job at a time.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.pooled.linear import Entries, Program, Relaxation
from pulseplan.solvers.pooled.plans import Plan
from pulseplan.solvers.pooled.reduction import Reduction
from pulseplan.solvers.pooled.ticks import Ticks

_GREEDY_BIAS = 4  # how much a job's weighted length counts beside its finish, in the greedy assignment


class Target(NamedTuple):
    """The decision problem of finishing by a given tick. Arrays are [job, lane]."""

    slots: int  # a lane may fill one slot more, if one of its jobs `closes`
    closes: Bools  # whether the job finishes early enough in its last slot
    allowed: Bools
    regret: Floats  # the weighted load that this choice adds to the job's least
    budget: float  # all regrets and all weighted idle slots add up to this at most

    def narrowed(self, more_pairs: int, rng: np.random.Generator) -> "Target":
        """Return the core problem: each job's best lane, and `more_pairs` other pairs of least regret.

        It is a restriction, so its infeasibility proves nothing about the target.
        """
        regret = np.where(self.allowed, self.regret + 1e-9 * rng.random(self.regret.shape), np.inf)
        regret[np.arange(len(regret)), regret.argmin(axis=1)] = -1
        kept = np.zeros_like(self.allowed)
        kept.flat[np.argsort(regret, axis=None)[: len(regret) + more_pairs]] = True
        return self._replace(allowed=self.allowed & kept)


class MachineAssignment:
    """The jobs' lengths on each lane, in slots and in ticks. Arrays are [job, lane] unless marked otherwise."""

    def __init__(self, reduction: Reduction, time_limit_s: float) -> None:
        self.ticks = Ticks(reduction)
        counts = np.array([group.lanes * len(group.nodes) for group in reduction.groups]).clip(max=len(reduction.slots))
        self.group: Ints = np.repeat(np.arange(len(counts)), counts)  # [lane]
        self.usable: Bools = reduction.usable[:, self.group]
        self.slots: Ints = np.ascontiguousarray(reduction.slots[:, self.group])
        self.length: Ints = self.ticks.length[:, self.group]
        self.weight: Floats = _weights(reduction, counts, time_limit_s)[self.group]  # [lane], with a mean of 1

    def target(self, tick: int) -> Target:
        """Return the problem of finishing by `tick`, without the pairs that the weighted loads rule out."""
        slots, rank = divmod(tick, self.ticks.per_slot)
        fits = self.usable & (self.length <= tick)
        weighted = np.where(fits, self.slots * self.weight, np.inf)
        least = weighted.min(axis=1, keepdims=True)
        budget = float((slots + 1) * self.weight.sum() * (1 + 1e-12) - least.sum())
        regret = weighted - np.where(np.isfinite(least), least, 0)
        closes = np.ascontiguousarray(self.length % self.ticks.per_slot <= rank)
        return Target(slots, closes, regret <= budget, regret, budget)

    def least_tick(self) -> int:
        """Return a bound on the makespan: the longest job, or the first slot in which the weighted loads could end."""
        weighted = np.where(self.usable, self.slots * self.weight, np.inf).min(axis=1).sum()
        slots = int(np.ceil(weighted / self.weight.sum() * (1 - 1e-12)))
        longest = np.where(self.usable, self.length, np.iinfo(np.int64).max).min(axis=1).max()
        return max((slots - 1) * self.ticks.per_slot, int(longest))

    def arrange(self, lane_of: Ints) -> tuple[Plan, int]:
        """Return an assignment's plan and last tick.

        On each lane, the job that uses least of its last slot goes last.
        """
        jobs = np.arange(len(lane_of))
        slots, length = self.slots[jobs, lane_of], self.length[jobs, lane_of]
        order = np.lexsort((-(length % self.ticks.per_slot), lane_of))
        before = slots[order].cumsum() - slots[order]
        start = np.empty_like(before)
        start[order] = before - before[np.searchsorted(lane_of[order], lane_of[order])]
        return Plan(self.group[lane_of], start), int(np.max(start * self.ticks.per_slot + length))

    def fill_greedily(self) -> Ints:
        """Assign the longest job first, each to the lane where it finishes soonest, with a bias to its quick lanes."""
        slots = np.where(self.usable, self.slots, np.inf)
        lane_of, load = np.empty(len(slots), np.int64), np.zeros(len(self.group))
        for job in np.argsort(-slots.min(axis=1), kind="stable").tolist():
            lane_of[job] = lane = np.argmin(load + slots[job] * (1 + _GREEDY_BIAS * self.weight))
            load[lane] += slots[job, lane]
        return lane_of

    def lanes_of(self, plan: Plan) -> Ints:
        """Return an assignment that ends no later than the plan."""
        lane_of, load = np.empty_like(plan.group), np.zeros(len(self.group), np.int64)
        for job in np.argsort(plan.start, kind="stable").tolist():
            lanes = np.flatnonzero(self.group == plan.group[job])
            lane_of[job] = lane = lanes[load[lanes].argmin()]
            load[lane] += self.slots[job, lane]
        return lane_of


def _weights(reduction: Reduction, counts: Ints, time_limit_s: float) -> Floats:
    """Return the worth of a slot in each group: the duals of the LP in which jobs may be split.

    Any weights give valid bounds, so equal ones stand in if the LP is not solved in time.
    """
    jobs, groups = reduction.slots.shape
    job, group = np.nonzero(reduction.usable)
    pair, spare, makespan = np.arange(len(job)), len(job) + np.arange(groups), np.full(groups, len(job) + groups)
    load_rows, slots = jobs + np.arange(groups), reduction.slots[job, group] / reduction.slots.mean()
    entries = Entries.joined(
        Entries(job, pair, np.ones(len(job))),
        Entries(jobs + group, pair, slots),
        Entries(load_rows, spare, np.ones(groups)),
        Entries(load_rows, makespan, -counts.astype(np.float64)),
    )
    cost = np.append(np.zeros(len(job) + groups), counts.sum())
    totals = np.append(np.ones(jobs), np.zeros(groups))
    program = Program(cost, np.zeros(len(cost)), np.full(len(cost), np.inf), cost < 0, entries, totals)
    relaxed = Relaxation(program).solve(time_limit_s, "ipm")
    weights = np.ones(groups) if relaxed is None else (-relaxed.duals[jobs:]).clip(min=1e-9)
    return np.asarray(weights * counts.sum() / (weights @ counts))

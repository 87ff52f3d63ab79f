"""The assignment problem: each job takes one machine, and a machine runs its jobs back to back.

A *machine* is meant in the scheduling sense: a node, or a part of one, that holds one job at a time.

The *reduction* gives each job's length on each *group* of interchangeable nodes. Makespans are *instants* of a grid
that numbers all the times at which a job can finish, `instants_per_slot` to each slot. A machine's `weight` is the dual
price of one of its slots.

A `Plan` is each job's group and start slot. `Entries(rows, columns, values)` are coefficients of a `Program`, whose
rows are all equalities, with `totals` as their right-hand sides.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.pooled.linear import Entries, LpRelaxation, Program
from pulseplan.solvers.pooled.params import ASSIGNMENT
from pulseplan.solvers.pooled.plans import Plan
from pulseplan.solvers.pooled.reduction import FinishGrid, Reduction


class Target(NamedTuple):
    """The decision problem of finishing by a given instant. Arrays are [job, machine]."""

    capacity_slots: int  # of each machine; it may fill one slot more if one of its jobs is a closer
    is_closer: Bools  # whether the job ends early enough in its last slot to meet the target in that extra slot
    allowed: Bools  # whether the job is short enough there, and its regret within the budget
    regret: Floats  # the job's slots times the machine's weight, less the least of that over the machines
    regret_budget: float  # all regrets and all weighted idle slots add up to this at most

    def core(self, more_pairs: int, rng: np.random.Generator) -> "Target":
        """Return the core problem: each job's best machine, and `more_pairs` other pairs of least regret.

        It is a restriction, so its infeasibility proves nothing about the target.
        """
        regret = np.where(self.allowed, self.regret + 1e-9 * rng.random(self.regret.shape), np.inf)
        regret[np.arange(len(regret)), regret.argmin(axis=1)] = -1  # so that each job's best machine sorts first
        kept = np.zeros_like(self.allowed)
        kept.flat[np.argsort(regret, axis=None)[: len(regret) + more_pairs]] = True
        return self._replace(allowed=self.allowed & kept)


class MachineAssignment:
    """The jobs' lengths on each machine, in slots and on the grid. Arrays are [job, machine] unless marked."""

    def __init__(self, reduction: Reduction, time_limit_s: float) -> None:
        self.grid = FinishGrid(reduction)
        # The machines of each group. More than one for each job would be of no use.
        counts = np.array([group.jobs_per_node * len(group.nodes) for group in reduction.groups]).clip(
            max=len(reduction.duration_slots)
        )
        self.group: Ints = np.repeat(np.arange(len(counts)), counts)  # [machine]
        self.can_run: Bools = reduction.can_run[:, self.group]
        self.duration_slots: Ints = np.ascontiguousarray(reduction.duration_slots[:, self.group])
        # The instant at which the job finishes if it starts in slot 0: (duration_slots - 1) * instants_per_slot, plus
        # the rank of its *tail*, which is how far into its last slot it finishes.
        self.duration_instants: Ints = self.grid.duration_instants[:, self.group]
        self.weight: Floats = _weights(reduction, counts, time_limit_s)[self.group]  # [machine], with a mean of 1

    def target(self, instant: int) -> Target:
        """Return the problem of finishing by `instant`, without the pairs that the weighted loads rule out."""
        # Each slot has one instant for each *tail*, which is how far into its last slot some job finishes, shortest
        # first. With 4 instants to a slot, instant 9 allows 2 whole slots, and a third to a job with tail 0 or 1.
        slots, tail = divmod(instant, self.grid.instants_per_slot)
        fits = self.can_run & (self.duration_instants <= instant)
        weighted = np.where(fits, self.duration_slots * self.weight, np.inf)
        least = weighted.min(axis=1, keepdims=True)
        # The weighted capacity of all machines, with the extra slot, less the least weighted load of all jobs.
        regret_budget = float((slots + 1) * self.weight.sum() * (1 + 1e-12) - least.sum())
        regret = weighted - np.where(np.isfinite(least), least, 0)
        is_closer = np.ascontiguousarray(self.duration_instants % self.grid.instants_per_slot <= tail)
        return Target(slots, is_closer, regret <= regret_budget, regret, regret_budget)

    def least_instant(self) -> int:
        """Return a bound on the makespan: the longest job, or the first slot in which the weighted loads could end."""
        weighted = np.where(self.can_run, self.duration_slots * self.weight, np.inf).min(axis=1).sum()
        slots = int(np.ceil(weighted / self.weight.sum() * (1 - 1e-12)))
        longest = np.where(self.can_run, self.duration_instants, np.iinfo(np.int64).max).min(axis=1).max()
        return max((slots - 1) * self.grid.instants_per_slot, int(longest))

    def arrange(self, machine_of: Ints) -> tuple[Plan, int]:
        """Return an assignment's plan and last instant.

        On each machine, the job that uses least of its last slot goes last.
        """
        jobs = np.arange(len(machine_of))
        slots, duration_instants = self.duration_slots[jobs, machine_of], self.duration_instants[jobs, machine_of]
        order = np.lexsort((-(duration_instants % self.grid.instants_per_slot), machine_of))
        before = slots[order].cumsum() - slots[order]
        start = np.empty_like(before)
        # `before` runs on over all machines, so take off its value at the machine's first job.
        start[order] = before - before[np.searchsorted(machine_of[order], machine_of[order])]
        return Plan(self.group[machine_of], start), int(np.max(start * self.grid.instants_per_slot + duration_instants))

    def fill_greedily(self) -> Ints:
        """Assign the longest job first, each where it finishes soonest, with a bias to its quick machines."""
        slots = np.where(self.can_run, self.duration_slots, np.inf)
        machine_of = np.empty(len(slots), np.int64)
        load = np.zeros(len(self.group))
        for job in np.argsort(-slots.min(axis=1), kind="stable").tolist():
            machine_of[job] = machine = np.argmin(load + slots[job] * (1 + ASSIGNMENT.greedy_bias * self.weight))
            load[machine] += slots[job, machine]
        return machine_of

    def machines_of(self, plan: Plan) -> Ints:
        """Return an assignment that ends no later than the plan."""
        machine_of = np.empty_like(plan.group)
        load = np.zeros(len(self.group), np.int64)
        for job in np.argsort(plan.start, kind="stable").tolist():
            machines = np.flatnonzero(self.group == plan.group[job])
            machine_of[job] = machine = machines[load[machines].argmin()]
            load[machine] += self.duration_slots[job, machine]
        return machine_of


def _weights(reduction: Reduction, counts: Ints, time_limit_s: float) -> Floats:
    """Return the worth of a slot in each group: the duals of the LP in which jobs may be split.

    Any weights give valid bounds, so equal ones stand in if the LP is not solved in time.
    """
    jobs, groups = reduction.duration_slots.shape
    job, group = np.nonzero(reduction.can_run)
    pair = np.arange(len(job))
    spare = len(job) + np.arange(groups)
    makespan = np.full(groups, len(job) + groups)
    load_rows = jobs + np.arange(groups)
    slots = reduction.duration_slots[job, group] / reduction.duration_slots.mean()
    # Columns: each job's share in each group, each group's idle slots, and the makespan. Rows: a job's shares add up to
    # 1, and a group's load and idle slots to the makespan times its `counts` of machines.
    entries = Entries.joined(
        Entries(job, pair, np.ones(len(job))),
        Entries(jobs + group, pair, slots),
        Entries(load_rows, spare, np.ones(groups)),
        Entries(load_rows, makespan, -counts.astype(np.float64)),
    )
    cost = np.append(np.zeros(len(job) + groups), counts.sum())
    totals = np.append(np.ones(jobs), np.zeros(groups))
    is_integer = np.zeros(len(cost), np.bool_)
    program = Program(cost, np.zeros(len(cost)), np.full(len(cost), np.inf), is_integer, entries, totals)
    relaxed = LpRelaxation(program).solve(time_limit_s, "ipm")
    # The duals after the first `jobs` are those of the groups' rows. The weights are then scaled to a mean of 1 over
    # the machines.
    weights = np.ones(groups) if relaxed is None else (-relaxed.duals[jobs:]).clip(min=1e-9)
    return np.asarray(weights * counts.sum() / (weights @ counts))


class FeasibilityModel:
    """The feasibility program of one target.

    Its columns are the allowed pairs of a job and a machine, then each machine's idle slots, then its spare closers
    (jobs that finish early enough in their last slot). A machine needs an idle slot or a closer. Any solution will do:
    the cost only steers towards each job's quick machines.
    """

    def __init__(self, problem: MachineAssignment, target: Target) -> None:
        jobs, machine_count = problem.duration_slots.shape
        job, machine = np.nonzero(target.allowed)
        self._machine = machine
        pair = np.arange(len(job))
        machines = np.arange(machine_count)
        ones = np.ones(machine_count)
        idle = len(job) + machines
        spare_closers = len(job) + machine_count + machines
        is_closer = target.is_closer[job, machine]
        # Each job takes one machine, and a machine's load and idle slots fill its capacity and the extra slot.
        parts = [
            Entries(job, pair, np.ones(len(job))),
            Entries(jobs + machine, pair, problem.duration_slots[job, machine].astype(np.float64)),
            Entries(jobs + machines, idle, ones),
        ]
        totals = [np.ones(jobs), ones * (target.capacity_slots + 1)]
        upper = [np.ones(len(job)), ones * (target.capacity_slots + 1)]
        if not is_closer.all():
            # On each machine, closers plus idle slots are at least 1. The spare closers are the surplus.
            parts += [
                Entries(jobs + machine_count + machine[is_closer], pair[is_closer], np.ones(is_closer.sum())),
                Entries(jobs + machine_count + machines, idle, ones),
                Entries(jobs + machine_count + machines, spare_closers, -ones),
            ]
            totals.append(ones)
            upper.append(ones * (jobs + target.capacity_slots))
        upper_bounds = np.concatenate(upper)
        cost = np.pad(target.regret[job, machine], (0, len(upper_bounds) - len(job)))
        is_integer = np.arange(len(upper_bounds)) < len(job)
        self.program = Program(
            cost, np.zeros(len(upper_bounds)), upper_bounds, is_integer, Entries.joined(*parts), np.concatenate(totals)
        )

    def machines_of(self, values: Floats) -> Ints:
        """Return each job's machine in a solution."""
        return self._machine[values[: len(self._machine)] > 0.5]

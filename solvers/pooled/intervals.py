"""Least makespan with CP-SAT: an interval for each job, and cumulative constraints for groups and power caps.

The *reduction* is the campaign on *groups* of interchangeable nodes, and a *plan* of it is a group and a start slot for
each job.

The makespan is an *instant* of a grid that numbers all the times at which a job can finish, `per_slot` to each slot. A
*mode* here is a job in one group.
"""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from pulseplan.models.arrays import Ints
from pulseplan.solvers.pooled.incumbent import PooledIncumbent
from pulseplan.solvers.pooled.params import INTERVALS
from pulseplan.solvers.pooled.plans import Plan, shift_left
from pulseplan.solvers.pooled.reduction import FinishGrid, Reduction

_POWER_STEPS = 2**40  # at most, so that watts times slots stay within 64 bits


class _Mode(NamedTuple):
    job: int
    group: int
    chosen: cp_model.IntVar
    interval: cp_model.IntervalVar


class _Model:
    """The CP-SAT model of the plans that end by `last_instant`."""

    def __init__(self, reduction: Reduction, grid: FinishGrid, allowed: Ints, last_instant: int) -> None:
        """`allowed` is [job, group]: the last start, or less than the release if the job cannot go there."""
        self.reduction = reduction
        self.grid = grid
        self.sat = cp_model.CpModel()
        self.slots = last_instant // grid.per_slot + 1
        self.makespan = self.sat.new_int_var(0, last_instant, "makespan")
        self.starts: list[cp_model.IntVar] = []
        self.modes: list[list[_Mode]] = []
        for job, release in enumerate(reduction.campaign.release_slots.tolist()):
            _add_job(self, job, release, allowed[job])
        _add_precedence(self)
        _add_capacities(self)
        _add_power_caps(self)
        _add_makespan(self)

    def of_chosen(self, job: int, figures: Ints) -> cp_model.LinearExpr | int:
        """Return the entry of the [job, group] table `figures` for the job's chosen mode, as an expression."""
        modes = self.modes[job]
        values = [int(figures[job, mode.group]) for mode in modes]
        if len(set(values)) == 1:
            return values[0]
        return cp_model.LinearExpr.weighted_sum([mode.chosen for mode in modes], values)


def _add_job(model: _Model, job: int, release: int, last_starts: Ints) -> None:
    sat = model.sat
    groups = np.flatnonzero(last_starts >= release).tolist()
    start = sat.new_int_var(release, int(last_starts.max()), "")
    modes = []
    for group in groups:
        chosen = sat.new_bool_var("")
        slots = int(model.reduction.slots[job, group])
        modes.append(_Mode(job, group, chosen, sat.new_optional_fixed_size_interval_var(start, slots, chosen, "")))
        if last_starts[group] < last_starts.max():
            sat.add(start <= int(last_starts[group])).only_enforce_if(chosen)
    sat.add_exactly_one(mode.chosen for mode in modes)
    model.starts.append(start)
    model.modes.append(modes)


def _add_precedence(model: _Model) -> None:
    for job, parents in enumerate(model.reduction.campaign.jobs.after):
        for parent in parents:
            model.sat.add(model.starts[job] >= model.starts[parent] + model.of_chosen(parent, model.reduction.slots))


def _add_capacities(model: _Model) -> None:
    reduction, jobs = model.reduction, model.reduction.campaign.jobs
    modes_in: list[list[_Mode]] = [[] for _ in reduction.groups]
    for modes in model.modes:
        for mode in modes:
            modes_in[mode.group].append(mode)
    for group, modes in zip(reduction.groups, modes_in, strict=True):
        here = [mode.job for mode in modes]
        _add_cumulative(model, modes, reduction.needs(group)[here], reduction.capacity(group))
        if not group.jobs_per_node:
            is_large = 2 * jobs.gpus_per_node[here] > reduction.campaign.cluster.nodes.gpus[group.nodes[0]]
            _add_cumulative(model, modes, jobs.nodes[here] * is_large, len(group.nodes))  # no two of these share


def _add_cumulative(model: _Model, modes: list[_Mode], needs: Ints, capacity: int) -> None:
    if needs.sum() <= capacity:
        return
    model.sat.add_cumulative([mode.interval for mode in modes], needs.tolist(), capacity)
    # The same by area, which tightens the linear relaxation on the choice of modes.
    areas = [int(need * model.reduction.slots[mode.job, mode.group]) for mode, need in zip(modes, needs, strict=True)]
    area = cp_model.LinearExpr.weighted_sum([mode.chosen for mode in modes], areas)
    per_slot = model.grid.per_slot
    model.sat.add(per_slot * area <= capacity * (model.makespan + per_slot))


def _add_power_caps(model: _Model) -> None:
    """Add a cumulative constraint for each power cap, with fixed intervals for the slots where the cap is lower.

    Draw peaks at the start of a slot. Watts round down, so no valid schedule is lost.
    """
    reduction = model.reduction
    for site, headroom_w in reduction.headrooms_w.items():
        modes = [mode for modes in model.modes for mode in modes if reduction.groups[mode.group].site == site]
        added_w = np.array([reduction.added_w[mode.job, mode.group] for mode in modes])
        if not added_w.any():
            continue
        most_w = max(added_w.sum(), headroom_w.max())
        steps_per_w = 10.0 ** min(6, math.floor(math.log10(_POWER_STEPS / most_w)))
        needs = np.floor(added_w * steps_per_w * (1 + 1e-14)).astype(np.int64)
        headrooms = np.floor(headroom_w[: model.slots].clip(min=0) * steps_per_w * (1 + 1e-13)).astype(np.int64)
        unit = max(int(np.gcd.reduce(needs)), 1)
        needs = needs // unit
        headrooms = headrooms // unit
        intervals = [mode.interval for mode in modes]
        demands = needs.tolist()
        capacity = int(headrooms.max())
        slot = 0
        for headroom, run in groupby(headrooms.tolist()):
            slots = len(list(run))
            if headroom < capacity:
                intervals.append(model.sat.new_fixed_size_interval_var(slot, slots, ""))
                demands.append(capacity - headroom)
            slot += slots
        model.sat.add_cumulative(intervals, demands, capacity)


def _add_makespan(model: _Model) -> None:
    parents = {parent for parents in model.reduction.campaign.jobs.after for parent in parents}
    for job, start in enumerate(model.starts):
        if job not in parents:
            model.sat.add(model.makespan >= model.grid.per_slot * start + model.of_chosen(job, model.grid.length))
    model.sat.minimize(model.makespan)


def _hint(model: _Model, plan: Plan) -> None:
    model.sat.add_hint(model.makespan, _last_instant(model.grid, plan))
    for job, modes in enumerate(model.modes):
        model.sat.add_hint(model.starts[job], int(plan.start[job]))
        for mode in modes:
            model.sat.add_hint(mode.chosen, bool(mode.group == plan.group[job]))


def _last_instant(grid: FinishGrid, plan: Plan) -> int:
    return int(np.max(plan.start * grid.per_slot + grid.length[np.arange(len(plan.start)), plan.group]))


class _Listener(cp_model.CpSolverSolutionCallback):
    """Passes CP-SAT's solutions and bounds to the incumbent, and stops the solver once the search is over."""

    def __init__(self, model: _Model, incumbent: PooledIncumbent, solver: cp_model.CpSolver) -> None:
        super().__init__()
        self._model = model
        self._incumbent = incumbent
        self._solver = solver

    def on_solution_callback(self) -> None:
        model = self._model
        groups = [next(mode.group for mode in modes if self.boolean_value(mode.chosen)) for modes in model.modes]
        plan = Plan(np.array(groups), np.array([self.value(start) for start in model.starts]))
        plan = shift_left(model.reduction, plan)
        self._incumbent.offer(plan, model.grid.seconds(_last_instant(model.grid, plan)))
        self._stop_if_over()

    def on_bound(self, instant: float) -> None:
        self._incumbent.prove(self._model.grid.seconds(math.ceil(instant - 1e-3)))
        self._stop_if_over()

    def _stop_if_over(self) -> None:
        if self._incumbent.is_over:
            self._solver.stop_search()


def _new_solver(incumbent: PooledIncumbent) -> cp_model.CpSolver:
    request = incumbent.request
    solver = cp_model.CpSolver()
    solver.parameters.random_seed = request.seed
    solver.parameters.catch_sigint_signal = False
    solver.parameters.stop_after_first_solution = incumbent.plan is None
    budget = incumbent.patience if incumbent.plan is None else incumbent.stop
    solver.parameters.max_time_in_seconds = max(budget.remaining_s, 0)
    if request.iterations is None:
        solver.parameters.num_workers = max(request.threads, 2)  # with one, there is no neighbourhood search
    else:
        solver.parameters.num_workers = 1
        solver.parameters.max_deterministic_time = INTERVALS.work_per_iteration * request.iterations
    return solver


def minimise_makespan(incumbent: PooledIncumbent) -> None:
    """Minimise the makespan with CP-SAT, passing plans and bounds to `incumbent`."""
    grid = FinishGrid(incumbent.reduction)
    first = incumbent.first_plan()
    if first is None:
        _solve(incumbent, grid)
    else:
        incumbent.offer(first, grid.seconds(_last_instant(grid, first)))
    if incumbent.plan is not None:
        _solve(incumbent, grid)


def _solve(incumbent: PooledIncumbent, grid: FinishGrid) -> None:
    """Find a first plan if there is none, and otherwise the best."""
    reduction, first = incumbent.reduction, incumbent.plan
    last_instant = reduction.campaign.slots * grid.per_slot - 1 if first is None else _last_instant(grid, first)
    allowed = np.minimum(reduction.last_start, (last_instant - grid.length) // grid.per_slot)
    if np.any(allowed.max(axis=1) < reduction.campaign.release_slots):
        incumbent.prove(math.inf)
    if incumbent.is_over:
        return
    model = _Model(reduction, grid, allowed, last_instant)
    if first is not None:
        _hint(model, first)
    solver = _new_solver(incumbent)
    listener = _Listener(model, incumbent, solver)
    solver.best_bound_callback = listener.on_bound
    status = solver.solve(model.sat, listener)
    if status == cp_model.INFEASIBLE:
        incumbent.prove(math.inf)
    elif status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        listener.on_bound(solver.best_objective_bound)

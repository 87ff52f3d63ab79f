"""A campaign in CP-SAT, as a careful user would model it: an interval and one clock for each job.

It has the simplifications of the planner's own window model. Each node type's GPUs are only counted, heat only limits
the clocks, and a job pays its share of a host. The solver first seeks a schedule without late jobs or, in an overload,
one with the fewest and the least lateness. It then lowers the value from there. The result gets real nodes, so that it
can be replayed, and may break a limit on them.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model

import pulseplan as pp
from pulseplan.solvers.bounds.ceilings import ceilings_for_search
from pulseplan.solvers.kernels.core.records import GPUS
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import to_schedule

LONGEST_WAIT_S = 86_400  # of a job with no deadline and no relatives, since prices repeat daily
COST_UNITS = 10_000  # in the value of the mean job


class Option(NamedTuple):
    """One way to run a job. Times are in slots."""

    mode: int
    point: int
    run: float
    length: int
    watts: float
    starts: range


class Job(NamedTuple):
    """A job's variables. `window` numbers its pairs of an option and a start."""

    options: list[Option]
    chosen: list[cp_model.IntVar]
    interval: cp_model.IntervalVar
    window: cp_model.IntVar
    watts: cp_model.IntVar


class Outcome(NamedTuple):
    schedule: pp.Schedule
    found_s: float  # when the solver found it


def solve(campaign: pp.Campaign, may_be_late: bool, time_limit_s: float, seed: int, threads: int) -> Outcome | None:
    """The best schedule found for a plain campaign of one site. Building the model counts against the time limit."""
    watch = _Watch()
    model = _Model(Instance(campaign), may_be_late)
    outcome = None
    for lowers_value in (False, True):
        solver = cp_model.CpSolver()
        solver.parameters.max_time_in_seconds = max(time_limit_s - watch.elapsed_s(), 0)
        solver.parameters.num_workers, solver.parameters.random_seed = threads, seed
        if solver.solve(model.cp, watch) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            break
        outcome = Outcome(model.schedule(solver), watch.found_s)
        if lowers_value or watch.elapsed_s() >= time_limit_s:
            break
        model.minimise_value_from(solver)
    return outcome


class _Watch(cp_model.CpSolverSolutionCallback):
    def __init__(self) -> None:
        super().__init__()
        self.began_s, self.found_s = time.monotonic(), math.inf

    def elapsed_s(self) -> float:
        return time.monotonic() - self.began_s

    def on_solution_callback(self) -> None:
        self.found_s = self.elapsed_s()


class _Model:
    def __init__(self, instance: Instance, may_be_late: bool) -> None:
        self.instance, self.problem, self.may_be_late = instance, instance.problem, may_be_late
        self.cp = cp_model.CpModel()
        self.most_gpu_w = ceilings_for_search(instance).gpu_w  # by mode
        self.jobs = [self._job(segment) for segment in self.problem.segments]
        for segment, job in zip(self.problem.segments, self.jobs, strict=True):
            for parent in self.problem.relatives[segment.first_parent : segment.first_child]:
                self.cp.add(job.interval.start_expr() >= self.jobs[parent].interval.end_expr())
        self._add_capacities()
        self.lateness = self._lateness() if may_be_late else cp_model.LinearExpr.constant(0)
        self.cp.minimize(self.lateness)

    def _options(self, segment: np.record) -> list[Option]:
        """The job's clocks on each node type, less those that are hotter than another with the same effect."""
        problem, options = self.problem, {}
        for number in range(segment.first_mode, segment.end_mode):
            mode = problem.modes[number]
            pool = problem.pools[mode.pool]
            host_w = pool.host_extra_w * self._gpus(mode) / problem.nodes["capacity"][pool.first_node, GPUS]
            for point in range(mode.first_point, mode.end_point):
                gpu_w, run = problem.points[point].gpu_w, mode.work / problem.points[point].speed
                last = math.floor((problem.slots if self.may_be_late else segment.due) - run + problem.epsilon)
                if segment.deadline == math.inf and segment.first_parent == segment.end_child:
                    last = min(last, segment.earliest + int(LONGEST_WAIT_S / self.instance.campaign.slot_s))
                if last >= segment.earliest and gpu_w <= self.most_gpu_w[number]:
                    watts = mode.width * (mode.gpus * (gpu_w - pool.gpu_idle_w) + host_w)
                    length, starts = math.ceil(run - problem.epsilon), range(segment.earliest, last + 1)
                    options.setdefault((number, length, last), Option(number, point, run, length, watts, starts))
        return list(options.values())

    def _gpus(self, mode: np.record) -> int:
        node = self.problem.pools[mode.pool].first_node
        return int(mode.gpus if mode.shares else self.problem.nodes["capacity"][node, GPUS])

    def _job(self, segment: np.record) -> Job:
        cp, options, slots = self.cp, self._options(segment), self.problem.slots
        start, length, end = (cp.new_int_var(0, slots, "") for _ in range(3))
        window = cp.new_int_var(0, max(sum(len(option.starts) for option in options) - 1, 0), "")
        watts = cp.new_int_var(0, math.ceil(max((option.watts for option in options), default=0)), "")
        chosen = [cp.new_bool_var("") for _ in options]
        cp.add_exactly_one(chosen)

        def of_chosen(figures: list[int]) -> cp_model.LinearExpr:
            return cp_model.LinearExpr.weighted_sum(chosen, figures)

        first_windows = np.cumsum([0, *(len(option.starts) for option in options)])[:-1].tolist()
        cp.add(window == of_chosen(first_windows) + start - int(segment.earliest))
        cp.add(start >= int(segment.earliest))
        cp.add(start <= of_chosen([option.starts[-1] for option in options]))
        cp.add(length == of_chosen([option.length for option in options]))
        cp.add(watts == of_chosen([math.ceil(option.watts) for option in options]))
        return Job(options, chosen, cp.new_interval_var(start, length, end, ""), window, watts)

    def _add_capacities(self) -> None:
        problem, intervals = self.problem, [job.interval for job in self.jobs]
        for index, pool in enumerate(problem.pools):
            own, demands = [], []
            for job in self.jobs:
                here = [at for at, option in enumerate(job.options) if problem.modes[option.mode].pool == index]
                if here:
                    mode = problem.modes[job.options[here[0]].mode]
                    own.append(self._interval_if(job, here))
                    demands.append(int(mode.width) * self._gpus(mode))
            capacity = problem.nodes["capacity"][pool.first_node : pool.end_node, GPUS].sum()
            self.cp.add_cumulative(own, demands, int(capacity))
        spare_w = self.instance.machines.spare_w[0]
        if np.isfinite(spare_w).all():  # a fixed interval in each slot takes what the cap is below its highest
            spare_w = spare_w.astype(int)
            slots = [self.cp.new_fixed_size_interval_var(slot, 1, "") for slot in range(problem.slots)]
            demands = [*(job.watts for job in self.jobs), *(spare_w.max() - spare_w).tolist()]
            self.cp.add_cumulative(intervals + slots, demands, int(spare_w.max()))

    def _interval_if(self, job: Job, options: list[int]) -> cp_model.IntervalVar:
        """The job's interval, but present only if it takes one of these options."""
        whole = job.interval
        if len(options) == len(job.options):
            return whole
        is_present = self.cp.new_bool_var("")
        self.cp.add(is_present == sum(job.chosen[at] for at in options))
        return self.cp.new_optional_interval_var(
            whole.start_expr(), whole.size_expr(), whole.end_expr(), is_present, ""
        )

    def _lateness(self) -> cp_model.LinearExpr:
        """The late jobs and then their lateness in whole slots, as one figure."""
        cp, slots, terms = self.cp, self.problem.slots, []
        for segment, job in zip(self.problem.segments, self.jobs, strict=True):
            is_late, overrun = cp.new_bool_var(""), cp.new_int_var(0, slots, "")
            due = min(segment.deadline, slots) + self.problem.epsilon
            last_start = cp_model.LinearExpr.weighted_sum(
                job.chosen, [math.floor(due - each.run) for each in job.options]
            )
            cp.add(overrun >= job.interval.start_expr() - last_start)
            cp.add(overrun == 0).only_enforce_if(~is_late)
            terms += [slots * len(self.jobs) * is_late, overrun]
        return cp_model.LinearExpr.sum(terms)

    def minimise_value_from(self, solver: cp_model.CpSolver) -> None:
        """Turn to the value, with the solver's schedule as a complete hint, and with no more lateness than it has."""
        cp, tariff = self.cp, self.problem.tariff[0]
        for index, value in enumerate(solver.response_proto.solution):
            cp.add_hint(cp.get_int_var_from_proto_index(index), value)
        cp.add(self.lateness <= round(solver.objective_value))
        boundaries, before = np.arange(len(tariff) + 1), np.append(0, tariff.cumsum())

        def values(option: Option) -> np.ndarray:
            starts = np.array(option.starts)
            return option.watts * (np.interp(starts + option.run, boundaries, before) - before[starts])

        tables = [np.concatenate(list(map(values, job.options))) for job in self.jobs]
        scale, costs = COST_UNITS / np.mean([np.abs(table).mean() for table in tables]), []
        for job, table in zip(self.jobs, tables, strict=True):
            if np.ptp(tariff) == 0:  # then the start does not matter
                own = [round(scale * values(option)[0]) for option in job.options]
                costs.append(cp_model.LinearExpr.weighted_sum(job.chosen, own))
                continue
            own = np.rint(scale * table).astype(int).tolist()
            costs.append(cost := cp.new_int_var(min(own), max(own), ""))
            cp.add_element(job.window, own, cost)
            cp.add_hint(cost, own[solver.value(job.window)])
        cp.minimize(sum(costs))

    def schedule(self, solver: cp_model.CpSolver) -> pp.Schedule:
        """Give the jobs, in order of start and then of heat, the fullest and coolest nodes that have room."""
        problem, placed = self.problem, self.instance.new_placements()
        free = np.repeat(problem.nodes["capacity"][:, GPUS, None], problem.slots, axis=1)
        starts = [solver.value(job.interval.start_expr()) for job in self.jobs]
        options = [job.options[np.argmax(list(map(solver.value, job.chosen)))] for job in self.jobs]
        for number in np.lexsort(([-problem.points[option.point].gpu_w for option in options], starts)):
            segment, start, option = problem.segments[number], starts[number], options[number]
            mode, end = problem.modes[option.mode], start + option.length
            nodes = np.arange(problem.pools[mode.pool].first_node, problem.pools[mode.pool].end_node)
            left = free[nodes, start] - self._gpus(mode)
            nodes = nodes[np.lexsort((abs(left), left < 0))[: mode.width]]
            free[nodes, start:end] -= self._gpus(mode)
            placed.assignments[number] = (min(start + option.run, end), option.mode, start, end, start)
            placed.nodes[segment.nodes_at :][: mode.width] = nodes
            placed.points[segment.pulses_at :][: option.length] = option.point
        return to_schedule(self.instance, placed)

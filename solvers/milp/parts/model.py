"""The MILP of one neighbourhood, in which each freed job takes one of its candidate runs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.algebra import Expression, ModelBuilder, total
from pulseplan.solvers.milp.highs import Program, SolveLimits
from pulseplan.solvers.milp.parts.load import Load
from pulseplan.solvers.milp.view.runs import Run

_MARGIN = 1e-6  # K or kW: above HiGHS's tolerance, so that its solutions keep the true limit
_NEGLIGIBLE = 1e-9


class PartModel:
    """A model with one binary variable for each candidate run. The other methods add constraints and the objective."""

    def __init__(self, campaign: Campaign, runs: list[Run], optional: set[int]) -> None:
        """`runs` lists each job's candidates together. The jobs in `optional` have no run yet, and may stay
        unscheduled.
        """
        self._campaign, self.runs, self._algebra = campaign, runs, ModelBuilder()
        self._taken = [self._algebra.integer("run", (index,)) for index in range(len(runs))]
        self._of_job: dict[int, list[int]] = defaultdict(list)
        for index, run in enumerate(runs):
            self._of_job[run.job].append(index)
        for job, own in self._of_job.items():
            self._algebra.require("one_run", (int(job not in optional), self._sum(own), 1))

    def gpu_capacity(self, background: Load) -> None:
        """Keep the chosen runs within the GPUs that the fixed jobs leave free in one site.

        Constraints are needed only in slots where a run starts or the fixed load grows. Duplicates, as for nodes that
        the same runs use, are added once.
        """
        users: dict[int, list[int]] = defaultdict(list)
        for index, run in enumerate(self.runs):
            if run.fit.pool.site != background.site:
                continue
            for node in run.nodes:
                users[node - background.nodes.start].append(index)
        first, end, job = np.array([(run.first, run.end, run.job) for run in self.runs]).T
        gpus, origin = self._campaign.jobs.gpus_per_node[job], background.slots.start
        rows: dict[tuple[tuple[int, ...], int], None] = {}
        for column, listed in users.items():
            if job[listed[0]] == job[listed[-1]]:  # a job's runs are listed together
                continue
            here, free = np.array(listed), background.free_gpus[:, column]
            slots = np.union1d(first[here], origin + 1 + np.flatnonzero(np.diff(free) < 0))
            running = (first[here] <= slots[:, None]) & (slots[:, None] < end[here])
            left = free[slots - origin]
            implied = np.append((running[:-1] <= running[1:]).all(axis=1) & (left[:-1] >= left[1:]), False)
            most = np.maximum.reduceat(running * gpus[here], np.flatnonzero(np.diff(job[here], prepend=-1)), axis=1)
            for at in np.flatnonzero((most.sum(axis=1) > left) & ~implied).tolist():
                rows[tuple(here[running[at]].tolist()), int(left[at])] = None
        for members, left_gpus in rows:
            self._algebra.require("gpu_capacity", self._sum(members, gpus) <= left_gpus)

    def precedence(self, slots: slice) -> None:
        """Add precedence constraints between freed jobs. The candidates already respect those with fixed jobs."""
        first, end = np.array([(run.first, run.end) for run in self.runs]).T - slots.start
        for child, own in self._of_job.items():
            for parent in self._campaign.jobs.after[child]:
                if before := self._of_job.get(parent):
                    left_out = (slots.stop - slots.start) * (1 - self._sum(own))
                    self._algebra.require("precedence", self._sum(before, end) <= self._sum(own, first) + left_out)
                    self._algebra.require("precedence", self._sum(own) <= self._sum(before))

    def limit(self, effects: Floats, spare: float) -> None:
        """Add a lazy constraint: the `effects` of the chosen runs add up to at most `spare`."""
        involved = np.flatnonzero(effects > _NEGLIGIBLE).tolist()
        self._algebra.require("limit", self._sum(involved, effects) <= max(spare - _MARGIN, 0.0))

    def minimise(self, costs: Floats, *, latest_weight: float = 0.0, latest_from: float = 0.0) -> None:
        """Minimise the runs' costs, plus `latest_weight` for each slot of the last finish after `latest_from`."""
        objective = self._sum(range(len(self.runs)), costs)
        if latest_weight:
            latest = self._algebra.real("latest_slots", (0,))
            beyond = np.array([max(run.finish_slots - latest_from, 0.0) for run in self.runs])
            for own in self._of_job.values():
                self._algebra.require("latest", latest >= self._sum(own, beyond))
            objective += latest_weight * latest
        self._algebra.minimise(objective)

    def solve(self, effort: SolveLimits, start: Sequence[Run]) -> list[Run] | None:
        """Solve from the warm start `start`, and return the chosen runs, or None if no solution was found."""
        program, current = Program(self._algebra), {id(run) for run in start}
        values = np.array([id(run) in current for run in self.runs], dtype=np.float64)
        solution = program.solve(effort, start=values).solution
        return None if solution is None else [run for run, x in zip(self.runs, solution, strict=False) if x > 0.5]

    def _sum(self, indices: Sequence[int], weights: np.ndarray | None = None) -> Expression:
        if weights is None:
            return total(self._taken[index] for index in indices)
        return total(float(weights[index]) * self._taken[index] for index in indices)

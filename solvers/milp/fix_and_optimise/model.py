"""The MILP of one step of fix-and-optimise, in which each freed job takes one of its candidate assignments.

An *assignment* is one job's mode, nodes, first slot and clock in each slot. The jobs that are not freed only take
capacity.

`fixed_load.free_gpus` is what they leave, by [slot from `slots.start`, node of the site]. Limits on power and heat are
*lazy*: the caller adds one only after a solution has broken it.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, total
from pulseplan.solvers.milp.fix_and_optimise.load import Load
from pulseplan.solvers.milp.highs import Program, SolveLimits
from pulseplan.solvers.milp.inputs.assignments import Assignment

_MARGIN = 1e-6  # K or kW: above HiGHS's tolerance, so that its solutions keep the true limit
_NEGLIGIBLE = 1e-9


class NeighbourhoodModel:
    """A model with a binary variable for each candidate. Its methods add the constraints and the objective."""

    def __init__(self, campaign: Campaign, assignments: list[Assignment], optional: set[int]) -> None:
        """Add the variables, and the constraint that each job takes one candidate.

        `assignments` lists each job's candidates together. The jobs in `optional` have none yet, and may go without.
        """
        self._campaign = campaign
        self.assignments = assignments
        self._builder = ModelBuilder()
        self._taken = [self._builder.integer("run", (index,)) for index in range(len(assignments))]
        self._of_job: dict[int, list[int]] = defaultdict(list)
        for index, assignment in enumerate(assignments):
            self._of_job[assignment.job].append(index)
        for job, own in self._of_job.items():
            self._builder.require("one_run", (int(job not in optional), self._sum(own), 1))

    def gpu_capacity(self, fixed_load: Load) -> None:
        """Keep the chosen assignments within the GPUs that the fixed jobs leave free in one site.

        Constraints are needed only in slots where an assignment starts or the fixed load grows. Duplicates, as for
        nodes that the same assignments use, are added once.
        """
        # The indices of the assignments that use each node, by the node's column in `fixed_load`.
        users: dict[int, list[int]] = defaultdict(list)
        for index, assignment in enumerate(self.assignments):
            if assignment.mode.pool.site != fixed_load.site:
                continue
            for node in assignment.nodes:
                users[node - fixed_load.nodes.start].append(index)
        first, end, job = np.array(
            [(assignment.first, assignment.end, assignment.job) for assignment in self.assignments]
        ).T
        gpus, origin = self._campaign.jobs.gpus_per_node[job], fixed_load.slots.start
        # An ordered set of constraints, each as the assignments that run together and the GPUs left for them.
        rows: dict[tuple[tuple[int, ...], int], None] = {}
        for column, listed in users.items():
            if job[listed[0]] == job[listed[-1]]:  # only one job wants the node, since a job's are listed together
                continue
            candidates = np.array(listed)
            free = fixed_load.free_gpus[:, column]
            slots = np.union1d(first[candidates], origin + 1 + np.flatnonzero(np.diff(free) < 0))
            # [slot to check, candidate]: whether the candidate runs then. Each of these slots is a possible row.
            running = (first[candidates] <= slots[:, None]) & (slots[:, None] < end[candidates])
            gpus_left = free[slots - origin]
            # A row is implied by the next if that has all its assignments, and no more GPUs left.
            implied = np.append((running[:-1] <= running[1:]).all(axis=1) & (gpus_left[:-1] >= gpus_left[1:]), False)
            # A job takes one candidate, so a row can bind only if the jobs' largest demands exceed what is left.
            most_gpus_by_job = np.maximum.reduceat(
                running * gpus[candidates], np.flatnonzero(np.diff(job[candidates], prepend=-1)), axis=1
            )
            for at in np.flatnonzero((most_gpus_by_job.sum(axis=1) > gpus_left) & ~implied).tolist():
                rows[tuple(candidates[running[at]].tolist()), int(gpus_left[at])] = None
        for members, left_gpus in rows:
            self._builder.require("gpu_capacity", self._sum(members, gpus) <= left_gpus)

    def precedence(self, slots: slice) -> None:
        """Add precedence constraints between freed jobs. The candidates already respect those with fixed jobs."""
        first, end = np.array([(assignment.first, assignment.end) for assignment in self.assignments]).T - slots.start
        for child, own in self._of_job.items():
            for parent in self._campaign.jobs.after[child]:
                if before := self._of_job.get(parent):
                    # The child starts after its parent's end, unless it takes no candidate. It may take one only if its
                    # parent does.
                    left_out = (slots.stop - slots.start) * (1 - self._sum(own))
                    self._builder.require("precedence", self._sum(before, end) <= self._sum(own, first) + left_out)
                    self._builder.require("precedence", self._sum(own) <= self._sum(before))

    def limit(self, effects: Floats, spare: float) -> None:
        """Add a lazy constraint: the `effects` of the chosen assignments add up to at most `spare`.

        `effects` has what each assignment adds to one temperature or to the site's power, in K or kW like `spare`.
        """
        involved = np.flatnonzero(effects > _NEGLIGIBLE).tolist()
        self._builder.require("limit", self._sum(involved, effects) <= max(spare - _MARGIN, 0.0))

    def minimise(self, costs: Floats, *, latest_weight: float = 0.0, latest_from: float = 0.0) -> None:
        """Minimise the chosen `costs`, plus `latest_weight` for each slot of the last finish after `latest_from`."""
        objective = self._sum(range(len(self.assignments)), costs)
        if latest_weight:
            latest = self._builder.real("latest_slots", (0,))
            beyond = np.array([max(assignment.finish_slots - latest_from, 0.0) for assignment in self.assignments])
            for own in self._of_job.values():
                self._builder.require("latest", latest >= self._sum(own, beyond))
            objective += latest_weight * latest
        self._builder.minimise(objective)

    def solve(self, limits: SolveLimits, start: Sequence[Assignment]) -> list[Assignment] | None:
        """Solve from the warm start `start`, and return the chosen assignments, or None if no solution was found."""
        program = Program(self._builder)
        current = {id(assignment) for assignment in start}
        values = np.array([id(assignment) in current for assignment in self.assignments], dtype=np.float64)
        solution = program.solve(limits, start=values).solution
        if solution is None:
            return None
        # The assignments' variables are the first columns. One for the last finish may follow, and is ignored.
        return [assignment for assignment, value in zip(self.assignments, solution, strict=False) if value > 0.5]

    def _sum(self, indices: Sequence[int], weights: np.ndarray | None = None) -> Expression:
        if weights is None:
            return total(self._taken[index] for index in indices)
        return total(float(weights[index]) * self._taken[index] for index in indices)

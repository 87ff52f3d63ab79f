"""The working solution of fix-and-optimise, and the choice of the jobs to free next.

An *assignment* is one job's mode, nodes, first slot and clock in each slot. A *neighbourhood* is a few jobs around one
*seed* job, each with the span of time in which it may move.
"""

import math
from collections.abc import Iterable

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.milp.inputs.assignments import Assignment
from pulseplan.solvers.milp.inputs.modes import MilpMode, time_windows_of
from pulseplan.solvers.milp.params import FIX_AND_OPTIMISE


class WorkingSolution:
    """The current assignment of each job, with the rules that choose neighbourhoods. Times are in slots.

    A job without an assignment is *left out*, and so are its children.

    By job, `first` is the first slot, `end` the slot after the last, and `finish` the instant of the finish. A left-out
    job has a `first` and an `end` of -1.
    """

    def __init__(self, campaign: Campaign, modes: list[list[MilpMode]], assignments: Iterable[Assignment]) -> None:
        self._campaign = campaign
        jobs = campaign.jobs
        self.assignments: dict[int, Assignment] = {}
        self.first, self.end = np.full((2, len(jobs)), -1)
        self.finish = np.zeros(len(jobs))
        self.deadline_slots = (jobs.deadline_s + TOLERANCE / 2) / campaign.slot_s
        self.take(assignments)
        # Soft deadlines do not limit the latest finish.
        hard_s = jobs.deadline_s + (0 if campaign.deadlines == "hard" else math.inf)
        self._earliest, self._latest = time_windows_of(campaign, modes, hard_s - TOLERANCE / 2)
        # A job's length here is that at top speed, in its slowest mode.
        lengths = [[mode.slots_at_top_speed(campaign.slot_s) for mode in own] for own in modes]
        self._top_speed_slots = np.array([max(own, default=1) for own in lengths])
        _, latest_on_time = time_windows_of(campaign, modes, jobs.deadline_s)
        self._latest_start = latest_on_time - self._top_speed_slots
        size = np.sqrt(self._top_speed_slots * jobs.nodes * jobs.gpus_per_node)
        self._seed_probability = size / size.sum()
        self._attempts = np.zeros(len(jobs))  # how often each job was chosen while left out
        self._children: list[list[int]] = [[] for _ in jobs.ids]
        for child, parents in enumerate(jobs.after):
            for parent in parents:
                self._children[parent].append(child)

    @property
    def is_complete(self) -> bool:
        """Whether every job has an assignment."""
        return len(self.assignments) == len(self.first)

    def take(self, assignments: Iterable[Assignment]) -> None:
        """Make these the current assignments of their jobs."""
        for assignment in assignments:
            self.assignments[assignment.job] = assignment
            self.first[assignment.job] = assignment.first
            self.end[assignment.job] = assignment.end
            self.finish[assignment.job] = assignment.finish_slots

    def during(self, slots: slice) -> list[int]:
        """Return the jobs whose assignments overlap these slots."""
        jobs: list[int] = np.flatnonzero((self.first < slots.stop) & (self.end > slots.start)).tolist()
        return jobs

    def neighbourhood(self, rng: np.random.Generator) -> dict[int, tuple[int, float]]:
        """Choose the jobs to free, and return each one's earliest start and latest finish. Left-out jobs come first."""
        jobs = self._left_out(rng) if not self.is_complete else self._around(self._seed(rng), rng)
        may_be_late = any(job not in self.assignments or self.finish[job] > self.deadline_slots[job] for job in jobs)
        spans = {job: self._span(job, jobs, may_be_late) for job in jobs}
        if not may_be_late and self._campaign.objective == "makespan":
            spans = {job: (first, min(last, self.finish.max())) for job, (first, last) in spans.items()}
        return spans

    def _left_out(self, rng: np.random.Generator) -> list[int]:
        """Return the most urgent left-out jobs whose parents are placed, and which have not been tried yet.

        If all have been tried, return the least tried one, together with some placed jobs that may be in its way.
        """
        after = self._campaign.jobs.after
        waiting = np.flatnonzero(self.first < 0)
        waiting = waiting[np.lexsort((self._earliest[waiting], self._latest_start[waiting], self._attempts[waiting]))]
        ready = [job for job in waiting.tolist() if all(parent in self.assignments for parent in after[job])]
        fresh = [job for job in ready[: FIX_AND_OPTIMISE.most_new_jobs] if not self._attempts[job]]
        if fresh:
            self._attempts[fresh] += 1
            return fresh
        self._attempts[ready[0]] += 1
        return self._around(ready[0], rng)

    def _seed(self, rng: np.random.Generator) -> int:
        """Draw the job at the centre of a neighbourhood: a late one, the last to finish, or any, weighted by size."""
        late = np.flatnonzero(self.finish > self.deadline_slots)
        if len(late) and rng.random() < FIX_AND_OPTIMISE.late_seed_chance:
            return int(rng.choice(late))
        if self._campaign.objective == "makespan" and rng.random() < FIX_AND_OPTIMISE.last_seed_chance:
            return int(self.finish.argmax())
        return int(rng.choice(len(self._seed_probability), p=self._seed_probability))

    def _around(self, seed: int, rng: np.random.Generator) -> list[int]:
        """Return the seed, some of its parents and children, and some jobs in a window to which it could move."""
        earliest, latest = self._span(seed, [], seed not in self.assignments)
        first = int(rng.integers(earliest, max(math.ceil(latest) - self._top_speed_slots[seed], earliest) + 1))
        # The window is that of a random start, at a speed somewhat below the top, with a slot more on either side.
        others = rng.permutation(
            self.during(slice(first - 1, first + 1 + int(1.3 * self._top_speed_slots[seed])))
        ).tolist()
        relatives = [
            job for job in (*self._campaign.jobs.after[seed], *self._children[seed]) if job in self.assignments
        ]
        jobs = list(
            dict.fromkeys([seed, *rng.permutation(relatives).tolist()[: FIX_AND_OPTIMISE.most_relatives], *others])
        )
        # The seed is always kept, and how many others are freed with it is drawn.
        return jobs[: 1 + rng.choice(FIX_AND_OPTIMISE.other_job_counts)]

    def _span(self, job: int, freed: list[int], may_be_late: bool) -> tuple[int, float]:
        """Return a job's earliest start and latest finish, given the jobs that are not freed."""
        parents = self._campaign.jobs.after[job]
        earliest = max([self._earliest[job], *(self.end[parent] for parent in parents if parent not in freed)])
        starts = [
            self.first[child] for child in self._children[job] if child in self.assignments and child not in freed
        ]
        latest = min([self._latest[job], math.inf if may_be_late else self.deadline_slots[job], *starts])
        reach_slots = FIX_AND_OPTIMISE.reach_slots + self._top_speed_slots[job]
        # A left-out job's span grows with each attempt. A placed job's always includes its present finish.
        if job not in self.assignments:
            return int(earliest), float(min(latest, earliest + 2 * reach_slots * self._attempts[job].clip(1)))
        earliest = max(earliest, self.first[job] - reach_slots)
        return int(earliest), float(max(min(latest, self.end[job] + reach_slots), self.finish[job]))

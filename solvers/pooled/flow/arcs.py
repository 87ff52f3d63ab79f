"""Classes of equal jobs, and the arcs on which they may run: a group, a start and a cost.

The *reduction* is the campaign on *groups* of interchangeable nodes, and a *plan* of it is a group and a start slot for
each job.

The reduction's tables are [job, group]: `last_start` is the last that is on time, `last_slot_s` is how long the job
runs in its last slot, and `added_w` is its power above idle. An arc's *flow* is the number of jobs that take it.
"""

from functools import cached_property

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.tariffs import tariff_of
from pulseplan.solvers.pooled.plans import Plan
from pulseplan.solvers.pooled.reduction import Reduction


class JobClasses:
    """The jobs, grouped into classes with the same width, window, lengths and watts.

    `example` is one job of each class, and `of_job` each job's class. It is cheap enough to size a model before that is
    built.
    """

    def __init__(self, reduction: Reduction) -> None:
        campaign = reduction.campaign
        start_counts = (reduction.last_start - campaign.release_slots[:, None] + 1).clip(min=0)
        by_group = (start_counts, reduction.duration_slots, reduction.last_slot_s, reduction.added_w)
        columns = [campaign.jobs.nodes, campaign.release_slots, *(column for table in by_group for column in table.T)]
        self.example, self.of_job = _distinct_rows(columns)
        self.job_counts: Ints = np.bincount(self.of_job)  # [class]
        self.start_counts: Ints = start_counts[self.example]  # [class, group]: the starts that are on time


def _distinct_rows(columns: list[Ints | Floats]) -> tuple[Ints, Ints]:
    """Return an example of each distinct row, and each row's number. It goes by column, so no table is copied."""
    example = np.zeros(1, np.int64)
    number = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        # Where this column tells apart rows that were alike so far, renumber by the pair of old number and value.
        if np.any(column != column[example][number]):
            rank = np.unique(column, return_inverse=True)[1]
            # Every rank is below `len(rank)`, so each pair gets a code of its own.
            _, example, number = np.unique(number * len(rank) + rank, return_index=True, return_inverse=True)
    return example, number


class Arcs:
    """Every way to run a job of a class: a group and a start. Arrays are by arc, in order of class, group and start."""

    def __init__(self, reduction: Reduction, classes: JobClasses) -> None:
        self.reduction = reduction
        self.classes = classes
        counts = classes.start_counts.ravel()
        # [class, group]: the arc that starts at the release. The later starts follow it.
        self._first_arc = (counts.cumsum() - counts).reshape(classes.start_counts.shape)
        self.job_class, self.group = np.divmod(np.repeat(np.arange(len(counts)), counts), len(reduction.groups))
        self.job: Ints = classes.example[self.job_class]
        delay = np.arange(len(self.job)) - self._first_arc[self.job_class, self.group]
        self.start: Ints = reduction.campaign.release_slots[self.job] + delay
        self.end: Ints = self.start + reduction.duration_slots[self.job, self.group]
        self.site: Ints = np.array([group.site for group in reduction.groups])[self.group]

    def __len__(self) -> int:
        return len(self.job)

    @cached_property
    def cost(self) -> Floats:
        """What one job on each arc adds to the objective."""
        campaign = self.reduction.campaign
        rate = tariff_of(campaign) / campaign.slot_s  # for a joule
        # Extended precision, since a short arc late in the horizon is the difference of two large sums.
        rate_before = np.pad(rate.cumsum(axis=1, dtype=np.longdouble), ((0, 0), (1, 0)))
        # The job runs through every slot but its last, which is charged only for the seconds that it uses.
        rate_sum = (rate_before[self.site, self.end - 1] - rate_before[self.site, self.start]).astype(np.float64)
        last_slot_cost_per_w = rate[self.site, self.end - 1] * self.reduction.last_slot_s[self.job, self.group]
        cost: Floats = self.reduction.added_w[self.job, self.group] * (
            rate_sum * campaign.slot_s + last_slot_cost_per_w
        )
        return cost

    def index(self, job: Ints | int, group: Ints | int, start: Ints) -> Ints:
        """Return the arcs on which these jobs run in these groups from these starts."""
        arc: Ints = (
            self._first_arc[self.classes.of_job[job], group] + start - self.reduction.campaign.release_slots[job]
        )
        return arc

    def flows_of(self, plan: Plan, counted: Bools | None = None) -> Floats:
        """Return how many of the plan's jobs take each arc. With `counted`, only the marked jobs count."""
        arc = self.index(np.arange(len(plan.start)), plan.group, plan.start)
        return np.bincount(arc, counted, len(self)).astype(np.float64)

    def plan_of(self, flows: Floats) -> Plan:
        """Return a plan with these integer flows. The jobs of a class take its arcs in order."""
        arc = np.empty(len(self.classes.of_job), np.int64)
        arc[np.argsort(self.classes.of_job, kind="stable")] = np.repeat(np.arange(len(self)), flows.astype(np.int64))
        return Plan(self.group[arc], self.start[arc])

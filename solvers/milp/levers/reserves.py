"""The lever MILP's constraints that keep a job out of its reserve under a wall time limit. Times are in slots.

The wall time must cover the job's run time times its `allowance`, in case it overruns. A job is excused if it is no
slower than its `baseline_s`, its length under top-clock backfilling.
"""

import math

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.reserve import Reserve, coverable_s
from pulseplan.solvers.milp.builder import Expression, NumberedBuilder, total
from pulseplan.solvers.milp.levers.jobs import JobVariables

_LEAST_WORK = 1e-3  # of a slot: well above the solver's tolerance


def keep_reserve(builder: NumberedBuilder, campaign: Campaign, job_var: JobVariables) -> None:
    """Require that the job's wall time fits the site's limit, or that it is no slower than the baseline.

    That is exact for a job in one segment. The last of several counts as if it ran at its slowest point throughout.
    """
    if (reserve := job_var.extras.reserve) is None:
        return
    length = total(map(job_var.shares, job_var.slots))
    most = len(job_var.slots)
    baseline = reserve.baseline_s / campaign.slot_s
    last = _LastSegment(builder, campaign, job_var, reserve) if job_var.extras.checkpoints else None
    for site, is_here in job_var.sites.items():
        if (limit := coverable_s(campaign.cluster.sites[site].max_walltime_s) / campaign.slot_s) == math.inf:
            continue
        fits = builder.binary("fits")
        is_quick = builder.binary("is_quick")
        builder.require("reserve", length <= limit / reserve.allowance + most * (1 - fits))
        builder.require("reserve", length <= baseline * job_var.work + most * (1 - is_quick))
        is_kept: Expression = fits + is_quick
        if last:
            builder.require("reserve", total(job_var.begins.values()) <= 1 + most * (1 - is_kept))
            is_kept = is_kept + last.keeps_reserve(limit)
        builder.require("reserve", is_kept == is_here)


class _LastSegment:
    """Bounds on the last segment of a job that checkpoints."""

    def __init__(self, builder: NumberedBuilder, campaign: Campaign, job_var: JobVariables, reserve: Reserve) -> None:
        self._builder = builder
        self._reserve = reserve
        self._slot_s = campaign.slot_s
        self._least_work = job_var.extras.restart_s / campaign.slot_s + _LEAST_WORK
        self._length: Expression = 0  # an upper bound on the segment's length
        self._work: Expression = 0  # a lower bound on its work, at speed 1
        self._slowest_length = builder.continuous("whole")  # at least the job's length at the segment's slowest point
        self._most = float(len(job_var.slots))  # big M for `_length` and `_slowest_length`
        most_work = len(job_var.slots) * max(float(mode.points.speed.max()) for mode in job_var.modes)
        for slot in job_var.slots:
            restarts = total(job_var.begins[later] for later in job_var.slots if later > slot)
            job_length, slowest = job_var.amount(
                slot, lambda mode: mode.runtime_s / mode.points.speed / campaign.slot_s
            )
            done = total(each.share * each.mode.points.speed[each.point] for each in job_var.choices[slot])
            length = builder.continuous("last_length")
            work = builder.continuous("last_work")
            builder.require("last", length >= job_var.shares(slot) - restarts)
            builder.require("last", self._slowest_length >= job_length - slowest * restarts)
            builder.require("last", work <= done + self._work)
            builder.require("last", work <= done + most_work * (1 - job_var.begins[slot]))
            self._length = self._length + length
            self._work = work
            self._most = max(self._most, slowest)

    def keeps_reserve(self, limit: float) -> Expression:
        """Return an indicator that can be 1 only if the segment keeps the reserve and has work after its restart."""
        builder, allowance = self._builder, self._reserve.allowance
        fits = builder.binary("fits")
        is_quick = builder.binary("is_quick")
        # Divided by the allowance, which is huge for a job that asks for no limit.
        covered = (self._length + (allowance - 1) * self._slowest_length) / allowance
        builder.require("reserve", covered <= limit / allowance + self._most * (1 - fits))
        builder.require(
            "reserve", self._slowest_length <= self._reserve.baseline_s / self._slot_s + self._most * (1 - is_quick)
        )
        builder.require("reserve", self._work >= self._least_work * (fits + is_quick))
        return fits + is_quick

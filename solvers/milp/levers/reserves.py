"""The lever MILP's constraints that keep a job out of its reserve under a wall time limit. Times are in slots.

The wall time must cover the job's run time times its `allowance`, in case it overruns. A job is excused if it is no
slower than its `baseline_s`, its length under top-clock backfilling.

`job_var` holds a job's variables: by slot, `running_share` of it and whether it `begins_segment`, and `work_share`,
which is 1 unless the job is divided among sites. `coverable_s` rounds a limit down to whole minutes.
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
    length = total(map(job_var.running_share, job_var.slots))
    big_m = len(job_var.slots)
    baseline = reserve.baseline_s / campaign.slot_s
    last = _LastSegment(builder, campaign, job_var, reserve) if job_var.extras.checkpoints else None
    for site, is_here in job_var.uses_site.items():
        if (limit := coverable_s(campaign.cluster.sites[site].max_walltime_s) / campaign.slot_s) == math.inf:
            continue
        fits = builder.binary("fits")
        is_quick = builder.binary("is_quick")
        builder.require("reserve", length <= limit / reserve.allowance + big_m * (1 - fits))
        builder.require("reserve", length <= baseline * job_var.work_share + big_m * (1 - is_quick))
        is_kept: Expression = fits + is_quick
        if last:
            # The two tests above serve only a job in one segment. Otherwise its last segment must pass.
            builder.require("reserve", total(job_var.begins_segment.values()) <= 1 + big_m * (1 - is_kept))
            is_kept = is_kept + last.keeps_reserve(limit)
        # At the job's site exactly one of these ways to keep the reserve is claimed.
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
        self._big_m = float(len(job_var.slots))  # for `_length` and `_slowest_length`
        most_work = len(job_var.slots) * max(float(mode.points.speed.max()) for mode in job_var.modes)
        for slot in job_var.slots:
            later_segments = total(job_var.begins_segment[later] for later in job_var.slots if later > slot)
            # `job_length` is an expression for the whole job's length at the operating point chosen in this slot, or 0
            # if the job does not run in it. `slowest` is the most that it can be, and serves as its big M.
            job_length, slowest = job_var.chosen_figure(
                slot, lambda mode: mode.runtime_s / mode.points.speed / campaign.slot_s
            )
            # The work done in this slot. `choices` has an entry for each operating point of each mode, whose `share` is
            # the variable for the share of the slot that is spent at that point.
            done = total(each.share * each.mode.points.speed[each.point] for each in job_var.choices[slot])
            length = builder.continuous("last_length")
            work = builder.continuous("last_work")
            # A slot is in the last segment if no segment begins after it. Only then do these two bind.
            builder.require("last", length >= job_var.running_share(slot) - later_segments)
            builder.require("last", self._slowest_length >= job_length - slowest * later_segments)
            # The work adds up from slot to slot, and starts again from 0 where a segment begins.
            builder.require("last", work <= done + self._work)
            builder.require("last", work <= done + most_work * (1 - job_var.begins_segment[slot]))
            self._length = self._length + length
            self._work = work
            self._big_m = max(self._big_m, slowest)

    def keeps_reserve(self, limit: float) -> Expression:
        """Return an indicator that can be 1 only if the segment keeps the reserve and has work after its restart."""
        builder, allowance = self._builder, self._reserve.allowance
        fits = builder.binary("fits")
        is_quick = builder.binary("is_quick")
        # The limit must cover the segment and the overrun of the whole job. Both sides are divided by the allowance,
        # which is huge for a job that asks for no limit.
        covered = (self._length + (allowance - 1) * self._slowest_length) / allowance
        builder.require("reserve", covered <= limit / allowance + self._big_m * (1 - fits))
        builder.require(
            "reserve", self._slowest_length <= self._reserve.baseline_s / self._slot_s + self._big_m * (1 - is_quick)
        )
        builder.require("reserve", self._work >= self._least_work * (fits + is_quick))
        return fits + is_quick

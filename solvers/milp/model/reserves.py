"""The constraints that keep a job out of its reserve under a wall time limit. Times are in slots.

The wall time must cover the job's run time times its `allowance`, in case it overruns. A job is excused if it is no
slower than its `baseline_s`, its length under top-clock backfilling.

A *part* is a job, or what a divisible job does at one site, and has a *choice* for each way to place it. `coverable_s`
rounds a limit down to whole minutes.
"""

import math

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.reserve import Reserve, coverable_s
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, total
from pulseplan.solvers.milp.model.parts import Part

_LEAST_WORK = 1e-3  # of a slot: well above the solver's tolerance


def keep_reserve(builder: ModelBuilder, campaign: Campaign, part: Part) -> None:
    """Require that the job's wall time fits the site's limit, or that it is no slower than the baseline.

    That is exact for a job in one segment. The last of several counts as if it ran at its slowest point throughout.
    """
    if (reserve := part.extras.reserve) is None or not part.choices:
        return
    length = total(map(part.share_of, part.slots))
    big_m = len(part.slots)
    baseline = reserve.baseline_s / campaign.slot_s
    last = _LastSegment(builder, campaign, part, reserve) if part.extras.checkpoints else None
    for site in part.sites:
        if (limit := coverable_s(campaign.cluster.sites[site].max_walltime_s) / campaign.slot_s) == math.inf:
            continue
        fits, is_quick = builder.integer("fits"), builder.integer("is_quick")
        builder.require("reserve", length <= limit / reserve.allowance + big_m * (1 - fits))
        builder.require("reserve", length <= baseline * part.work_share + big_m * (1 - is_quick))
        is_kept: Expression = fits + is_quick
        if last:
            # The two tests above serve only a job in one segment. Otherwise its last segment must pass.
            builder.require("reserve", total(map(part.begins, part.slots)) <= 1 + big_m * (1 - is_kept))
            is_kept = is_kept + last.keeps_reserve(limit)
        # At the job's site exactly one of these ways to keep the reserve is claimed.
        builder.require("reserve", is_kept == part.at_site(site).exists())


class _LastSegment:
    """Bounds on the last segment of a job that checkpoints."""

    def __init__(self, builder: ModelBuilder, campaign: Campaign, part: Part, reserve: Reserve) -> None:
        self._builder = builder
        self._reserve = reserve
        self._slot_s = campaign.slot_s
        self._least_work = part.extras.restart_s / campaign.slot_s + _LEAST_WORK
        self._length: Expression = 0  # an upper bound on the segment's length
        self._work: Expression = 0  # a lower bound on its work, at speed 1
        self._slowest_length = builder.real("slowest_length")  # at least the job's, at the segment's slowest point
        # By choice and then operating point: the length of the whole job at that point.
        lengths = {each: each.mode.runtime_s / each.mode.points.speed / campaign.slot_s for each in part.choices}
        slowest = max(float(own.max()) for own in lengths.values())
        self._big_m = max(len(part.slots), slowest)  # for `_length` and `_slowest_length`
        most_work = len(part.slots) * max(float(each.mode.points.speed.max()) for each in part.choices)
        for slot in part.slots:
            later_segments = total(part.begins(later) for later in part.slots if later > slot)
            job_length = total(choice.figure(own, slot) for choice, own in lengths.items())
            done = total(choice.work_in(slot) for choice in part.choices)
            length, work = builder.real("last_length"), builder.real("last_work")
            # A slot is in the last segment if no segment begins after it. Only then do these two bind.
            builder.require("last_segment", length >= part.share_of(slot) - later_segments)
            builder.require("last_segment", self._slowest_length >= job_length - slowest * later_segments)
            # The work adds up from slot to slot, and starts again from 0 where a segment begins.
            builder.require("last_segment", work <= done + self._work)
            builder.require("last_segment", work <= done + most_work * (1 - part.begins(slot)))
            self._length = self._length + length
            self._work = work

    def keeps_reserve(self, limit: float) -> Expression:
        """Return an indicator that can be 1 only if the segment keeps the reserve and has work after its restart."""
        builder, allowance = self._builder, self._reserve.allowance
        fits, is_quick = builder.integer("fits"), builder.integer("is_quick")
        # The limit must cover the segment and the overrun of the whole job. Both sides are divided by the allowance,
        # which is huge for a job that asks for no limit.
        covered = (self._length + (allowance - 1) * self._slowest_length) / allowance
        builder.require("reserve", covered <= limit / allowance + self._big_m * (1 - fits))
        builder.require(
            "reserve", self._slowest_length <= self._reserve.baseline_s / self._slot_s + self._big_m * (1 - is_quick)
        )
        builder.require("reserve", self._work >= self._least_work * (fits + is_quick))
        return fits + is_quick

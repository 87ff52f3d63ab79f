"""The constraints that keep a run out of its job's reserve under a wall time limit. Times are in slots."""

import math

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.reserve import Reserve, coverable_s
from pulseplan.solvers.milp.algebra import Expression, total
from pulseplan.solvers.milp.levers.runs import Numbered, Run

_LEAST_WORK = 1e-3  # of a slot: well above the solver's tolerance


def keep_reserve(algebra: Numbered, campaign: Campaign, run: Run) -> None:
    """Require that the run's wall time fits the site's limit, or that it is no slower than the baseline.

    That is exact for a job in one segment. The last of several counts as if it ran at its slowest point throughout.
    """
    if (reserve := run.extras.reserve) is None:
        return
    length, most = total(map(run.shares, run.slots)), len(run.slots)
    baseline = reserve.baseline_s / campaign.slot_s
    last = _LastSegment(algebra, campaign, run, reserve) if run.extras.checkpoints else None
    for site, is_here in run.sites.items():
        if (limit := coverable_s(campaign.cluster.sites[site].max_walltime_s) / campaign.slot_s) == math.inf:
            continue
        fits, is_quick = algebra.flag("fits"), algebra.flag("is_quick")
        algebra.require("reserve", length <= limit / reserve.allowance + most * (1 - fits))
        algebra.require("reserve", length <= baseline * run.work + most * (1 - is_quick))
        is_kept: Expression = fits + is_quick
        if last:
            algebra.require("reserve", total(run.begins.values()) <= 1 + most * (1 - is_kept))
            is_kept = is_kept + last.keeps_reserve(limit)
        algebra.require("reserve", is_kept == is_here)


class _LastSegment:
    """Bounds on the last segment of a job that checkpoints."""

    def __init__(self, algebra: Numbered, campaign: Campaign, run: Run, reserve: Reserve) -> None:
        self._algebra, self._reserve, self._slot_s = algebra, reserve, campaign.slot_s
        self._least_work = run.extras.restart_s / campaign.slot_s + _LEAST_WORK
        self._length: Expression = 0  # an upper bound on the segment's length
        self._work: Expression = 0  # a lower bound on its work, at speed 1
        self._whole = algebra.new("whole")  # at least the job's length at the segment's slowest point
        self._most = float(len(run.slots))  # big M for `_length` and `_whole`
        most_work = len(run.slots) * max(float(mode.points.speed.max()) for mode in run.modes)
        for slot in run.slots:
            restarts = total(run.begins[later] for later in run.slots if later > slot)
            whole, slowest = run.amount(slot, lambda mode: mode.runtime_s / mode.points.speed / campaign.slot_s)
            done = total(each.share * each.mode.points.speed[each.point] for each in run.choices[slot])
            length, work = algebra.new("last_length"), algebra.new("last_work")
            algebra.require("last", length >= run.shares(slot) - restarts)
            algebra.require("last", self._whole >= whole - slowest * restarts)
            algebra.require("last", work <= done + self._work)
            algebra.require("last", work <= done + most_work * (1 - run.begins[slot]))
            self._length, self._work, self._most = self._length + length, work, max(self._most, slowest)

    def keeps_reserve(self, limit: float) -> Expression:
        """Return an indicator that can be 1 only if the segment keeps the reserve and has work after its restart."""
        algebra, allowance = self._algebra, self._reserve.allowance
        fits, is_quick = algebra.flag("fits"), algebra.flag("is_quick")
        # Divided by the allowance, which is huge for a job that asks for no limit.
        covered = (self._length + (allowance - 1) * self._whole) / allowance
        algebra.require("reserve", covered <= limit / allowance + self._most * (1 - fits))
        algebra.require("reserve", self._whole <= self._reserve.baseline_s / self._slot_s + self._most * (1 - is_quick))
        algebra.require("reserve", self._work >= self._least_work * (fits + is_quick))
        return fits + is_quick

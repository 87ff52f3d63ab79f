"""Finding each job's reserve: the part of a site's wall time limit that a plan leaves free in case the job overruns.

A replan makes each remaining segment of a job that checkpoints a job of its own. `segments_among` finds those.

A *tight* site is one whose limit a job could reach at its slowest clock, once its allowance for overruns is added.
`coverable_s` rounds a limit down to whole minutes, as Slurm counts it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.reserve import Reserve, coverable_s
from pulseplan.models.levers.usage import Lever
from pulseplan.models.replay.batch_jobs import segments_among
from pulseplan.models.schedule import Schedule
from pulseplan.models.walltime import USUAL_ALLOWANCE, allowance
from pulseplan.solvers.levers.lowering import lowered_defaults
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.slowdown import last_runs

_NO_LENGTHS: Mapping[int, float] = {}


class Reserved(NamedTuple):
    """The jobs' reserves, and the top-clock schedules that they were derived from."""

    reserves: dict[int, Reserve]  # of the jobs that could be slowed too far
    top_clocks: list[Schedule]  # backfilled at the top clock; the reserves are set so that these schedules keep them


def find_reserves(
    campaign: Campaign, allowed_s: Mapping[int, float] = _NO_LENGTHS, *, compile_here: bool = False
) -> Reserved:
    """Return a reserve for each job that a slow clock could bring too close to a wall time limit.

    A reserve has an *allowance*, the multiple of the job's run time that its wall time must cover, which comes from the
    job's own time limit. It also has a *baseline*, the job's length under top-clock backfilling, which is always
    allowed: heat or a cap may slow a job there too, and forbidding that would make it late or leave it out. `allowed_s`
    has, by job, lengths that are allowed as well.
    """
    allowances = _allowances(campaign)
    if not allowances:
        return Reserved({}, [])
    # A reserve's baseline is infinite by default, so these reserves restrict nothing yet.
    without_baselines = with_reserves(campaign, {job: Reserve(factor) for job, factor in allowances.items()})
    baseline_s = {job: _top_clock_s(campaign, job) for job in allowances}
    schedules = []
    for job in allowances.keys() & allowed_s:
        baseline_s[job] = max(baseline_s[job], allowed_s[job])
    # Every lever is at its default here. There can still be several lowered campaigns, since the cuts that a wall time
    # limit needs depend on which clock is assumed.
    for lowered in lowered_defaults(without_baselines):
        run = Backfiller(lowered.instance, compile_here=compile_here).top_clock()
        schedules.append(lowered.lift(run.schedule))
        # Backfilling may have run past the horizon. `whole_s` is how long a job would take at its last segment's speed.
        lengthened = replace(without_baselines, horizon_s=run.instance.campaign.horizon_s)
        for last in last_runs(lengthened, schedules[-1]):
            baseline_s[last.job] = max(baseline_s[last.job], last.whole_s)
        # Lifting joins and trims a job's segments, which can change the last one's speed. The heuristics check the
        # reserve before lifting, so the baseline must allow the speed before lifting too.
        for last in last_runs(run.instance.campaign, run.schedule):
            # `owners` gives the original job of each lowered one, and `cuts` has the jobs that are cut into segments.
            if (job := lowered.owners[last.job]) in lowered.settings.cuts:
                baseline_s[job] = max(baseline_s[job], last.whole_s)
    return Reserved({job: Reserve(factor, baseline_s[job]) for job, factor in allowances.items()}, schedules)


def with_reserves(campaign: Campaign, reserves: Mapping[int, Reserve | None]) -> Campaign:
    """Return the campaign with these reserves attached to their jobs. None takes a job's reserve away."""
    if not reserves:
        return campaign
    extras = {job: campaign.jobs.extras_of(job)._replace(reserve=reserve) for job, reserve in reserves.items()}
    return replace(campaign, jobs=campaign.jobs.with_extras(extras))


def sites_whose_limit_can_bind(campaign: Campaign) -> set[int]:
    """Return the sites at which the wall time limit, or the reserve under it, could restrict some job."""
    if segments_among(campaign.jobs):  # a replan's segments were cut for the limits
        return set(range(len(campaign.cluster.sites)))
    return {site for job in range(len(campaign.jobs)) for site in _tight_sites(campaign, job)}


def _allowances(campaign: Campaign) -> dict[int, float]:
    """Return the allowance of each waiting job whose wall time may pass a limit at its slowest clock."""
    if Lever.WALL_TIME not in campaign.levers:
        return {}
    found = {}
    segments = segments_among(campaign.jobs)
    for job in range(len(campaign.jobs)):
        if campaign.jobs.extras_of(job).running:
            continue
        if job in segments:
            _, _, has_later_segments = segments[job]
            # Earlier segments are told when to stop, so only the last needs a reserve, and it must absorb the overrun
            # of the whole job. After a replan the campaign no longer has the whole job's work to size that by. So the
            # allowance is infinite, which lets the segment run no longer than its baseline.
            if not has_later_segments:
                found[job] = math.inf
        elif _tight_sites(campaign, job):
            found[job] = allowance(campaign, job) or USUAL_ALLOWANCE
    return found


def _tight_sites(campaign: Campaign, job: int) -> set[int]:
    """Return the sites whose limit does not cover the job's wall time if it runs as slowly as it can."""
    factor = allowance(campaign, job) or USUAL_ALLOWANCE
    extras = campaign.jobs.extras_of(job)
    sites = set()
    for mode in campaign.modes[job]:
        work_s = mode.runtime_s + (extras.restart_s if extras.checkpoints else 0.0)
        slowest_s = work_s / mode.points.speed.min()
        # `switch_s` is the time lost in a change of variant. Repeated changes can drag a job out until the horizon.
        if mode.curve.switch_s:
            slowest_s = max(slowest_s, campaign.horizon_s)
        if factor * slowest_s > coverable_s(campaign.cluster.sites[mode.site].max_walltime_s):
            sites.add(mode.site)
    return sites


def _top_clock_s(campaign: Campaign, job: int) -> float:
    """Return the job's least run time at its own width, or at any width if no mode has that."""
    modes = campaign.modes[job]
    own_width = [mode for mode in modes if mode.width == campaign.jobs.nodes[job]]
    return min(mode.least_s for mode in own_width or modes)

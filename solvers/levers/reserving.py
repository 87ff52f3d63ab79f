"""Giving each job its reserve under a wall time limit, from its own limit and from top-clock backfilling."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.reserve import Reserve, coverable_s
from pulseplan.models.replay.runs import segments_among
from pulseplan.models.schedule import Schedule
from pulseplan.models.walltime import USUAL_ALLOWANCE, allowance
from pulseplan.solvers.baselines import Backfiller
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.levers.lowering import default_settings
from pulseplan.solvers.slowdown import last_runs


class Reserved(NamedTuple):
    reserves: dict[int, Reserve]  # of the jobs that could be slowed too far
    top_clocks: list[Schedule]  # backfilled without reserves, and keeping them all the same


def find_reserves(campaign: Campaign, *, compile_here: bool = False) -> Reserved:
    """Heat or a cap may slow a job at the top clock too. Forbidding that pace would make it late, or leave it out."""
    allowances = _allowances(campaign)
    if not allowances:
        return Reserved({}, [])
    unbound = with_reserves(campaign, {job: Reserve(factor) for job, factor in allowances.items()})
    baseline_s, schedules = {job: _top_clock_s(campaign, job) for job in allowances}, []
    for lowered in default_settings(unbound):
        run = Backfiller(Instance(lowered.campaign), compile_here=compile_here).top_clock()
        schedules.append(lowered.lift(run.schedule))
        whole = replace(unbound, horizon_s=run.instance.campaign.horizon_s)
        for last in last_runs(whole, schedules[-1]):
            baseline_s[last.job] = max(baseline_s[last.job], last.whole_s)
        # Joining and trimming segments can change the last one's pace, and the decoder plans them before that.
        for last in last_runs(run.instance.campaign, run.schedule):
            if (job := lowered.owners[last.job]) in lowered.settings.cuts:
                baseline_s[job] = max(baseline_s[job], last.whole_s)
    return Reserved({job: Reserve(factor, baseline_s[job]) for job, factor in allowances.items()}, schedules)


def with_reserves(campaign: Campaign, reserves: Mapping[int, Reserve]) -> Campaign:
    jobs = campaign.jobs
    extras = {job: jobs.extras_of(job)._replace(reserve=reserve) for job, reserve in reserves.items()}
    return replace(campaign, jobs=replace(jobs, extras={**jobs.extras, **extras})) if extras else campaign


def _allowances(campaign: Campaign) -> dict[int, float]:
    """Of the jobs whose wall time may pass a limit at their slowest clock."""
    if "a wall time limit" not in campaign.levers:
        return {}
    sites, found = campaign.cluster.sites, dict[int, float]()
    segments = segments_among(campaign.jobs)
    for job in range(len(campaign.jobs)):
        if job in segments:
            _, _, is_timed = segments[job]
            # A replan's last segment makes up for the error of earlier ones, whose work the campaign no longer has.
            found |= {} if is_timed else {job: math.inf}
            continue
        factor, extras = allowance(campaign, job) or USUAL_ALLOWANCE, campaign.jobs.extras_of(job)
        for offer in campaign.offers[job]:
            work_s = offer.runtime_s + (extras.restart_s if extras.checkpoints else 0.0)
            slowest_s = math.inf if offer.curve.switch_s else work_s / offer.points.speed.min()
            if factor * slowest_s > coverable_s(sites[offer.site].max_walltime_s):
                found[job] = factor
    return found


def _top_clock_s(campaign: Campaign, job: int) -> float:
    offers = campaign.offers[job]
    own_width = [offer for offer in offers if offer.width == campaign.jobs.nodes[job]]
    return min(offer.least_s for offer in own_width or offers)

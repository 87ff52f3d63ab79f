"""Finding each job's reserve: the part of a site's wall time limit that a plan leaves free in case the job overruns."""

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
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.slowdown import last_runs


class Reserved(NamedTuple):
    """The jobs' reserves, and the top-clock schedules that they were derived from."""

    reserves: dict[int, Reserve]  # of the jobs that could be slowed too far
    top_clocks: list[Schedule]  # backfilled without reserves, and keeping them all the same


def find_reserves(campaign: Campaign, *, compile_here: bool = False) -> Reserved:
    """Return a reserve for each job that a slow clock could bring too close to a wall time limit.

    The allowance comes from the job's own time limit. The baseline is its pace under top-clock backfilling, which is
    always allowed: heat or a cap may slow a job there too, and forbidding that pace would make it late or leave it out.
    """
    allowances = _allowances(campaign)
    if not allowances:
        return Reserved({}, [])
    unbound = with_reserves(campaign, {job: Reserve(factor) for job, factor in allowances.items()})
    baseline_s, schedules = {job: _top_clock_s(campaign, job) for job in allowances}, []
    for lowered in lowered_defaults(unbound):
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
    """Return the campaign with these reserves attached to their jobs."""
    jobs = campaign.jobs
    extras = {job: jobs.extras_of(job)._replace(reserve=reserve) for job, reserve in reserves.items()}
    return replace(campaign, jobs=replace(jobs, extras={**jobs.extras, **extras})) if extras else campaign


def _allowances(campaign: Campaign) -> dict[int, float]:
    """Return the allowance of each job whose wall time may pass a limit at its slowest clock."""
    if Lever.WALL_TIME not in campaign.levers:
        return {}
    sites, found = campaign.cluster.sites, dict[int, float]()
    segments = segments_among(campaign.jobs)
    for job in range(len(campaign.jobs)):
        if job in segments:
            _, _, is_timed = segments[job]
            # A replan's last segment makes up for the error of earlier ones, whose work the campaign no longer has.
            if not is_timed:
                found[job] = math.inf
            continue
        factor, extras = allowance(campaign, job) or USUAL_ALLOWANCE, campaign.jobs.extras_of(job)
        for mode in campaign.modes[job]:
            work_s = mode.runtime_s + (extras.restart_s if extras.checkpoints else 0.0)
            slowest_s = math.inf if mode.curve.switch_s else work_s / mode.points.speed.min()
            if factor * slowest_s > coverable_s(sites[mode.site].max_walltime_s):
                found[job] = factor
    return found


def _top_clock_s(campaign: Campaign, job: int) -> float:
    modes = campaign.modes[job]
    own_width = [mode for mode in modes if mode.width == campaign.jobs.nodes[job]]
    return min(mode.least_s for mode in own_width or modes)

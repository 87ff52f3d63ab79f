"""Planning the rest of a campaign, with the old plan as the starting point."""

import math
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.horizon import derive_horizon_s
from pulseplan.models.jobs import AppCurve
from pulseplan.models.limits import MAX_SLOTS
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.planning import plan
from pulseplan.result import Result
from pulseplan.solvers.levers.reserving import with_reserves
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.solvers.search.replanning import stay_near
from pulseplan.tracking.course import Course
from pulseplan.tracking.remainder import Remainder
from pulseplan.tracking.reserves import keeping_reserves, reserves_of

_TRIAL_SHARE = 0.25  # of the time, to find out whether the jobs fit the old horizon


def plan_remainder(
    old: Campaign,
    rest: Remainder,
    courses: list[Course],
    min_gain: float,
    time_limit: float | None,
    iterations: int | None,
    seed: int,
    threads: int | None,
    progress: ProgressCallback | None,
) -> Result:
    """Plan the remainder with a search that stays near the old plan.

    A short trial comes first, and the horizon is lengthened if the jobs no longer fit it. `old` and `courses` are the
    campaign and the plan before the replan. The other arguments are as for `replan`.
    """
    campaign = rest.campaign
    earlier = _earlier(rest, courses)
    budget = Stop(time_limit, iterations)
    ids = dict(zip(rest.kept, campaign.jobs.ids, strict=True))
    # A running job has its wall time, so it is never made to last longer than planned.
    latest_s = {
        ids[job]: max(attempt.end_s, attempt.start_s + courses[job].finish_s - courses[job].start_s) - rest.begins_s
        for job, attempt in rest.running.items()
    }
    fixed_mhz = {
        ids[job]: courses[job].steady_mhz(rest.begins_s, attempt.end_s)
        for job, attempt in rest.running.items()
        if campaign.min_pulse_s == math.inf or courses[job].is_timed
    }
    reserves = reserves_of(old, rest, courses)

    def search(
        campaign: Campaign, rng: np.random.Generator, stop: Stop, report: ProgressCallback, *, is_trial: bool = False
    ) -> Schedule:
        held = _at_fixed_clocks(campaign, fixed_mhz)
        solve = partial(stay_near, earlier, latest_s, min_gain, threads or default_threads(), is_trial)
        if is_trial:
            pulses = solve(with_reserves(held, reserves), rng, stop, report).pulses
        else:
            pulses = keeping_reserves(solve, reserves, held, rng, stop, report).pulses
        return Schedule.from_frame(pulses.assign(clock_mhz=pulses["job"].map(fixed_mhz).fillna(pulses["clock_mhz"])))

    trial = search(
        campaign, np.random.default_rng(seed), budget.stage(_TRIAL_SHARE), progress or (lambda _: None), is_trial=True
    )
    if trial.pulses["job"].nunique() < len(campaign.jobs):
        horizon_s = derive_horizon_s(campaign.jobs, campaign.apps, campaign.cluster, campaign.slot_s)
        if campaign.horizon_s < horizon_s <= MAX_SLOTS * campaign.slot_s:
            message = (
                f"the jobs were not found to fit the horizon, so it is {horizon_s - campaign.horizon_s:,.0f} s later"
            )
            warnings.warn(message, PulseplanWarning, stacklevel=3)
            campaign = replace(campaign, horizon_s=horizon_s)
    left_s = None if time_limit is None else max(budget.remaining_s, 1e-3)
    result = plan(
        campaign, search, time_limit=left_s, iterations=iterations, seed=seed, threads=threads, progress=progress
    )
    explanation = result.explanation
    if stuck := set(latest_s).difference(result.schedule.pulses["job"]):
        explanation = f"job {min(stuck)} is running, and cannot go on within the limits at any clock; cancel it"
    return replace(result, solver="replan", explanation=explanation)


def _earlier(rest: Remainder, courses: list[Course]) -> Schedule:
    """Return the old plan on the remainder's slots. An overdue job starts at once, and one that failed is left out."""
    rows, campaign, retried = [], rest.campaign, set(rest.retried)
    for job_id, job in zip(campaign.jobs.ids, rest.kept, strict=True):
        if job >= len(courses) or (job in retried and courses[job].start_s < rest.begins_s):
            continue
        course, attempt = courses[job], rest.running.get(job)
        start_s = rest.begins_s if attempt else max(course.start_s, rest.begins_s)
        work_s = float(campaign.jobs.runtime_on(course.node_type)[campaign.jobs.index_of[job_id]])
        hosts = hostlist.fold(attempt.nodes if attempt else course.nodes)
        if attempt and course.is_timed:
            course = replace(course, pulses=[(start_s, attempt.end_s, course.steady_mhz(start_s, attempt.end_s))])
        for *edges_s, clock_mhz in course.between(start_s, course.done_at_s(start_s, work_s)):
            first, end = (math.ceil((edge_s - rest.begins_s - 1e-6) / campaign.slot_s) for edge_s in edges_s)
            if first < end:
                rows.append((job_id, hosts, first * campaign.slot_s, end * campaign.slot_s, clock_mhz))
    return Schedule.from_frame(pd.DataFrame(rows, columns=list(PULSE_COLUMNS)))


def _at_fixed_clocks(campaign: Campaign, fixed_mhz: dict[str, float]) -> Campaign:
    """Give each of these jobs an app that is the same at every clock, so that the search cannot change its speed.

    Without an agent a running job keeps its clock, and so does a segment whose end is fixed.
    """
    apps, app_of = dict(campaign.apps), list(campaign.jobs.app)
    clocks_mhz = {node_type.name: node_type.clocks_mhz for node_type in campaign.cluster.node_types}
    for job_id, clock_mhz in fixed_mhz.items():
        job = campaign.jobs.index_of[job_id]
        curves, app_of[job] = apps[app_of[job]], f"{app_of[job]}\0{clock_mhz}"
        levels = {name: [np.abs(clocks_mhz[name] - clock_mhz).argmin()] * len(clocks_mhz[name]) for name in curves}
        apps[app_of[job]] = {
            name: AppCurve(each.speed[levels[name]], each.gpu_w[levels[name]]) for name, each in curves.items()
        }
    return replace(campaign, apps=apps, jobs=replace(campaign.jobs, app=tuple(app_of)))

"""Planning the rest of a campaign, with the old plan as the starting point."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.horizon import derive_horizon_s
from pulseplan.models.jobs import DEFAULT_VARIANT
from pulseplan.models.levers.extras import Running
from pulseplan.models.limits import MAX_SLOTS
from pulseplan.models.replay.batch_jobs import segments_among
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.pipeline.running import run_pipeline
from pulseplan.pipeline.task import Task
from pulseplan.planning import ctrl_c_stops
from pulseplan.result import Result
from pulseplan.solvers.levers.replanning import Replanner
from pulseplan.solvers.levers.reserving import find_reserves, with_reserves
from pulseplan.solvers.registry import SolverSpec
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop, no_progress
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.tracking.course import Course
from pulseplan.tracking.remainder import Remainder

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
    stop, rng, threads = Stop(time_limit, iterations), np.random.default_rng(seed), threads or default_threads()
    campaign, running, allowed_s = rest.campaign, _running(rest, courses), _allowed_s(old, rest, courses)
    replanner = Replanner(_earlier(rest, courses), min_gain)
    with ctrl_c_stops(stop):
        first_run.compile_now("backfill", "bound", "anneal", progress=progress or no_progress)
        pinned = _with_running(campaign, running)
        reserved = with_reserves(pinned, find_reserves(pinned, allowed_s).reserves)
        if not replanner.places_all(reserved, threads, np.random.default_rng(seed), stop.stage(_TRIAL_SHARE)):
            campaign = _with_longer_horizon(campaign)
        task = Task(
            campaign=_with_running(campaign, running),
            solver=SolverSpec("replan", replanner.solve, follows_rates=True),
            threads=threads,
            rng=rng,
            stop=stop,
            progress=progress or no_progress,
            start_from=replanner.earlier,
            allowed_s=allowed_s,
        )
        result = run_pipeline(task, seed, given=campaign)
    stuck = {campaign.jobs.ids[job] for job in running}.difference(result.schedule.pulses["job"])
    if stuck and not result.schedule.pulses.empty:
        reason = f"job {min(stuck)} is running, and cannot go on within the limits at any clock; cancel it"
        return replace(result, explanation=reason)
    return result


def _running(rest: Remainder, courses: list[Course]) -> dict[int, Running]:
    """Return what the replan must keep of each running job, by its index in the remainder."""
    campaign, running = rest.campaign, {}
    for number, job in enumerate(rest.kept):
        if job not in rest.running:
            continue
        attempt, course = rest.running[job], courses[job]
        nodes = tuple(campaign.cluster.nodes.index_of[name] for name in attempt.nodes)
        latest_finish_s = max(attempt.end_s, attempt.start_s + course.finish_s - course.start_s) - rest.begins_s
        # Without an agent a running job keeps its clock, and so does a segment whose end is fixed.
        is_held = campaign.min_pulse_s == math.inf or course.is_timed
        held_point = (course.steady_mhz(rest.begins_s, attempt.end_s), DEFAULT_VARIANT) if is_held else None
        running[number] = Running(nodes, latest_finish_s, held_point)
    return running


def _with_running(campaign: Campaign, running: dict[int, Running]) -> Campaign:
    extras = {job: campaign.jobs.extras_of(job)._replace(running=own) for job, own in running.items()}
    return replace(campaign, jobs=campaign.jobs.with_extras(extras))


def _allowed_s(old: Campaign, rest: Remainder, courses: list[Course]) -> dict[int, float]:
    """Return the length that each job's reserve allowed in the old campaign, by its index in the remainder.

    That length is still allowed, so that no job moves only for its reserve.
    """
    allowed_s = {job: reserve.baseline_s for job, reserve in find_reserves(old).reserves.items()}
    allowed_s |= {job: courses[job].finish_s - courses[job].start_s for job in segments_among(old.jobs)}
    return {number: allowed_s[job] for number, job in enumerate(rest.kept) if job in allowed_s}


def _with_longer_horizon(campaign: Campaign) -> Campaign:
    """Return the campaign with the horizon that it would get if it gave none, and warn, if that is later."""
    horizon_s = derive_horizon_s(campaign.jobs, campaign.apps, campaign.cluster, campaign.slot_s)
    if not campaign.horizon_s < horizon_s <= MAX_SLOTS * campaign.slot_s:
        return campaign
    message = f"the jobs were not found to fit the horizon, so it is {horizon_s - campaign.horizon_s:,.0f} s later"
    warnings.warn(message, PulseplanWarning, stacklevel=4)
    return replace(campaign, horizon_s=horizon_s)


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

"""What is left of a campaign, as a campaign that begins at the next slot."""

import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from pulseplan.data.campaigns.sites import SIGNALS
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import Site
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.jobs import Jobs
from pulseplan.models.occupancy import Downtime
from pulseplan.models.replay import Replay
from pulseplan.models.replay.result import heat_left_k
from pulseplan.tracking.course import Attempt, Course, nodes_used, replay_as_run
from pulseplan.tracking.outcomes import Outcome
from pulseplan.tracking.segments import with_widths

DONE = "done_s"  # the column for the work that a running job did before the campaign's start
_OVERRUN = 0.1  # of its run time: what a job that should have ended is taken to have left
_AFTER_TIMEOUT = 1.25  # a job that timed out is taken to need at least this multiple of the work that it did
_TELLING_PROGRESS = 0.05  # the least reported progress from which a job's run time is estimated


class NothingLeftError(InputError):
    """Every job has ended, is dropped or is about to end, so there is nothing to replan."""


@dataclass(frozen=True, eq=False)
class Remainder:
    """The rest of a campaign, and how its jobs and times relate to those of the old one."""

    campaign: Campaign
    begins_s: float  # in the old campaign's time, as are the attempts
    kept: list[int]  # each job's place in the old campaign
    running: dict[int, Attempt]  # by that place, with the end that its old timetable would give it
    retried: list[int]
    dropped: list[int]
    past: Replay  # of what ran before `begins_s`


def as_planned(course: Course, now_s: float) -> Outcome:
    """Return the outcome that a job has at `now_s` if all goes as planned."""
    if now_s <= course.start_s + 1e-6:
        return Outcome("waiting")
    return (
        Outcome("finished", course.start_s, course.finish_s)
        if course.finish_s <= now_s
        else Outcome("running", course.start_s)
    )


def remainder_of(
    campaign: Campaign,
    courses: list[Course],
    outcomes: dict[int, Outcome],
    drop: Collection[int],
    now_s: float,
    begins_s: float,
) -> Remainder:
    """Build the campaign that is left at `begins_s`, the first slot boundary from `now_s` on.

    A running job keeps only its remaining work, a failed one runs again from its start, and the nodes begin with the
    heat that the past has left in them. `courses` lacks the new jobs, which come last in the campaign. `drop` has the
    jobs that the user leaves out.
    """
    jobs = campaign.jobs
    earlier_s = earlier_work_s(jobs)
    attempts = {
        job: attempt
        for job, outcome in outcomes.items()
        if (attempt := attempt_of(campaign, job, courses[job], outcome, earlier_s[job], now_s))
    }
    states = [outcomes[job].state if job in outcomes else "waiting" for job in range(len(jobs))]
    dropped = _dropped(jobs, states, drop)
    running = {
        job: attempt
        for job, attempt in attempts.items()
        if states[job] == "running" and attempt.end_s > begins_s + 1e-6
    }
    kept = [
        job
        for job in range(len(jobs))
        if job in running or not (states[job] in ("finished", "running") or job in dropped)
    ]
    if not kept:
        raise NothingLeftError(
            "every job has ended, is dropped, or will end within this slot, so nothing is left to plan"
        )

    scale, done_s = np.ones(len(jobs)), np.zeros(len(jobs))
    for job in (job for job in kept if job < len(courses)):
        course, work_s = courses[job], courses[job].runtime_s + earlier_s[job]
        if job in attempts:
            done_s[job] = earlier_s[job] + course.work_s(
                max(attempts[job].start_s, 0), min(attempts[job].end_s, begins_s)
            )
        if job in running and course.is_timed:  # its end is fixed, so the replan holds one clock until then
            work_s = (running[job].end_s - begins_s) * course.speed_at[course.steady_mhz(begins_s, running[job].end_s)]
        elif job in running:
            work_s = course.work_s(begins_s, running[job].end_s)
        else:
            if states[job] == "timed_out":
                work_s = max(work_s, _AFTER_TIMEOUT * done_s[job])
            done_s[job] = 0
        scale[job] = work_s / course.runtime_s
    rest = _later_jobs(jobs, scale, done_s, running, begins_s).select(kept)

    busy_until_s = {
        node: attempt.end_s
        for attempt in sorted(running.values(), key=lambda attempt: attempt.end_s)
        for node in attempt.nodes
    }
    sites = tuple(_later_site(site, begins_s, busy_until_s, campaign.slot_s) for site in campaign.cluster.sites)
    slots = max(
        math.ceil((end_s - begins_s) / campaign.slot_s - 1e-9)
        for end_s in (campaign.horizon_s, begins_s + 1e-3, *busy_until_s.values())
    )
    start = campaign.start + timedelta(seconds=begins_s)
    later = replace(
        campaign,
        start=start,
        horizon_s=slots * campaign.slot_s,
        jobs=rest,
        cluster=replace(campaign.cluster, sites=sites),
    )
    past = replay_as_run(campaign, courses, attempts, begins_s)
    nodes = replace(later.cluster.nodes, initial_heat_k=heat_left_k(past, later).clip(0).round(9))
    later = replace(later, cluster=replace(later.cluster, nodes=nodes))
    retried = [job for job in kept if states[job] in ("failed", "timed_out", "cancelled")]
    return Remainder(later, begins_s, kept, running, retried, sorted(dropped), past)


def earlier_work_s(jobs: Jobs) -> Floats:
    """Return the work that each job did before the campaign's start. Only a replan's running jobs have any."""
    cells = jobs.other_columns.get(DONE, pd.Series(0.0, range(len(jobs))))
    return np.asarray(pd.to_numeric(cells, errors="coerce").astype(float).fillna(0))


def attempt_of(
    campaign: Campaign, job: int, course: Course, outcome: Outcome, earlier_s: float, now_s: float
) -> Attempt | None:
    """Return when and where a job ran, or None if it has not started. A running job's end is an estimate.

    Times that were not reported are taken from the plan. `earlier_s` is the work that the job did before the campaign's
    start.
    """
    job_id = campaign.jobs.ids[job]
    if outcome.state == "waiting" or (outcome.state not in ("running", "finished") and math.isnan(outcome.start_s)):
        return None
    if np.fmax(outcome.start_s, outcome.end_s) > now_s + 1:
        raise InputError(f"the record of job {job_id!r} is later than the time now; check --now and --timezone")
    nodes = nodes_used(campaign, job, course, outcome.nodes)
    start_s = min(course.start_s, now_s) if math.isnan(outcome.start_s) else outcome.start_s
    if outcome.state != "running":
        return Attempt(nodes, start_s, min(course.finish_s, now_s) if math.isnan(outcome.end_s) else outcome.end_s)
    if course.is_timed:
        return Attempt(nodes, start_s, max(max(start_s, 0) + course.finish_s - course.start_s, now_s))
    done_s, whole_s = course.work_s(max(start_s, 0), max(now_s, 0)) + earlier_s, course.runtime_s + earlier_s
    if outcome.progress >= _TELLING_PROGRESS and done_s > 0:
        whole_s = done_s / outcome.progress
    left_s = whole_s - done_s if math.isnan(outcome.progress) else whole_s * (1 - outcome.progress)
    if left_s <= 0 and math.isnan(outcome.progress):
        left_s = _OVERRUN * whole_s
        message = f"job {job_id!r} should have ended, and is taken to need {_OVERRUN:.0%} more; report its progress"
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return Attempt(nodes, start_s, course.done_at_s(max(now_s, 0), left_s))


def _dropped(jobs: Jobs, states: list[Any], drop: Collection[int]) -> set[int]:
    """Find the jobs to leave out: those in `drop`, the cancelled ones, and all that need them.

    A job that the batch system cancelled because its parent failed is kept.
    """
    dropped, failed_or_blocked = set[int](), set[int]()
    for job in jobs.parents_first.tolist():
        if states[job] in ("finished", "running"):
            if job in drop and states[job] == "running":
                raise InputError(f"job {jobs.ids[job]!r} is running, so it cannot be dropped; cancel it first")
        elif job in drop or not dropped.isdisjoint(jobs.after[job]):
            dropped.add(job)
        elif states[job] in ("failed", "timed_out") or not failed_or_blocked.isdisjoint(jobs.after[job]):
            failed_or_blocked.add(job)
        elif states[job] == "cancelled":
            dropped.add(job)
    return dropped


def _later_jobs(jobs: Jobs, scale: np.ndarray, done_s: np.ndarray, running: Collection[int], begins_s: float) -> Jobs:
    """Return the jobs with times counted from `begins_s`, and with run times scaled to the work that is left."""
    release_s, others = (jobs.release_s - begins_s).clip(0), jobs.other_columns.drop(columns=DONE, errors="ignore")
    release_s[list(running)] = 0
    later = replace(
        jobs,
        runtime_s=jobs.runtime_s * scale,
        runtime_by_type_s={name: own_s * scale for name, own_s in jobs.runtime_by_type_s.items()},
        release_s=release_s,
        deadline_s=(jobs.deadline_s - begins_s).clip(0),
        after=tuple(() if job in running else parents for job, parents in enumerate(jobs.after)),
        other_columns=others.assign(**{DONE: done_s}) if running else others,
    )
    return (
        with_widths(later, {job: own for job, own in jobs.extras.items() if job not in running})
        if jobs.extras
        else later
    )


def _later_site(site: Site, begins_s: float, busy_until_s: dict[str, float], slot_s: float) -> Site:
    """Return the site with times counted from `begins_s`.

    A node is not down until the job that runs on it has ended, as when it is drained.
    """
    signals: dict[str, Any] = {
        name: signal.counted_from(begins_s) for name in SIGNALS if (signal := getattr(site, name))
    }
    downtime = []
    for window in site.downtime:
        by_start: dict[float, list[str]] = {}
        for node in window.nodes:
            free_s = math.ceil((busy_until_s.get(node, begins_s) - begins_s) / slot_s - 1e-9) * slot_s
            by_start.setdefault(max(window.start_s - begins_s, free_s), []).append(node)
        end_s = window.end_s - begins_s
        downtime += [Downtime(tuple(nodes), start_s, end_s) for start_s, nodes in by_start.items() if start_s < end_s]
    background = tuple(
        each._replace(start_s=max(each.start_s - begins_s, 0), end_s=each.end_s - begins_s)
        for each in site.background
        if each.end_s > begins_s
    )
    marks_s = {name: max(time_s - begins_s, 0) for name, time_s in site.forecast_from_s.items()}
    return replace(site, downtime=tuple(downtime), background=background, forecast_from_s=marks_s, **signals)

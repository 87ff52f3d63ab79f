"""Joining a first plan and its replans into one *history*, which an audit compares with the records.

A replan may hand a job to the batch system again: to retry it, or in place of a waiting batch job that it withdraws.
Each time is a *submission*, with its own batch id, status file and clock log. The history is a plan in which every
submission is a job of its own. A job here is what a plan exports as one batch job, so segments and parts count as jobs.
All times count from the first plan's start.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import pandas as pd

from pulseplan.models.earlier_work import earlier_work_s
from pulseplan.models.jobs import Jobs
from pulseplan.models.replay.batch_jobs import parts_among, segments_among
from pulseplan.onsite.records import Entry
from pulseplan.tracking.plan_in_force import PlanInForce
from pulseplan.tracking.segments import TrackedSegment, shifted
from pulseplan.tracking.site_history import Period, joined_sites
from pulseplan.tracking.updates import with_sites


class PlannedJob(NamedTuple):
    """A job as the first plan that had it planned it, and what later plans did with it."""

    id: str
    whole_id: str  # of the user's job, of which it may be a segment or a part
    app: str
    segment: TrackedSegment
    deadline_s: float
    is_added: bool  # whether the first plan lacks the user's job
    is_withdrawn: bool  # whether a replan left it out and took its last submission off the record
    submissions: list[int]  # its indices among the jobs of the history's plan, oldest first


@dataclass(frozen=True, eq=False)
class History:
    """A campaign across its replans."""

    plan: PlanInForce  # with a job for each submission, and the signals, fans and supply air in force at each time
    jobs: list[PlannedJob]  # the first plan's, and then those that replans brought

    @classmethod
    def of(cls, plans: Sequence[PlanInForce]) -> "History":
        """Join plans that replaced one another in this order."""
        first = plans[0]
        begins_s = [(plan.campaign.start - first.campaign.start).total_seconds() for plan in plans]
        periods = [
            Period(plan, begin_s, end_s)
            for plan, begin_s, end_s in zip(plans, begins_s, [*begins_s[1:], math.inf], strict=True)
        ]
        submissions = _submissions(periods)
        numbers_of: dict[str, list[int]] = {}  # each job's submissions
        for number, submission in enumerate(submissions):
            numbers_of.setdefault(submission.job_id, []).append(number)
        origins: dict[str, _Listing] = {}  # each job in the first plan that has it
        for period in periods:
            for job, job_id in enumerate(period.plan.campaign.jobs.ids):
                origins.setdefault(job_id, _Listing(period, job))

        # A status table names a job by its id, which stands for its last submission. Earlier ones need other ids.
        ids = [
            each.job_id if number == numbers_of[each.job_id][-1] else f"{each.job_id} (submission {number + 1})"
            for number, each in enumerate(submissions)
        ]
        entries = {own_id: each.entry for own_id, each in zip(ids, submissions, strict=True) if each.entry}
        campaign = replace(first.campaign, jobs=replace(_jobs_of(periods, submissions), ids=tuple(ids)))
        segments = [_joined_segment(each, origins[each.job_id]) for each in submissions]
        jobs = _planned_jobs(plans, origins, numbers_of)
        plan = replace(
            first,
            campaign=with_sites(campaign, joined_sites(periods)),
            segments=_with_estimates_of_cut_jobs(segments, jobs, origins),
            fans=_joined_rows(periods, "fans"),
            supply=_joined_rows(periods, "supply"),
            submitted=first.submitted and replace(first.submitted, entries=entries),
        )
        return cls(plan, jobs)


class _Listing(NamedTuple):
    """A job in one plan."""

    period: Period
    job: int  # its index in that plan

    @property
    def jobs(self) -> Jobs:
        return self.period.plan.campaign.jobs

    @property
    def segment(self) -> TrackedSegment:
        """Its segment, with times from the first plan's start."""
        own, by_s = self.period.plan.segments[self.job], self.period.begin_s
        planned = own.planned._replace(pulses=shifted(own.planned.pulses, by_s), finish_s=own.finish_s + by_s)
        return replace(own, planned=planned)

    def estimate_s(self, segment: TrackedSegment) -> float:
        """Return the job's whole run time at speed 1, if it has the node type and the width of this segment."""
        runtime_s = self.jobs.runtime_on(segment.node_type.name).item(self.job)
        runtime_s += earlier_work_s(self.jobs).item(self.job)  # if it was already running when its plan began
        return runtime_s / self.jobs.extras_of(self.job).speed_up(len(segment.nodes))


class _Submission(NamedTuple):
    job_id: str
    entry: Entry | None  # None if the job has not been handed to the batch system
    listings: list[_Listing]  # in the plan that submitted it, and in each later one that kept it


def whole_ids(jobs: Jobs) -> list[str]:
    """Return, for each job, the id of the user's job of which it is a segment, a part or the whole."""
    pieces = {job: whole_id for job, (whole_id, _, _) in segments_among(jobs).items()}
    pieces |= {job: whole_id for job, (whole_id, _) in parts_among(jobs).items()}
    return [pieces.get(job, job_id) for job, job_id in enumerate(jobs.ids)]


def _submissions(periods: Sequence[Period]) -> list[_Submission]:
    """List the submissions by plan. A job that its last plan has not submitted gets one without an entry."""
    last_period_of = {job_id: period for period in periods for job_id in period.plan.campaign.jobs.ids}
    found: dict[tuple[str, str | None], _Submission] = {}  # by job and batch name, which differs in each export
    for period in periods:
        entries = period.plan.submitted.entries if period.plan.submitted else {}
        for job, job_id in enumerate(period.plan.campaign.jobs.ids):
            entry = entries.get(job_id)
            if entry or period is last_period_of[job_id]:
                submission = found.setdefault((job_id, entry.name if entry else None), _Submission(job_id, entry, []))
                submission.listings.append(_Listing(period, job))
    return list(found.values())


def _jobs_of(periods: Sequence[Period], submissions: Sequence[_Submission]) -> Jobs:
    """Return a job for each submission, as the plan that submitted it has it."""
    firsts = [submission.listings[0] for submission in submissions]
    by_plan = [
        period.plan.campaign.jobs.select([listing.job for listing in firsts if listing.period is period])
        for period in periods
    ]
    return reduce(Jobs.followed_by, by_plan)


def _joined_segment(submission: _Submission, origin: _Listing) -> TrackedSegment:
    """Return a submission's segment, with the pulses of each plan from the time at which that plan begins.

    Its `runtime_s` is the user's estimate in the plan of its `origin`, since a replan raises that after a timeout.
    """
    submitted, *kept = submission.listings
    segment = submitted.segment
    for listing in kept:
        begin_s = listing.period.begin_s
        pulses = [*segment.pulses_between(0, begin_s), *listing.segment.pulses_between(begin_s, math.inf)]
        segment = segment.with_pulses(pulses)
    return segment if submitted.period is origin.period else replace(segment, runtime_s=origin.estimate_s(segment))


def _with_estimates_of_cut_jobs(
    segments: list[TrackedSegment], jobs: Sequence[PlannedJob], origins: dict[str, _Listing]
) -> list[TrackedSegment]:
    """Return the submissions' segments, with the run times of a job that a replan cut adding up to the user's estimate.

    The replan may have raised that estimate after a timeout. Each segment but the first also has the work of a restart.
    """
    pieces_of: dict[str, list[int]] = {}  # by the id of a job that was cut: the last submission of each segment
    for job in jobs:
        if job.id != job.whole_id and job.whole_id in origins:
            pieces_of.setdefault(job.whole_id, []).append(job.submissions[-1])
    segments = list(segments)
    for whole_id, numbers in pieces_of.items():
        whole = origins[whole_id]
        restarts_s = dict.fromkeys(numbers, whole.jobs.extras_of(whole.job).restart_s) | {numbers[0]: 0.0}
        works_s = {number: segments[number].runtime_s - restarts_s[number] for number in numbers}
        raised_by = sum(work_s / whole.estimate_s(segments[number]) for number, work_s in works_s.items())
        for number, work_s in works_s.items():
            segments[number] = replace(segments[number], runtime_s=work_s / raised_by + restarts_s[number])
    return segments


def _joined_rows(periods: Sequence[Period], name: str) -> pd.DataFrame:
    """Return the plans' tables of "fans" or of "supply" as one, with each plan's rows cut to its period."""
    tables = []
    for period in periods:
        table: pd.DataFrame = getattr(period.plan, name)
        ends_s = (table["end_s"] + period.begin_s).clip(upper=period.end_s)
        table = table.assign(start_s=table["start_s"] + period.begin_s, end_s=ends_s)
        tables.append(table[table["start_s"] < table["end_s"]])
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def _planned_jobs(
    plans: Sequence[PlanInForce], origins: dict[str, _Listing], numbers_of: dict[str, list[int]]
) -> list[PlannedJob]:
    """List the campaign's jobs. One that a replan cut gives way to its segments, and the first gets its submissions."""
    wholes_of = {plan: whole_ids(plan.campaign.jobs) for plan in plans}
    first_wholes, last = set(wholes_of[plans[0]]), plans[-1]
    still_known = {*last.campaign.jobs.ids, *(last.submitted.entries if last.submitted else ())}
    jobs: dict[str, PlannedJob] = {}
    uncut: dict[str, PlannedJob] = {}  # the jobs that have given way
    for job_id, origin in origins.items():
        whole_id, submissions = wholes_of[origin.period.plan][origin.job], numbers_of[job_id]
        deadline_s = origin.jobs.deadline_s.item(origin.job) + origin.period.begin_s
        if whole_id in jobs:
            uncut[whole_id] = jobs.pop(whole_id)
            submissions = [*uncut[whole_id].submissions, *submissions]
        if whole_id in uncut and deadline_s < math.inf:  # a replan moves a deadline that has passed to its own start
            deadline_s = uncut[whole_id].deadline_s
        jobs[job_id] = PlannedJob(
            id=job_id,
            whole_id=whole_id,
            app=origin.jobs.app[origin.job],
            segment=origin.segment,
            deadline_s=deadline_s,
            is_added=whole_id not in first_wholes,
            is_withdrawn=job_id not in still_known,
            submissions=submissions,
        )
    return list(jobs.values())

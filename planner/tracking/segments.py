"""A plan's segments as jobs of their own, as the batch system has them. Those that wait keep their choice of widths."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from pulseplan.data.tables.cells import fold
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.jobs import TIME_LIMIT, Jobs
from pulseplan.models.levers.extras import Extras
from pulseplan.models.levers.usage import Lever, refuse_levers
from pulseplan.models.replay import replay
from pulseplan.models.replay.batch_jobs import SEGMENT_OF, BatchJob, batch_jobs_of
from pulseplan.models.schedule import Schedule
from pulseplan.models.walltime import allowance

TRACKED: tuple[Lever, ...] = (Lever.WIDTHS, Lever.CHECKPOINTS, Lever.WALL_TIME)
_REPLACED = ("widths", "serial_fraction", "restart_s", "restart_command")


def as_batch_jobs(campaign: Campaign, schedule: Schedule, who: str) -> tuple[Campaign, Schedule]:
    """Return the campaign and the schedule with each segment as a job of its own.

    Levers that cannot be tracked are refused, and `who` names the caller in that message.
    """
    refuse_levers(campaign.levers, who, "use a campaign without that", TRACKED)
    if not campaign.jobs.extras:
        return campaign, schedule
    if (planned := replay(campaign, schedule)).jobs["finish_s"].isna().any():
        raise InputError("the schedule does not finish every job; give the campaign as it was planned")
    batch_jobs = sorted(batch_jobs_of(campaign, planned), key=lambda batch_job: batch_job.number)
    rows = [(pulse.row, batch_job.id) for batch_job in batch_jobs for pulse in batch_job.segment.pulses]
    pulses = schedule.pulses.iloc[[row for row, _ in rows]].assign(job=[job_id for _, job_id in rows])
    renamed = Schedule.from_frame(pulses.drop(columns="segment", errors="ignore"))
    return replace(campaign, jobs=_jobs(campaign, batch_jobs)), replace(renamed, files=schedule.files)


def with_widths(jobs: Jobs, extras: dict[int, Extras]) -> Jobs:
    """Return the jobs with these choices of width, which are also put in their table so that they are written."""
    others = jobs.other_columns.drop(columns=[name for name in jobs.other_columns.columns if fold(name) in _REPLACED])
    cells = {job: " ".join(f"{width}={gain:.12f}" for width, gain in own.widths) for job, own in extras.items()}
    widths = {"widths": [cells.get(job, "") for job in range(len(jobs))]} if extras else {}
    return replace(jobs, extras=extras, other_columns=others.assign(**widths))


def _jobs(campaign: Campaign, batch_jobs: list[BatchJob]) -> Jobs:
    whole, owners = campaign.jobs, [batch_job.job for batch_job in batch_jobs]
    work_s = np.array([batch_job.segment.work_s(campaign) for batch_job in batch_jobs])
    scale = work_s / [
        whole.runtime_on(batch_job.segment.node_type(campaign).name)[batch_job.job] for batch_job in batch_jobs
    ]
    copies = whole.select(owners)
    jobs = replace(
        copies,
        ids=tuple(batch_job.id for batch_job in batch_jobs),
        nodes=np.array([len(batch_job.nodes) for batch_job in batch_jobs]),
        runtime_s=copies.runtime_s * scale,
        runtime_by_type_s={name: own_s * scale for name, own_s in copies.runtime_by_type_s.items()},
        deadline_s=np.where([batch_job.segment.is_last for batch_job in batch_jobs], copies.deadline_s, np.inf),
        after=tuple(tuple(batch_job.needs) for batch_job in batch_jobs),
        other_columns=_columns(copies.other_columns, batch_jobs),
    )
    if TIME_LIMIT in jobs.other_columns:
        jobs.other_columns[TIME_LIMIT] = [_time_limit_s(campaign, batch_job) for batch_job in batch_jobs]
    extras = {
        batch_job.number: _widths(whole, batch_job, own_s) for batch_job, own_s in zip(batch_jobs, work_s, strict=True)
    }
    return with_widths(jobs, {number: own for number, own in extras.items() if own.widths})


def _time_limit_s(campaign: Campaign, batch_job: BatchJob) -> float:
    """Scale the user's time limit to this batch job's work and width. A last segment covers the whole job's overrun."""
    if batch_job.is_timed or (allowed := allowance(campaign, batch_job.job)) is None:
        return math.nan
    if not batch_job.segment.number and len(batch_job.nodes) == campaign.jobs.nodes[batch_job.job]:
        return campaign.jobs.time_limit_s.item(batch_job.job)
    return batch_job.segment.work_s(campaign) + (allowed - 1) * batch_job.segment.whole_work_s(campaign)


def _widths(whole: Jobs, batch_job: BatchJob, work_s: float) -> Extras:
    """Return a segment's other widths, with speed-ups relative to the planned one. No width shortens a restart."""
    own, width = whole.extras_of(batch_job.job), len(batch_job.nodes)
    restart_s = min(own.restart_s, work_s) if batch_job.segment.number else 0.0
    gains = {whole.nodes.item(batch_job.job): 1.0} | dict(own.widths)
    times_s = {other: restart_s + (work_s - restart_s) * gains[width] / gain for other, gain in gains.items()}
    return Extras(tuple((other, round(work_s / times_s[other], 12)) for other in sorted(gains) if other != width))


def _columns(given: pd.DataFrame, batch_jobs: list[BatchJob]) -> pd.DataFrame:
    """Return the batch jobs' other columns. A segment is marked as one, and a later one runs the restart command."""
    columns, counts = given.astype(object), np.bincount([batch_job.job for batch_job in batch_jobs])
    restart = next((name for name in columns.columns if fold(name) == "restart_command"), None)
    for batch_job in (batch_job for batch_job in batch_jobs if counts[batch_job.job] > 1):
        columns.loc[batch_job.number, SEGMENT_OF] = (
            f"{batch_job.segments_before + 1} of {counts[batch_job.job]}: {batch_job.whole_id}"
        )
        if batch_job.segments_before and restart:
            columns.loc[batch_job.number, ["command", "script"]] = [columns[restart][batch_job.number], ""]
    return columns.fillna("")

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
from pulseplan.models.replay.runs import SEGMENT_OF, Run, runs_of
from pulseplan.models.schedule import Schedule
from pulseplan.models.walltime import allowance

TRACKED: tuple[Lever, ...] = ("widths", "checkpoints", "a wall time limit")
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
    runs = sorted(runs_of(campaign, planned), key=lambda run: run.number)
    rows = [(pulse.row, run.id) for run in runs for pulse in run.leg.beats]
    pulses = schedule.pulses.iloc[[row for row, _ in rows]].assign(job=[job_id for _, job_id in rows])
    renamed = Schedule.from_frame(pulses.drop(columns="segment", errors="ignore"))
    return replace(campaign, jobs=_jobs(campaign, runs)), replace(renamed, files=schedule.files)


def with_widths(jobs: Jobs, extras: dict[int, Extras]) -> Jobs:
    """Return the jobs with these choices of width, which are also put in their table so that they are written."""
    others = jobs.other_columns.drop(columns=[name for name in jobs.other_columns.columns if fold(name) in _REPLACED])
    cells = {job: " ".join(f"{width}={gain:.12f}" for width, gain in own.widths) for job, own in extras.items()}
    widths = {"widths": [cells.get(job, "") for job in range(len(jobs))]} if extras else {}
    return replace(jobs, extras=extras, other_columns=others.assign(**widths))


def _jobs(campaign: Campaign, runs: list[Run]) -> Jobs:
    whole, owners = campaign.jobs, [run.job for run in runs]
    work_s = np.array([run.work_s(campaign) for run in runs])
    scale = work_s / [whole.runtime_on(run.node_type(campaign).name)[run.job] for run in runs]
    copies = whole.select(owners)
    jobs = replace(
        copies,
        ids=tuple(run.id for run in runs),
        nodes=np.array([len(run.nodes) for run in runs]),
        runtime_s=copies.runtime_s * scale,
        runtime_by_type_s={name: own_s * scale for name, own_s in copies.runtime_by_type_s.items()},
        deadline_s=np.where([run.leg.is_last for run in runs], copies.deadline_s, np.inf),
        after=tuple(tuple(run.needs) for run in runs),
        other_columns=_columns(copies.other_columns, runs),
    )
    if TIME_LIMIT in jobs.other_columns:
        jobs.other_columns[TIME_LIMIT] = [_time_limit_s(campaign, run) for run in runs]
    extras = {run.number: _widths(whole, run, own_s) for run, own_s in zip(runs, work_s, strict=True)}
    return with_widths(jobs, {number: own for number, own in extras.items() if own.widths})


def _time_limit_s(campaign: Campaign, run: Run) -> float:
    """Scale the user's time limit to this batch job's work and width. A last segment covers the whole job's overrun."""
    if run.is_timed or (allowed := allowance(campaign, run.job)) is None:
        return math.nan
    if not run.leg.segment and len(run.nodes) == campaign.jobs.nodes[run.job]:
        return campaign.jobs.time_limit_s.item(run.job)
    return run.work_s(campaign) + (allowed - 1) * run.whole_work_s(campaign)


def _widths(whole: Jobs, run: Run, work_s: float) -> Extras:
    """Return a segment's other widths, with speed-ups relative to the planned one. No width shortens a restart."""
    own, width = whole.extras_of(run.job), len(run.nodes)
    restart_s = min(own.restart_s, work_s) if run.leg.segment else 0.0
    gains = {whole.nodes.item(run.job): 1.0} | dict(own.widths)
    times_s = {other: restart_s + (work_s - restart_s) * gains[width] / gain for other, gain in gains.items()}
    return Extras(tuple((other, round(work_s / times_s[other], 12)) for other in sorted(gains) if other != width))


def _columns(given: pd.DataFrame, runs: list[Run]) -> pd.DataFrame:
    """Return the batch jobs' other columns. A segment is marked as one, and a later one runs the restart command."""
    columns, counts = given.astype(object), np.bincount([run.job for run in runs])
    restart = next((name for name in columns.columns if fold(name) == "restart_command"), None)
    for run in (run for run in runs if counts[run.job] > 1):
        columns.loc[run.number, SEGMENT_OF] = f"{run.segment + 1} of {counts[run.job]}: {run.whole_id}"
        if run.segment and restart:
            columns.loc[run.number, ["command", "script"]] = [columns[restart][run.number], ""]
    return columns.fillna("")

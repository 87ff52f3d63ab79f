"""Rewriting a plan so that each of its batch jobs is a job of its own, which is how audit and replan track it.

A user's job becomes several batch jobs, or *pieces*, in two ways. One that checkpoints runs as *segments*, one after
another. A divisible one runs as *parts*, each on a share of its data at one site. A *timed* segment is told to
checkpoint after its planned length. A job's `extras` are the attributes that levers read.

A batch job's `number` is its index among the batch jobs, and its `job` is the index of the campaign's job that it is
from. A segment's `number` counts its job's segments in a row from 0, and its `share` is 1 unless it is a part.
"""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pulseplan.data.campaigns.levers.columns import LEAST_DATA_GB, restart_commands
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.jobs import TIME_LIMIT, Jobs
from pulseplan.models.levers.extras import Extras
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import replay
from pulseplan.models.replay.batch_jobs import PART_OF, SEGMENT_OF, BatchJob, batch_jobs_of, segments_among
from pulseplan.models.replay.segments import Segment
from pulseplan.models.schedule import TABLE_COLUMNS, Schedule
from pulseplan.models.walltime import allowance


def as_batch_jobs(campaign: Campaign, schedule: Schedule) -> tuple[Campaign, Schedule]:
    """Return the same plan as a campaign and a schedule in which every job is one segment at its own width.

    The jobs have the ids that the export gives them. Only their `extras` say which levers they have: their lever
    columns are out of date.
    """
    if not campaign.jobs.extras and not segments_among(campaign.jobs):
        return campaign, schedule
    planned = replay(campaign, schedule)
    if planned.jobs["finish_s"].isna().any():
        raise InputError("the schedule does not finish every job; give the campaign as it was planned")
    batch_jobs = sorted(batch_jobs_of(campaign, planned), key=lambda batch_job: batch_job.number)
    id_of_row = {pulse.row: batch_job.id for batch_job in batch_jobs for pulse in batch_job.segment.pulses}
    pulses = schedule.pulses.iloc[list(id_of_row)].assign(job=list(id_of_row.values()))
    transfers = _renamed_transfers(campaign, schedule, batch_jobs)
    tables = {**schedule.tables, "transfers": transfers}
    renamed = Schedule.from_frame(pulses.drop(columns="segment", errors="ignore"), **tables)
    return replace(campaign, jobs=_split_jobs(campaign, batch_jobs, transfers)), replace(renamed, files=schedule.files)


def with_all_data_sent(extras: Extras, site: int) -> Extras:
    """Return a job's attributes once all its data has been sent to `site`."""
    # `data_gb` is the job's data by the site where it lies, and `sent_gb` how much of each has reached `sent_to`.
    sent_gb = tuple(0.0 if source == site else size_gb for source, size_gb in enumerate(extras.data_gb))
    return extras._replace(sent_to=site, sent_gb=sent_gb) if any(sent_gb) else extras


def _renamed_transfers(campaign: Campaign, schedule: Schedule, batch_jobs: list[BatchJob]) -> pd.DataFrame:
    """Return the schedule's transfers, each under the id of the first batch job that uses its data."""
    receivers: dict[tuple[str, str], str] = {}
    for batch_job in batch_jobs:
        site = campaign.cluster.sites[batch_job.segment.site]
        receivers.setdefault((campaign.jobs.ids[batch_job.job], site.name), batch_job.id)
    table = schedule.tables.get("transfers", pd.DataFrame(columns=list(TABLE_COLUMNS["transfers"])))
    ids = [receivers.get(key, "") for key in zip(table["job"], table["to_site"], strict=True)]
    table = table.assign(job=ids)
    return table[table["job"] != ""]


def _split_jobs(campaign: Campaign, batch_jobs: list[BatchJob], transfers: pd.DataFrame) -> Jobs:
    """Build a job for each batch job. Only those that complete the user's job have its deadline."""
    whole = campaign.jobs
    piece_counts = Counter(batch_job.job for batch_job in batch_jobs)
    scale = np.ones(len(batch_jobs))  # each one's work, as a multiple of its whole job's run time
    extras = {}
    for number, batch_job in enumerate(batch_jobs):
        segment = batch_job.segment
        scale[number] = _work_s(campaign, segment) / whole.runtime_on(segment.node_type(campaign).name)[segment.job]
        extras[number] = _extras_of(campaign, batch_job, transfers, is_whole=piece_counts[batch_job.job] == 1)
    copies = whole.select([batch_job.job for batch_job in batch_jobs])
    jobs = replace(
        copies.with_extras(extras),
        ids=tuple(batch_job.id for batch_job in batch_jobs),
        nodes=np.array([len(batch_job.nodes) for batch_job in batch_jobs]),
        runtime_s=copies.runtime_s * scale,
        runtime_by_type_s={name: own_s * scale for name, own_s in copies.runtime_by_type_s.items()},
        deadline_s=np.where([batch_job.segment.is_last for batch_job in batch_jobs], copies.deadline_s, np.inf),
        # `needs` are the numbers of the batch jobs that must finish first. Those in `may_fail` need not succeed.
        after=tuple(tuple(batch_job.needs) for batch_job in batch_jobs),
        after_any={batch_job.number: batch_job.may_fail for batch_job in batch_jobs if batch_job.may_fail},
        other_columns=_other_columns(copies, batch_jobs, piece_counts),
    )
    if TIME_LIMIT in jobs.other_columns:
        jobs.other_columns[TIME_LIMIT] = [_time_limit_s(campaign, batch_job) for batch_job in batch_jobs]
    return jobs


def _work_s(campaign: Campaign, segment: Segment) -> float:
    """Return a segment's work with its restart, but without its changes of variant, which replay adds again."""
    if segment.number == 0 and segment.is_last:
        return segment.whole_work_s(campaign)
    switches = sum(before.variant != after.variant for before, after in pairwise(segment.pulses))
    return max(segment.work_s(campaign) - switches * segment.curve(campaign).switch_s, TOLERANCE)


def _time_limit_s(campaign: Campaign, batch_job: BatchJob) -> float:
    """Return the user's time limit scaled to this batch job's work and width, or NaN if none applies."""
    segment = batch_job.segment
    if batch_job.is_timed:
        return math.nan
    limit_ratio = allowance(campaign, batch_job.job)  # the limit as a multiple of the job's run time
    if limit_ratio is None:
        return math.nan
    if segment.number == 0 and len(batch_job.nodes) == campaign.jobs.nodes[batch_job.job]:
        return segment.share * campaign.jobs.time_limit_s.item(batch_job.job)
    # The earlier segments stop on time, so the last must have room for the whole job's overrun.
    return segment.work_s(campaign) + (limit_ratio - 1) * segment.whole_work_s(campaign)


def _extras_of(campaign: Campaign, batch_job: BatchJob, transfers: pd.DataFrame, *, is_whole: bool) -> Extras:
    """Return a batch job's attributes. A piece of the user's job is not cut again, and keeps its site."""
    segment, given = batch_job.segment, campaign.jobs.extras_of(batch_job.job)
    extras = given._replace(widths=_other_widths(campaign, segment), is_divisible=False)
    if given.is_divisible:
        incoming = transfers[transfers["job"] == batch_job.id]
        extras = extras._replace(data_gb=_data_of_part(campaign, segment, incoming))
    if segment.number > 0:
        extras = with_all_data_sent(extras._replace(fixed_start_s=None), segment.site)
    # A *resumed* batch job starts from a checkpoint. It and a timed one are pieces even if they are whole jobs here,
    # as in a replan's campaign, whose jobs are already pieces.
    if not is_whole or batch_job.is_timed or batch_job.is_resumed:
        only_site = segment.site if len(campaign.cluster.sites) > 1 else None
        extras = extras._replace(restart_s=math.inf, site=only_site)  # an endless restart rules out a further cut
    return extras


def _other_widths(campaign: Campaign, segment: Segment) -> tuple[tuple[int, float], ...]:
    """Return a segment's other widths, with speed-ups relative to the planned one. No width shortens a restart."""
    extras, width = campaign.jobs.extras_of(segment.job), len(segment.nodes)
    if not extras.widths:
        return ()
    work_s = _work_s(campaign, segment)
    restart_s = min(extras.restart_s, work_s) if segment.number else 0.0
    # `extras.widths` pairs each other node count with its speed-up over the job's own number of nodes.
    speedups = {campaign.jobs.nodes.item(segment.job): 1.0} | dict(extras.widths)
    times_s = {
        other: restart_s + (work_s - restart_s) * speedups[width] / speedup for other, speedup in speedups.items()
    }
    return tuple((other, round(work_s / times_s[other], 12)) for other in sorted(speedups) if other != width)


def _data_of_part(campaign: Campaign, part: Segment, incoming: pd.DataFrame) -> tuple[float, ...]:
    """Return the gigabytes that a part of a divisible job works on, by the site where they lay at the start."""
    by_source = incoming.groupby("from_site")["size_gb"].sum()
    sizes_gb = [float(by_source.get(site.name, 0.0)) for site in campaign.cluster.sites]
    # What was not sent to the part lay at its own site.
    sizes_gb[part.site] = part.share * sum(campaign.jobs.extras_of(part.job).data_gb) - sum(sizes_gb)
    sizes_gb = [size_gb if size_gb >= LEAST_DATA_GB else 0.0 for size_gb in sizes_gb]  # as a jobs table has them
    return tuple(sizes_gb) if any(sizes_gb) else ()


def _other_columns(copies: Jobs, batch_jobs: list[BatchJob], piece_counts: Counter[int]) -> pd.DataFrame:
    """Return the batch jobs' other columns. Pieces are marked as such, and later segments run the restart command."""
    columns, commands = copies.other_columns.astype(object), restart_commands(copies)
    for batch_job in batch_jobs:
        segment, count = batch_job.segment, piece_counts[batch_job.job]
        if count == 1:
            continue
        if segment.share < 1:
            columns.loc[batch_job.number, PART_OF] = (
                f"{np.format_float_positional(segment.share)} of {batch_job.whole_id}"
            )
            continue
        columns.loc[batch_job.number, SEGMENT_OF] = f"{segment.number + 1} of {count}: {batch_job.whole_id}"
        if segment.number > 0:  # a script stays, for the options that it gives the batch system
            columns.loc[batch_job.number, "command"] = commands[batch_job.number]
    return columns.fillna("")

"""What the batch system, the jobs and the room say now."""

import math
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.data.files import reading, write_atomically
from pulseplan.data.tables import read_table, table_from_text
from pulseplan.data.tables.cells import fold
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning, suggest
from pulseplan.models.replay.runs import segments_among
from pulseplan.onsite.clocks import filled
from pulseplan.onsite.feedback.sensors import read_progress
from pulseplan.onsite.queues import Pbs, Slurm
from pulseplan.onsite.records import Record
from pulseplan.onsite.system import run
from pulseplan.tracking.outcomes import TableSource

_ROOM_COLUMNS, _ROOM_C, _STALE_ROOM_S = ("site", "supply_c"), (1.0, 60.0), 1800.0
_NO_READING = ("nan", "NaN", "n/a", "N/A", "NA", "null", "NULL", "-")  # as a dead sensor is written
_TERMINATED = "143"  # the exit status after scancel


def job_sources(campaign: Campaign, record: Record, queue: Slurm | Pbs, scratch: Path) -> list[TableSource]:
    """For `read_outcomes`. The queue is read first, so a job that has left it has its last word on file."""
    entries = {job: entry for job, entry in record.jobs.items() if job in campaign.jobs.index_of}
    queued, segments, gone, running = queue.jobs(), segments_among(campaign.jobs), [], []
    for job, entry in entries.items():
        status = entry.status()
        if entry.batch_id not in queued or queued[entry.batch_id].name != entry.name:
            state = {None: "cancelled", _TERMINATED: "cancelled", "": "failed"}.get(status)
            gone += [(job, state)] if state else []
        elif status == "" and campaign.jobs.index_of[job] not in segments:  # a segment reports its whole job's share
            share = read_progress(entry.timetable_path.with_suffix(".progress"))
            running += [] if math.isnan(share) else [(job, share)]
    sources: list[TableSource] = [pd.DataFrame(gone, columns=["job", "state"])] * bool(gone)
    sources += [pd.DataFrame(running, columns=["job", "progress"])] * bool(running)
    if isinstance(queue, Slurm):
        header, *rows = queue.history([entry.batch_id for entry in entries.values()]).splitlines()
        ids = {entry.batch_id for entry in entries.values()}
        if rows := [row for row in rows if row.partition("|")[0] in ids and "|COMPLETING|" not in row]:
            write_atomically(scratch, "\n".join([header, *rows, ""]))
            sources.append(scratch)
    return sources


def supplies_c(campaign: Campaign, file: str | Path | None, command: str | None) -> dict[int, float]:
    """By site, the mean of its sensors. Stale or absurd readings are left out, with a warning."""
    if command is not None:
        table = table_from_text(run(filled(command)), "the room command", expected=_ROOM_COLUMNS, labels=("site",))
    elif file is None:
        return {}
    else:
        with reading(file):
            age_s = time.time() - Path(file).stat().st_mtime
        if age_s > _STALE_ROOM_S:
            warnings.warn(f"{file}: it is {age_s / 60:,.0f} minutes old, so it is ignored", PulseplanWarning, 2)
            return {}
        table = read_table(file, expected=_ROOM_COLUMNS, labels=("site",))
    names = [site.name for site in campaign.cluster.sites]
    table.require(*_ROOM_COLUMNS[len(names) == 1 :])
    if "time" in table:
        raise InputError(f"{table.source}: it has times, but every row is read as one sensor now; give only the latest")
    spelling = {fold(name): name for name in names}
    given = table.text("site") if "site" in table else names * len(table)
    sites = [name if name in names else spelling.get(fold(name), name) for name in given]
    for row in (row for row, name in enumerate(sites) if name not in names):
        raise table.error(row, "site", "is not a site", suggest(sites[row], names))
    values_c = table.numbers("supply_c", blank=np.nan, missing=_NO_READING, allow_inf=True)
    readings = pd.Series(values_c, list(map(names.index, sites)), float)
    if not (is_sound := readings.between(*_ROOM_C)).all():
        warnings.warn(
            f"{table.source}: {(~is_sound).sum()} blank or absurd reading(s) are ignored", PulseplanWarning, 2
        )
    means_c = readings[is_sound].groupby(level=0).mean()
    return dict(zip(means_c.index.tolist(), means_c.tolist(), strict=True))

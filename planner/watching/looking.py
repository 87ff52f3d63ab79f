"""Reading the present state of the batch system, the jobs and the machine room's supply air."""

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
from pulseplan.models.replay.batch_jobs import segments_among
from pulseplan.onsite.clocks import filled
from pulseplan.onsite.feedback.sensors import read_progress
from pulseplan.onsite.queues import Pbs, Slurm
from pulseplan.onsite.records import Record
from pulseplan.onsite.system import run
from pulseplan.tracking.outcomes import TableSource

_ROOM_COLUMNS = ("site", "supply_c")
_ROOM_C = (1.0, 60.0)  # the range of plausible supply temperatures
_STALE_ROOM_S = 1800.0  # the age beyond which a file of readings is ignored
_NO_READING = ("nan", "NaN", "n/a", "N/A", "NA", "null", "NULL", "-")  # as a dead sensor is written
_TERMINATED = "143"  # the exit status after scancel


def job_sources(campaign: Campaign, record: Record, queue: Slurm | Pbs, scratch: Path) -> list[TableSource]:
    """Collect status tables for `read_outcomes` from the queue, the jobs' files and Slurm's accounting.

    The accounting is written to the file `scratch`. The queue is read first, so that a job which has left it has
    already written its final status.
    """
    entries = {job: entry for job, entry in record.jobs.items() if job in campaign.jobs.index_of}
    queued = queue.jobs()
    segments = segments_among(campaign.jobs)
    gone, running = [], []
    for job, entry in entries.items():
        status = entry.status()
        if entry.batch_id not in queued or queued[entry.batch_id].name != entry.name:
            state = {None: "cancelled", _TERMINATED: "cancelled", "": "failed"}.get(status)
            if state:
                gone.append((job, state))
        elif status == "" and campaign.jobs.index_of[job] not in segments:  # a segment reports its whole job's share
            share = read_progress(entry.timetable_path.with_suffix(".progress"))
            if not math.isnan(share):
                running.append((job, share))
    sources: list[TableSource] = []
    if gone:
        sources.append(pd.DataFrame(gone, columns=["job", "state"]))
    if running:
        sources.append(pd.DataFrame(running, columns=["job", "progress"]))
    if isinstance(queue, Slurm):
        header, *rows = queue.history([entry.batch_id for entry in entries.values()]).splitlines()
        ids = {entry.batch_id for entry in entries.values()}
        if rows := [row for row in rows if row.partition("|")[0] in ids and "|COMPLETING|" not in row]:
            write_atomically(scratch, "\n".join([header, *rows, ""]))
            sources.append(scratch)
    return sources


def supplies_c(campaign: Campaign, file: str | Path | None, command: str | None) -> dict[int, float]:
    """Read the supply air's sensors from a file or a command, and return their mean by site.

    Stale or absurd readings are left out, with a warning.
    """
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
    required = ("supply_c",) if len(names) == 1 else _ROOM_COLUMNS
    table.require(*required)
    if "time" in table:
        raise InputError(f"{table.source}: it has times, but every row is read as one sensor now; give only the latest")
    spelling = {fold(name): name for name in names}
    given = table.text("site") if "site" in table else names * len(table)
    sites = [name if name in names else spelling.get(fold(name), name) for name in given]
    for row, name in enumerate(sites):
        if name not in names:
            raise table.error(row, "site", "is not a site", suggest(name, names))
    values_c = table.numbers("supply_c", blank=np.nan, missing=_NO_READING, allow_inf=True)
    readings = pd.Series(values_c, list(map(names.index, sites)), float)
    if not (is_sound := readings.between(*_ROOM_C)).all():
        warnings.warn(
            f"{table.source}: {(~is_sound).sum()} blank or absurd reading(s) are ignored", PulseplanWarning, 2
        )
    means_c = readings[is_sound].groupby(level=0).mean()
    return dict(zip(means_c.index.tolist(), means_c.tolist(), strict=True))

"""`pulseplan.export`."""

import math
from numbers import Real
from pathlib import Path

from pulseplan.batch.entries import Terms
from pulseplan.batch.flat import write_tables
from pulseplan.batch.folder import write_folder
from pulseplan.batch.plant import settings_of
from pulseplan.batch.sites import write_sites
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.replay import replay
from pulseplan.models.replay.runs import MARGIN, MARGIN_S, runs_of
from pulseplan.models.schedule import Schedule

TARGETS = ("slurm", "pbs", "csv", "parquet")


def export(
    campaign: Campaign,
    schedule: Schedule,
    to: str,
    out: str | Path,
    *,
    margin: float = MARGIN,
    margin_s: float = MARGIN_S,
    command: str | None = None,
) -> list[Path]:
    """Write a valid schedule as a folder for `slurm` or `pbs`, or as tables in `csv` or `parquet`.

    A job's wall time is its slowed duration, plus the share `margin` of that, plus `margin_s`. `command` is for jobs
    that have neither a command nor a script. Returns the submit script, or the tables. Linked sites have a
    script each, followed by the timetable of transfers.
    """
    if to not in TARGETS:
        raise InputError(f"there is no export to {to!r}; {suggest(str(to), TARGETS)}")
    if not isinstance(campaign, Campaign):
        raise InputError(f"campaign is {type(campaign).__name__}, not Campaign; make one with pulseplan.load")
    terms = checked_terms(margin, margin_s, command)
    if not (replayed := replay(campaign, schedule)).valid:
        raise InputError(f"the schedule is not valid, so it is not exported: {replayed.violations[0].message}")
    runs = runs_of(campaign, replayed)
    if to in ("csv", "parquet"):
        return write_tables(campaign, replayed, runs, to, Path(out), terms)
    if campaign.cluster.links:
        return write_sites(campaign, replayed, runs, to, Path(out), terms)
    write_folder(
        campaign, runs, to, Path(out), terms, settings_of(campaign, replayed, range(len(campaign.cluster.sites)))
    )
    return [Path(out, "submit.sh")]


def checked_terms(margin: float, margin_s: float, command: str | None) -> Terms:
    for name, value in (("margin", margin), ("margin in seconds", margin_s)):
        if not isinstance(value, Real) or not 0 <= value < math.inf:
            raise InputError(f"the wall time's {name} is {value!r}; give 0 or more")
    return Terms(margin, margin_s, command)

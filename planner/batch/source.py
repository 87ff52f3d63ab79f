"""An export's own copy of the campaign and schedule, and the check that a schedule is the exported one."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.data.schedules import table_path
from pulseplan.data.tables import write_table
from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule

SOURCE, _SCHEDULE = "source", "schedule.csv"
_DECIMALS = 3  # a schedule may have been through a spreadsheet


def write_source(campaign: Campaign, schedule: Schedule, export: Path) -> None:
    """Copy the campaign and the schedule into the export's folder `source`."""
    write_campaign(campaign, export / SOURCE)
    write_table(schedule.to_frame(), export / SOURCE / _SCHEDULE)
    for name, table in schedule.tables.items():
        write_table(table, table_path(export / SOURCE / _SCHEDULE, name))


def advice_for(export: Path) -> str:
    """Return the advice for a user who gave a campaign or schedule that is not the export's."""
    if (export / SOURCE / _SCHEDULE).is_file():
        return f"give its own copies, {export / SOURCE} and {export / SOURCE / _SCHEDULE}"
    return "give the campaign and schedule from which it was exported"


def check_schedule(schedule: Schedule, jobs: Iterable[Mapping[str, Any]], export: Path) -> None:
    """Refuse a schedule with other nodes, times or clocks than `jobs`, the entries of the export's plan."""
    rows = schedule.pulses[list(PULSE_COLUMNS)].sort_values("start_s")
    hosts, pulses = defaultdict[str, set[str]](set), defaultdict[str, list[list[float]]](list)
    for job_id, host_list, *pulse in rows.itertuples(index=False, name=None):
        hosts[job_id].add(host_list)
        pulses[job_id].append(pulse)
    for job in jobs:
        end_s = job["pulses"][-1][1]
        submitted, given = _clocks(job["pulses"], end_s), _clocks(pulses[job["job"]], end_s)
        if not given or given[0][0] != submitted[0][0]:
            difference = f"to start at {submitted[0][0]:,.0f} s"
        elif any(set(hostlist.expand(each)) != set(job["nodes"]) for each in hosts[job["job"]]):
            difference = f"to run on {hostlist.fold(job['nodes'])}"
        elif given != submitted:
            difference = "with other clocks, or for another time"
        else:
            continue
        name = schedule.files[0] if schedule.files else "the schedule"
        raise InputError(
            f"{name}: this is not the schedule that was submitted from {export}, where job {job['job']!r} was "
            f"planned {difference}; {advice_for(export)}"
        )


def _clocks(pulses: Iterable[Sequence[float]], until_s: float) -> list[list[float]]:
    """Return the pulses from time 0 to `until_s`, with neighbours at one clock joined.

    A replan's entries begin with what a running job does before time 0, and a schedule may list slots after a finish.
    """
    joined: list[list[float]] = []
    for pulse in pulses:
        cut = (max(pulse[0], 0), min(pulse[1], until_s), pulse[2])
        start_s, end_s, clock_mhz = (round(each, _DECIMALS) for each in cut)
        if start_s >= end_s:
            continue
        if joined and joined[-1][1] == start_s and math.isclose(joined[-1][2], clock_mhz):
            joined[-1][1] = end_s
        else:
            joined.append([start_s, end_s, clock_mhz])
    return joined

"""Reads a job's controller configuration from its timetable, as plain objects that need no numpy.

A *timetable* is the job's own file in an export. It stores each table of the configuration by column, and names the
file of the series that all jobs share. The table `falls` has the drops of the site's *budgets*, which are the watts
that its power cap and inlet limits leave for jobs.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pulseplan.models.control import layout

from ..system import read_json

_ROUNDING_K = 0.5  # GPUs report whole degrees
# The fields that hold a point in time, by table.
_TIMES = {
    "tuning": ("series_from_s",),
    "jobs": ("begin_s", "finish_s", "launch_s", "free_s", "due_s", "deadline_s"),
    "pulses": ("end_s",),
    "falls": ("at_s",),
    "downtime": ("start_s", "end_s"),
}


def read_config(timetable: Path, controller: dict[str, Any], later_s: float) -> tuple[layout.ControlConfig, list[str]]:
    """Return one job's controller configuration, and the names of its site's shared limits.

    `controller` is that part of the timetable. `later_s` is added to all times. The job is number 0 in the
    configuration, and so is its site.
    """
    site = read_json(timetable.parent / controller["series"])["sites"][str(controller["site"])]
    tables = {name: _records(columns) for name, columns in {**site["tables"], **controller["tables"]}.items()}
    # `shift_s` is how much later than planned the whole plan was submitted to run.
    if controller["shift_s"] > 0:
        _add_real_limits(site, tables, controller["shift_s"])
    for name, fields in _TIMES.items():
        for record in tables[name]:
            for field in fields:
                setattr(record, field, getattr(record, field) + later_s)
    tuning, job = tables["tuning"][0], tables["jobs"][0]
    tuning.sensor_noise_k = max(tuning.sensor_noise_k, _ROUNDING_K)
    # `wait_s` is the part of the wall time in which the job may wait for power or cool air before it starts.
    job.walltime_s, job.wait_s = controller["walltime_s"], controller["wait_s"]  # submitting may have cut them
    # `tariff_before` is what one watt has cost by the start of each slot, and `budgets_w` is [limit][slot]. The weights
    # say how much one watt of the job counts against each limit.
    series = {name: [site[name]] for name in ("tariff_before", "supply_c", "budgets_w")}
    return layout.ControlConfig(**tables, **series, weights=[controller["weights"]]), site["limits"]


def _add_real_limits(site: dict[str, Any], tables: dict[str, list[layout.Record]], shift_s: float) -> None:
    """Make a delayed plan keep both its planned limits and the real ones. `site` and `tables` are changed in place.

    A delayed plan takes its signals along, but the real cap, supply air and downtime stay where they were.
    """
    slots = shift_s / tables["tuning"][0].slot_s

    def worst(series: list[float], choose: Callable[..., float]) -> list[float]:
        """Return for each slot the worst of its planned value and those of the real slots that it now overlaps."""

        def ahead(slot: int, by: int) -> float:
            return series[min(slot + by, len(series) - 1)]

        return [
            choose(own, ahead(slot, math.floor(slots)), ahead(slot, math.ceil(slots)))
            for slot, own in enumerate(series)
        ]

    site["supply_c"] = worst(site["supply_c"], max)
    site["budgets_w"] = [worst(series, min) for series in site["budgets_w"]]
    for name in ("falls", "downtime"):
        fields = _TIMES[name]
        # Times count from the delayed plan's start, so a real drop or downtime comes `shift_s` sooner.
        real = [
            SimpleNamespace(**{**vars(each), **{field: getattr(each, field) - shift_s for field in fields}})
            for each in tables[name]
        ]
        tables[name] = sorted([*tables[name], *real], key=operator.attrgetter(fields[0]))
    job = tables["jobs"][0]
    # A job holds its rows of each table as a range of indices, which must now cover the added rows too.
    job.first_fall, job.end_fall, job.end_downtime = 0, len(tables["falls"]), len(tables["downtime"])


def _records(columns: dict[str, list[Any]]) -> list[layout.Record]:
    return [SimpleNamespace(**dict(zip(columns, row))) for row in zip(*columns.values())]


def new_memory(config: layout.ControlConfig) -> layout.Memory:
    """Return the controller's blank state for the one job of `config`.

    `pasts` holds the job's latest pulses, for the learned controller. An *allocation* is its part of one node.
    """
    return layout.Memory(
        controls=[layout.CONTROL_STATE.blank()],
        pasts=[[layout.PAST.blank() for _ in range(layout.PAST_PULSES)]],
        estimates=[layout.THERMAL_ESTIMATE.blank() for _ in config.allocations],
        readings=[layout.READING.blank() for _ in config.allocations],
    )

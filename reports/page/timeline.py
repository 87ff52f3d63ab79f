"""The data for a page's script, which zooms the charts, tells a job's details and looks jobs up."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pulseplan.models.campaign import Campaign
from pulseplan.models.site_time import SiteTime
from pulseplan.reports.page.charts import LAYOUT, Chart
from pulseplan.reports.schedules.gantt import clock_colours

JSON_OPTIONS: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False}
_MOST_CHARACTERS = 7_000_000  # of the jobs' data, so that the page can still be sent by mail


def timeline_data(
    campaign: Campaign,
    bars: pd.DataFrame,
    charts: Sequence[Chart],
    job_details: pd.DataFrame,
    pulse_details: pd.DataFrame | None = None,
) -> dict[str, Any]:
    """Return the script's data. `bars` are the Gantt chart's, and `charts` are in the order of the page.

    `job_details` has a row for each of the campaign's jobs, and `pulse_details` is indexed by the bars' `row`. Their
    columns become properties of the script's jobs and pulses. One whose name ends in `_s` holds times.

    If not all jobs fit the page, it has no charts to zoom: a schedule with jobs missing would mislead.
    """
    site_time = SiteTime.of(campaign)
    ran = bars.drop_duplicates("row").sort_values("left", kind="stable").set_index("row")
    pulses = pd.DataFrame({"start_s": ran["left"], "end_s": ran["right"], "clock_mhz": ran["clock_mhz"]})
    if pulse_details is not None:
        pulses = pulses.join(pulse_details)
    jobs: list[list[Any]] = [
        [job, [], [], *details]
        for job, details in zip(campaign.jobs.ids, _rows(job_details, site_time.decimals), strict=True)
    ]
    _add_pulses(jobs, bars, ran, _rows(pulses, site_time.decimals))
    sizes = np.cumsum([len(text) for text in map(json.JSONEncoder(**JSON_OPTIONS).encode, jobs)])
    jobs = jobs[: np.searchsorted(sizes, _MOST_CHARACTERS)]
    times_s = np.concatenate([[0, campaign.horizon_s], bars["right"], job_details.filter(regex="_s$").stack()])
    return {
        "siteTime": site_time.for_script(float(np.nanmin(times_s)), float(np.nanmax(times_s))),
        "horizon": campaign.horizon_s,
        "shortestView": min(campaign.slot_s, campaign.horizon_s / 8),
        "nodes": len(campaign.cluster.nodes),
        "currency": campaign.currency,
        "clockColours": {_short(mhz): colour for mhz, colour in clock_colours(campaign, bars).items()},
        "layout": LAYOUT,
        "charts": [chart.panels for chart in charts] if len(jobs) == len(campaign.jobs) else [],
        "jobDetails": list(job_details.columns),
        "pulseDetails": list(pulses.columns[3:]),
        "jobs": jobs,
    }


def four_digits(number: float) -> float:
    """Round a number to the digits that a page shows of it."""
    return round(number, 0) if abs(number) >= 1000 else float(f"{number:.4g}")


def _add_pulses(jobs: list[list[Any]], bars: pd.DataFrame, ran: pd.DataFrame, pulses: list[list[Any]]) -> None:
    """Fill in the holds and the pulses of each job, which is `[id, holds, pulses, *details]`.

    Each hold is `[host list, lanes]`, with the top and the bottom of each bar in `lanes`. Each pulse is `[index of its
    hold, start_s, end_s, clock_mhz, *details]`. `ran` has one bar of each of the pulses.
    """
    lanes: dict[int, list[float | None]] = defaultdict(list)
    for hold, top, bottom in bars[["hold", "top", "bottom"]].drop_duplicates().round(3).itertuples(index=False):
        lanes[hold] += _short(top), _short(bottom)
    position: dict[int, int] = {}  # of each hold among its job's
    for job, hold, hosts, pulse in zip(ran["job"], ran["hold"], ran["nodes"], pulses, strict=True):
        _, own_holds, own_pulses, *_ = jobs[job]
        if hold not in position:
            position[hold] = len(own_holds)
            own_holds.append([hosts, lanes[hold]])
        own_pulses.append([position[hold], *pulse])


def _rows(table: pd.DataFrame, decimals: int) -> list[list[Any]]:
    """Return a table's rows for JSON, with times rounded to `decimals`."""
    rounded = table.round({name: decimals for name in table.columns if name.endswith("_s")})
    return [[_short(cell) if isinstance(cell, float) else cell for cell in row] for row in rounded.to_numpy(object)]


def _short(number: float) -> float | None:
    """Return a number in its shortest form for JSON: None if it is not finite, and an int if it is whole."""
    if not math.isfinite(number):
        return None
    return int(number) if float(number).is_integer() else number

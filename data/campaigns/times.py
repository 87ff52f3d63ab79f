"""Check the campaign's start and horizon, and read timestamps as seconds since the start."""

from datetime import UTC, datetime

import numpy as np

from pulseplan.data.campaigns.origin import Origin
from pulseplan.data.campaigns.schema import LARGEST, CampaignFile
from pulseplan.data.tables import Table
from pulseplan.data.tables.zones import zone_named
from pulseplan.models import limits
from pulseplan.models.arrays import Floats

_AGREEMENT_S = 1.0  # timestamps are often cut to whole seconds


def start_in_utc(settings: CampaignFile, origin: Origin) -> datetime:
    """Return the campaign's start in UTC. A start without an offset needs a `timezone` in which it is unambiguous."""
    with origin.at("timezone"):
        zone = None if settings.timezone is None else zone_named(settings.timezone)
    start = settings.start
    if start.tzinfo is not None:
        return start.astimezone(UTC)
    if zone is None:
        raise origin.error("start", f"{start} has no UTC offset", "end it with Z or +02:00, or set `timezone`")
    if start.replace(tzinfo=zone, fold=0).utcoffset() != start.replace(tzinfo=zone, fold=1).utcoffset():
        raise origin.error("start", f"the clocks skip or repeat {start} in {zone}", "give its UTC offset")
    return start.replace(tzinfo=zone).astimezone(UTC)


def seconds_since(start: datetime, table: Table, name: str, timezone: str | None, *, series: bool = False) -> Floats:
    """Read a column of timestamps as seconds since `start`. Unless the rows are a `series`, an empty cell gives NaN."""
    instants = table.timestamps(
        name, timezone, series=series, allow_blank=not series, zone_fix="set `timezone` in the campaign"
    )
    return np.array((instants - start).total_seconds(), dtype=np.float64)


def moments_s(
    table: Table, stamp: str, start: datetime, timezone: str | None, *, allow_inf: bool, earliest_s: float = -np.inf
) -> Floats:
    """Read a time for each row, in seconds since `start`, with NaN where a row has none.

    With `stamp` as "release", the time comes from the column `release_s` of seconds, or else from the column `release`
    of timestamps. A row that has both must agree. A timestamp before `earliest_s` counts as that time.
    """
    name = f"{stamp}_s"
    seconds = np.full(len(table), np.nan)
    if name in table:
        seconds = table.numbers(name, blank=np.nan, allow_inf=allow_inf)
        table.refuse(seconds < 0, name, "is negative", "count seconds from `start`, or leave the cell empty for none")
        table.refuse(np.isfinite(seconds) & (seconds > LARGEST), name, "is too large", "count seconds from `start`")
    if stamp not in table:
        return seconds
    stamped_s = np.maximum(seconds_since(start, table, stamp, timezone), earliest_s)
    table.refuse(np.abs(stamped_s - seconds) >= _AGREEMENT_S, stamp, f"disagrees with {name}", "keep one of the two")
    return np.where(np.isnan(seconds), stamped_s, seconds)


def check_given_horizon(horizon_s: float, slot_s: float, origin: Origin) -> None:
    """Refuse a horizon that is not a whole number of slots, or that has too many slots."""
    slots = round(horizon_s / slot_s)
    if slots > limits.MAX_SLOTS:
        cause = f"{slots:,} slots are past the limit of {limits.MAX_SLOTS:,}"
        raise origin.error("horizon_s", cause, "shorten the horizon or lengthen `slot_s`")
    if slots == 0 or abs(slots * slot_s - horizon_s) > limits.TOLERANCE:
        cause = f"{horizon_s:.15g} is not a whole number of slots of {slot_s:.15g} s"
        raise origin.error("horizon_s", cause, f"use {np.ceil(horizon_s / slot_s) * slot_s:.15g}, or leave it out")


def check_derived_horizon(horizon_s: float, slot_s: float, origin: Origin) -> None:
    """Refuse a horizon that was derived from the jobs if it has too many slots."""
    if not horizon_s / slot_s < limits.MAX_SLOTS + 0.5:
        raise origin.error(
            "horizon_s",
            f"it is absent, and the jobs' releases, deadlines and run times call for {horizon_s / slot_s:,.9g} slots, "
            f"past the limit of {limits.MAX_SLOTS:,}",
            "set it, or lengthen `slot_s`",
        )

"""Convert local clock readings to instants in UTC, across daylight-saving changes.

A *reading* is a time as a local clock shows it. When the clocks go back, an hour of readings comes twice.
"""

from datetime import tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from pulseplan.data.tables.cells import refuse
from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.errors import InputError, suggest


def zone_named(name: str) -> ZoneInfo:
    """The time zone with this IANA name, or an InputError that suggests one."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone; {suggest(name, sorted(available_timezones()))}") from None


def to_utc(
    readings: pd.DatetimeIndex, offset_s: Floats, zone: tzinfo | None, *, series: bool, zone_fix: str
) -> pd.DatetimeIndex:
    """Convert readings to UTC by each one's own `offset_s` or, where that is NaN, by `zone`.

    Raises CellError for a reading with neither (the message ends with `zone_fix`), and for one that the clocks skip. A
    reading that they repeat is an error too, unless the order of the rows in a `series` settles it.
    """
    instants = (readings - pd.to_timedelta(np.nan_to_num(offset_s), unit="s")).as_unit("us").tz_localize("UTC")
    local = np.isnan(offset_s) & readings.notna()
    if zone is None or not local.any():
        refuse(local, "has no UTC offset", f"add one, as in 2024-07-01T13:00:00+02:00, or {zone_fix}")
        return instants

    # Each reading taken as summer time and as winter time. The two differ only in a repeated hour.
    either = [
        readings.tz_localize(zone, ambiguous=np.full(len(readings), summer), nonexistent="NaT").tz_convert("UTC")
        for summer in (True, False)
    ]
    refuse(local & either[0].isna(), f"does not exist in {zone}: the clocks skip it", "correct the time or the zone")
    earlier = either[0].where(either[0] < either[1], either[1])
    later = either[0].where(either[0] > either[1], either[1])
    twice = local & (earlier != later)
    if twice.any():
        second_pass = _second_pass(readings.as_unit("us").to_numpy().view(np.int64), local, twice) if series else None
        if second_pass is None:
            refuse(twice, f"comes twice in {zone} as the clocks go back", "add its UTC offset, such as +02:00")
        else:
            earlier = earlier.where(~second_pass, later)
    return instants.where(~local, earlier.as_unit("us"))


def _second_pass(readings_us: Ints, local: Bools, twice: Bools) -> Bools | None:
    """Which readings come after the clocks went back, or None if the rows are in no order that tells.

    `local` says which rows have no offset, and `twice` which of those fall in a repeated hour. Going from the oldest
    row, a repeated reading is on its second pass if it is no later than one before it.
    """
    steps_us = np.diff(readings_us[local & ~twice])
    rows = np.flatnonzero(twice)
    # The unambiguous readings tell the order of the rows. If they only fall, the newest comes first.
    if (steps_us < 0).any():
        if (steps_us > 0).any():
            return None
        rows = rows[::-1]
    second_pass = np.zeros_like(twice)
    second_pass[rows[1:]] = readings_us[rows[1:]] <= np.maximum.accumulate(readings_us[rows])[:-1]
    return second_pass

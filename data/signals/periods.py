"""Convert a download's timestamps to the instant at which each row's period starts.

Each row of a download is for one *period*, such as an hour, and publishers label it by either its start or its end. A
*reading* is a time as it is written, before any zone is applied.

`Times` is a table whose column `header` has one timestamp in each row. `are_ends` says that these end their periods,
and `period` is the length of one, or None if the file does not state it.
"""

from datetime import tzinfo

import numpy as np
import pandas as pd

from pulseplan.data.signals.gaps import usual_steps_s, warn
from pulseplan.data.signals.time_columns import names_start
from pulseplan.data.signals.times import Times
from pulseplan.data.tables.cells import CellError
from pulseplan.data.tables.zones import to_utc
from pulseplan.models.arrays import Bools
from pulseplan.models.errors import InputError

_ZONE_FIX = "name the file's zone with --timezone, such as Europe/Berlin or UTC"
# An hour may end as the clocks change. Some publishers then give the new clock's time, and others the old one's,
# which is the clock of a moment earlier.
_CLOCK_LEADS = (pd.Timedelta(0), pd.Timedelta(seconds=1))
_HOURS_A_DAY = 24


def skipped_by_clocks(times: Times, zone: tzinfo | None) -> Bools:
    """Mark the rows whose local time falls in the hour that the clocks skip in spring."""
    readings = times.readings
    skipped = np.zeros(len(times.table), dtype=np.bool_)
    leads = _CLOCK_LEADS if times.are_ends else _CLOCK_LEADS[:1]
    for lead in leads:
        skipped |= (readings - lead).tz_localize(zone, ambiguous=np.ones_like(skipped), nonexistent="NaT").isna()
    return skipped


def read_starts(times: Times, zone: tzinfo | None) -> pd.DatetimeIndex:
    """Return when each row's period starts, in UTC. `zone` applies to times without an offset."""
    if not times.are_ends:
        return times.table.timestamps(times.header, zone, series=True, zone_fix=_ZONE_FIX)
    ends = _read_ends(times, zone)
    return ends - times.period if times.period is not None else ends - _lengths(times, ends)


def warn_of_assumed_ends(times: Times, header: str) -> None:
    """Warn if the times were read as the ends of periods, or look like ends but were read as starts.

    This is for when the user has not said which they are.
    """
    if times.are_ends:
        readings = times.readings.unique().sort_values()
        steps = {times.period} if times.period is not None else set(readings[1:] - readings[:-1])
        moved = f"{steps.pop() / pd.Timedelta(minutes=1):g} minutes earlier" if len(steps) == 1 else "to its start"
        warn(f"{times.table.source}: column {header!r} gives the end of each period, so every time is moved {moved}")
    elif not names_start(header):
        _warn_if_days_end_at_midnight(times)


def _warn_if_days_end_at_midnight(times: Times) -> None:
    """Whole days of even steps that begin one step after midnight are most likely given by their ends."""
    written, _ = times.table.clock_readings(times.header, series=True)
    readings = written.unique().sort_values()
    if len(readings) < _HOURS_A_DAY or readings[-1] != readings[-1].normalize():
        return
    first, step = readings[0], readings[1] - readings[0]
    if first - first.normalize() == step == readings[-1] - readings[-2]:
        warn(
            f"{times.table.source}: the times run from {first:%H:%M} to midnight, as the ends of periods do, but are "
            "read as starts; say which they are with --period-end or --period-start"
        )


def _read_ends(times: Times, zone: tzinfo | None) -> pd.DatetimeIndex:
    """Read the periods' ends in UTC, by the clock-change convention under which all exist and the fewest repeat."""
    readings, offset_s = times.table.clock_readings(times.header, series=True)
    choices = []
    errors = []
    for lead in _CLOCK_LEADS:
        try:
            choices.append(to_utc(readings - lead, offset_s, zone, series=True, zone_fix=_ZONE_FIX) + lead)
        except CellError as error:
            errors.append(error)
    if not choices:
        raise times.table.error(errors[0].row, times.header, errors[0].cause, errors[0].fix)
    return max(choices, key=lambda ends: ends.nunique())


def _lengths(times: Times, ends: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    """Return the length of each row's period, which reaches back to the previous end unless rows are missing there.

    The first period is taken to be as long as the second.
    """
    rising = ends.unique().sort_values()
    if len(rising) < 2:
        raise InputError(
            f"{times.table.source}: the one time in column {times.header!r} ends a period, and nothing tells when "
            "that began; download more rows, or write the period's start"
        )
    steps_s = (rising[1:] - rising[:-1]).total_seconds().to_numpy()
    # `usual_steps_s` is the series' regular step around each time, or NaN if it has none, which `fmin` ignores.
    lengths_s = np.fmin(steps_s, usual_steps_s(rising))
    lengths_s = np.concatenate([lengths_s[:1], lengths_s])
    return pd.to_timedelta(lengths_s[rising.get_indexer(ends)], unit="s").as_unit("us")

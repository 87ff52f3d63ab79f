"""Sort a series by time, drop its repeated and blank rows, and warn of its gaps."""

import warnings
from typing import TypeAlias

import numpy as np
import pandas as pd

from pulseplan.data.tables import Table
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning

Series: TypeAlias = "pd.Series[float]"  # indexed by rising instants in UTC

_HOUR_S = 3600
_MOST_BLANK_ROWS, _MOST_BLANK_TIME = 3, pd.Timedelta(hours=3)  # a rate is not held over a run that passes both


def warn(message: str) -> None:
    """Issue a `PulseplanWarning`."""
    warnings.warn(message, PulseplanWarning, stacklevel=3)


def stamp(instant: pd.Timestamp) -> str:
    """Format an instant in UTC for a message, as in 2024-07-01T13:00:00Z."""
    return f"{instant:%Y-%m-%dT%H:%M:%SZ}"


def end_of(times: "pd.Index[pd.Timestamp]") -> pd.Timestamp:
    """Return when a series ends.

    Its last row lasts the shorter of the last and the median step, and a single row in effect for ever.
    """
    if len(times) < 2:
        return pd.Timestamp("2201-01-01", tz="UTC")
    steps = pd.Series(pd.DatetimeIndex(times)).diff()
    return times[-1] + min(times[-1] - times[-2], pd.Timedelta(steps.median()))


def published_series(table: Table, header: str, starts: pd.DatetimeIndex, values: Floats) -> Series:
    """Return the values of column `header` as a series: oldest first, each time once, and without blank values.

    `starts` and `values` have an entry for each row of the table. Everything that is left out causes a warning, and two
    different values for one time are an error.
    """
    rows = pd.DataFrame({"time": starts, "value": values, "line": table.lines})
    copies = rows.duplicated(["time", "value"])
    if (clashes := (rows.duplicated("time") & ~copies).to_numpy()).any():
        raise _clash(table, header, starts, int(clashes.argmax()))
    if copies.any():
        first = table.place(int(copies.argmax()))
        warn(f"{table.source}: {_rows(copies.sum())} repeated an earlier one, first at {first}; each is kept once")
    series = rows[~copies].set_index("time")["value"].sort_index()
    _warn_of_absent_rows(table.source, pd.DatetimeIndex(series.index))
    _warn_of_blanks(f"{table.source}, column {header}", series)
    return series.dropna()


def refuse_long_blanks(table: Table, header: str, starts: pd.DatetimeIndex, values: Floats) -> None:
    """Raise an error for a long run of blank prices or carbon intensities between known ones.

    A campaign would take the value before the run for a known one, so that it could attract work and earn a saving.
    """
    rows = pd.DataFrame({"time": starts, "value": values}).sort_values(["time", "value"]).drop_duplicates("time")
    known = np.flatnonzero(rows["value"].notna())
    for run in np.flatnonzero(np.diff(known) - 1 > _MOST_BLANK_ROWS):
        blank = rows.index[known[run] + 1 : known[run + 1]]
        first, last, next_known = int(blank[0]), int(blank[-1]), int(rows.index[known[run + 1]])
        if starts[next_known] - starts[first] > _MOST_BLANK_TIME:
            raise InputError(
                f"{table.source}, {table.place(first)} to {table.place(last)}, column {header}: no value in "
                f"{_rows(len(blank))}, from {stamp(starts[first])} until {stamp(starts[next_known])}, which is too "
                "long for the value before to hold; fill them in, or keep only the rows before or after them"
            )


def _clash(table: Table, header: str, starts: pd.DatetimeIndex, row: int) -> InputError:
    """Build the error for two rows with the same time. It names the instant, since their cells may spell it
    differently.
    """
    earlier = int(np.argmax(starts == starts[row]))
    cause = (
        f"differs from {table.text(header, blank='')[earlier]!r:.60} on {table.place(earlier)}, "
        f"which is for the same time, {stamp(starts[row])}"
    )
    fix = (
        "remove one, or check --timezone. If the time of day has a column of its own, list both in --time-column; "
        "if the file holds several series, keep one with --where COLUMN=VALUE"
    )
    return table.error(row, header, cause, fix)


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _warn_of_blanks(column: str, series: Series) -> None:
    known = series.dropna().index
    blank = series.index[series.isna()]
    if before := int((blank < known[0]).sum()):
        warn(f"{column}: no value in {_rows(before)} at the start; the series begins at {stamp(known[0])}")
    if len(inside := blank[(blank > known[0]) & (blank < known[-1])]):
        warn(f"{column}: no value in {_rows(len(inside))}, first at {stamp(inside[0])}; the value before holds there")
    if after := int((blank > known[-1]).sum()):
        warn(f"{column}: no value in {_rows(after)} at the end; the last one is for {stamp(known[-1])}")


def usual_steps_s(times: pd.DatetimeIndex) -> Floats:
    """Return the series' local resolution at each step between ascending times, or NaN if no steps are regular.

    That is the length of the nearest regular steps on either side, whichever are longer.
    """
    steps_s = pd.Series((times[1:] - times[:-1]).total_seconds())
    like_neighbour = (steps_s == steps_s.shift(1)) | (steps_s == steps_s.shift(-1))
    even_s = steps_s.where(like_neighbour | ((steps_s == steps_s.shift(2)) & (steps_s <= _HOUR_S)))
    usual_s = np.fmax(even_s.ffill().to_numpy(), even_s.bfill().to_numpy())
    longest_s = np.fmax(even_s.min(), _HOUR_S)  # two equal holes in a row are not a resolution
    return np.asarray(np.minimum(usual_s, longest_s))


def _warn_of_absent_rows(source: str, times: pd.DatetimeIndex) -> None:
    """Warn of steps that are much longer than the local resolution. A change from hours to quarter hours is no gap."""
    steps_s = pd.Series((times[1:] - times[:-1]).total_seconds())
    holes = steps_s[steps_s > 1.5 * usual_steps_s(times)]
    if len(holes):
        row = int(holes.index[int(holes.argmax())])
        places = "places" if len(holes) > 1 else "place"
        warn(
            f"{source}: rows are missing in {len(holes):,} {places}, the longest between "
            f"{stamp(times[row])} and {stamp(times[row + 1])}; the value before holds there"
        )

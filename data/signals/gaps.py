"""Clean a downloaded series: sort it by time, drop its repeated and blank rows, and find its gaps.

A *series* is a step function of time, in which NaN means that there is no figure until the next row. Over a short gap
the value before holds. A long one is a *hole*, which counts as having no figures.
"""

import warnings
from typing import TypeAlias

import numpy as np
import pandas as pd

from pulseplan.data.tables import Table
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning

Series: TypeAlias = "pd.Series[float]"  # indexed by rising instants in UTC. NaN: no figure until the next row

_HOUR_S = 3600
_MOST_BLANK_ROWS, _MOST_BLANK_TIME = 3, pd.Timedelta(hours=3)  # see `blank_out_holes`
_LEAST_REGULAR_SHARE = 0.75  # of the steps; a series with fewer regular ones is a tariff in steps
_LONG_STEP = 1.5  # times the usual step, beyond which rows are missing
_DAY = pd.Timedelta(days=1)
_NEVER = pd.Timestamp("2201-01-01", tz="UTC")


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
        return _NEVER
    steps = pd.Series(pd.DatetimeIndex(times)).diff()
    return times[-1] + min(times[-1] - times[-2], pd.Timedelta(steps.median()))


def figures_end(series: Series) -> pd.Timestamp:
    """Return when the last figure of a series ends."""
    known = np.flatnonzero(series.notna())
    after = int(known[-1]) + 1 if len(known) else 0
    return pd.Timestamp(series.index[after]) if after < len(series) else end_of(series.index)


def with_explicit_end(series: Series) -> Series:
    """Return the series with NaN where it ends, so that its end no longer depends on the spacing of its rows."""
    end = figures_end(series)
    return series if end == _NEVER else series.reindex(series.index.union(pd.DatetimeIndex([end])))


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


def blank_out_holes(source: str, series: Series, starts: pd.DatetimeIndex) -> Series:
    """Return a published price or carbon intensity with NaN at the start of each long hole, and warn of those.

    `starts` are the times of all rows, the blank ones too. A gap is a run of blank rows, of rows that are absent
    from the file, or of both. It is a hole if it lasts longer than `_MOST_BLANK_TIME`, and also has an absent row or
    more than `_MOST_BLANK_ROWS` blank ones.
    """
    times = starts.unique().sort_values()
    absent = _starts_of_absent_rows(times)
    missing = times.difference(pd.DatetimeIndex(series.index)).union(absent)
    missing = missing[(missing > series.index[0]) & (missing < series.index[-1])]
    rows = pd.DataFrame({"time": missing, "is_absent": missing.isin(absent)})
    # The missing rows of one gap share the known row that follows them.
    # So `runs` has a row for each gap, indexed by the time at which the gap ends.
    runs = rows.groupby(series.index[series.index.searchsorted(missing)]).agg(
        start=("time", "first"), rows=("time", "size"), is_absent=("is_absent", "any")
    )
    lengths = runs.index.to_series() - runs["start"]
    is_hole = (lengths > _MOST_BLANK_TIME) & (runs["is_absent"] | (runs["rows"] > _MOST_BLANK_ROWS))
    if not is_hole.any():
        return series
    holes = pd.DatetimeIndex(runs["start"][is_hole])
    warn(
        f"{source}: {lengths[is_hole].sum().total_seconds() / _HOUR_S:,.6g} h have no figures, first from "
        f"{stamp(holes[0])}, so they attract no work and earn no saving; if the value before is the real one there, "
        "empty their cells in the column no_figures"
    )
    return series.reindex(series.index.union(holes))


def _starts_of_absent_rows(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return when each run of absent rows begins, in a series that otherwise has a row at least every hour.

    A tariff in steps has none: its steps are longer, or mostly uneven, or its long ones come back every day.
    """
    steps_s = (times[1:] - times[:-1]).total_seconds().to_numpy()
    usual_s = usual_steps_s(times)
    is_regular = (usual_s <= _HOUR_S) & (steps_s <= _LONG_STEP * usual_s)
    if not is_regular.any() or is_regular.mean() < _LEAST_REGULAR_SHARE:
        return times[:0]
    is_long = steps_s > _LONG_STEP * usual_s
    begins, ends = times[:-1][is_long], times[1:][is_long]
    is_daily = np.zeros(len(begins), dtype=bool)
    for shift in (_DAY, -_DAY):
        is_daily |= (begins + shift).isin(begins) & (ends + shift).isin(ends) & (ends - begins < _DAY)
    return pd.DatetimeIndex(begins + pd.to_timedelta(usual_s[is_long], unit="s"))[~is_daily].as_unit(times.unit)


def _clash(table: Table, header: str, starts: pd.DatetimeIndex, row: int) -> InputError:
    """Build the error for two rows with one time. It names the instant, which their cells may spell differently."""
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
    # A step is regular if it equals a neighbouring step, or is at most an hour and equals the last step but one.
    like_neighbour = (steps_s == steps_s.shift(1)) | (steps_s == steps_s.shift(-1))
    even_s = steps_s.where(like_neighbour | ((steps_s == steps_s.shift(2)) & (steps_s <= _HOUR_S)))
    usual_s = np.fmax(even_s.ffill().to_numpy(), even_s.bfill().to_numpy())
    # Two equal gaps in a row would pass for regular steps. So no resolution is longer than an hour, unless all are.
    longest_s = np.fmax(even_s.min(), _HOUR_S)
    return np.asarray(np.minimum(usual_s, longest_s))


def _warn_of_absent_rows(source: str, times: pd.DatetimeIndex) -> None:
    """Warn of steps that are much longer than the local resolution. A change from hours to quarter hours is no gap."""
    steps_s = pd.Series((times[1:] - times[:-1]).total_seconds())
    long_steps_s = steps_s[steps_s > _LONG_STEP * usual_steps_s(times)]
    if len(long_steps_s):
        row = int(long_steps_s.index[int(long_steps_s.argmax())])
        places = "places" if len(long_steps_s) > 1 else "place"
        warn(
            f"{source}: rows are missing in {len(long_steps_s):,} {places}, the longest between "
            f"{stamp(times[row])} and {stamp(times[row + 1])}; the value before holds there"
        )

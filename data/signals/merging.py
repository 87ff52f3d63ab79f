"""Add a series to a signals table of any resolution."""

from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.data.signals.forecast import MARKS, marked_from
from pulseplan.data.signals.gaps import Series, end_of, stamp, warn
from pulseplan.data.signals.units import UNIT_CHOICES
from pulseplan.data.tables import read_table
from pulseplan.models.errors import InputError


def read_signals(path: Path) -> pd.DataFrame:
    """Read a signals table, indexed by ascending time. Columns that are not signals are kept as they are."""
    table = read_table(path, expected=("time", *UNIT_CHOICES))
    times = table.timestamps("time", zone_fix="import that file first, with --timezone")
    if times.has_duplicates:
        row = int(times.duplicated().argmax())
        cause = f"comes twice: {table.place(int(np.argmax(times == times[row])))} is also for {stamp(times[row])}"
        raise table.error(row, "time", cause, "remove one of the rows")
    signals = {table.header(signal): signal for signal in UNIT_CHOICES if signal in table}
    frame = table.to_frame().drop(columns=table.header("time"))
    for header in signals:
        frame[header] = table.numbers(header, allow_inf=True)
    if MARKS in table:
        signals[table.header(MARKS)] = MARKS
    return frame.rename(columns=signals).set_index(times.rename("time")).sort_index()


def with_history(old: pd.DataFrame, new: Series, signal: str, path: Path) -> Series:
    """Splice a new series into the values that the table `old` already has for `signal`, except those that are
    forecast.

    `path` names the table in warnings.
    """
    known = old[signal] if signal in old else new[:0]
    if (start := marked_from(old).get(signal)) is not None:
        known = known[known.index < start]
    return _spliced(known, new, f"{path}: {signal}") if len(known) else new


def merged(old: pd.DataFrame, series: Series, signal: str, path: Path, *, may_drop_rows: bool) -> pd.DataFrame:
    """Return the table `old` with `series` as its column `signal`.

    The result has a row for every time in either, and each value holds until the next one. It starts where every column
    has a value. If that would drop rows of `old`, it is an error unless `may_drop_rows`.
    """
    if old.empty:
        return series.to_frame(signal)
    others = old.drop(columns=[signal, MARKS], errors="ignore")
    times = old.index.union(series.index)
    if not others.empty:
        times = times[times >= _common_start(others, series, signal, path, may_drop_rows)]
        for names, index in ((signal, series.index), (", ".join(others.columns), others.index)):
            if end_of(index) <= times[-1]:
                warn(f"{path}: no figures for {names} after {stamp(index[-1])}; the last hold to {stamp(times[-1])}")
    frame = old.reindex(times, method="ffill")
    frame[signal] = series.reindex(times, method="ffill")
    return frame


def _common_start(others: pd.DataFrame, series: Series, signal: str, path: Path, may_drop_rows: bool) -> pd.Timestamp:
    """Return the first time at which both the series and the table's other columns have values."""
    old_start: pd.Timestamp = others.index[0]
    new_start: pd.Timestamp = series.index[0]
    if end_of(series.index) <= old_start:
        raise InputError(
            f"{path}: begins at {stamp(old_start)}, after the last {signal} at {stamp(series.index[-1])}; "
            "import a download of the same period"
        )
    if new_start > old_start:
        if not may_drop_rows:
            raise InputError(
                f"{path}: begins at {stamp(old_start)}, but {signal} only at {stamp(new_start)}, and no cell may be "
                "blank; import a download that starts earlier, or add --overwrite to drop the rows before that"
            )
        warn(f"{path}: dropped the rows before {stamp(new_start)}, where {signal} begins")
    elif new_start < old_start:
        warn(f"{path}: left out {signal} before {stamp(old_start)}, where the other columns begin")
    return max(old_start, new_start)


def _spliced(old: Series, new: Series, column: str) -> Series:
    """Return the new values for the period that they cover, and the old ones before and after it."""
    start, end = new.index[0], end_of(new.index)
    before, after = old[old.index < start], old[old.index >= end]
    if old.index[0] < end < end_of(old.index) and end not in old.index and len(new) > 1:
        after = old.reindex(after.index.insert(0, end), method="ffill")
    for earlier, later in ((old, new), (new, old)):
        if end_of(earlier.index) < later.index[0]:
            warn(
                f"{column} has no figures between {stamp(earlier.index[-1])} and {stamp(later.index[0])}; "
                "the value before holds there"
            )

    both = old.index.union(new.index)
    both = both[(both >= max(start, old.index[0])) & (both < min(end, end_of(old.index)))]
    changed = both[~np.isclose(old.reindex(both, method="ffill"), new.reindex(both, method="ffill"), rtol=1e-9)]
    if len(changed):
        warn(f"{column} had other values from {stamp(changed[0])} to {stamp(changed[-1])}; they are replaced")
    spliced: Series = pd.concat([before, new, after])
    return spliced

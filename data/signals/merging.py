"""Add a series to a signals table of any resolution.

A *series* is a step function of time, in which NaN means that there is no figure until the next row. A *rate* is a
price or a carbon intensity. Where it has no figure, a table *holds* the value before, and names the
rate in that row's cell of the column `no_figures`. The column `forecast` likewise names the signals that are forecast.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.data.signals.forecast import FORECAST_COLUMN, read_forecast_starts
from pulseplan.data.signals.gaps import Series, end_of, figures_end, stamp, warn, with_explicit_end
from pulseplan.data.signals.units import UNIT_CHOICES
from pulseplan.data.signals.unknown import NO_FIGURES, add_no_figures_column, figures_of, rows_without_figures
from pulseplan.data.tables import read_table
from pulseplan.models.errors import InputError
from pulseplan.models.held_rates import RATES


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
    if FORECAST_COLUMN in table:
        signals[table.header(FORECAST_COLUMN)] = FORECAST_COLUMN
    if NO_FIGURES in table:
        rows_without_figures(table)  # refuses a cell that names no rate
        signals[table.header(NO_FIGURES)] = NO_FIGURES
        frame[table.header(NO_FIGURES)] = table.text(NO_FIGURES, blank="")
    return frame.rename(columns=signals).set_index(times.rename("time")).sort_index()


def splice_into_published(old: pd.DataFrame, new: Series, signal: str, path: Path) -> Series:
    """Splice a new series into the published values that the table `old` already has for `signal`.

    Its forecast values are dropped. `path` names the table in warnings.
    """
    start = read_forecast_starts(old).get(signal)
    if signal not in old or old.empty or start == old.index[0]:
        return new
    known = figures_of(old, signal)
    if start is not None:
        # Keep the rows before the forecast, and one NaN at its start, which ends the series there.
        known = known.where(known.index < start)[known.index <= start]
    spliced = _spliced(known, new, f"{path}: {signal}")
    # Only a rate can be marked as having no figure. Any other signal just keeps its value across a gap.
    return spliced if signal in RATES else spliced.dropna()


def merge_column(old: pd.DataFrame, series: Series, signal: str, path: Path, *, may_drop_rows: bool) -> pd.DataFrame:
    """Return the table `old` with `series` as its column `signal`.

    The result has a row for every time in either, and each value holds until the next one. It starts where every column
    has a value. If that would drop rows of `old`, it is an error unless `may_drop_rows`. Rows in which a price or a
    carbon intensity has no figure say so in `no_figures`.
    """
    figures = series.dropna()
    is_held = {signal: with_explicit_end(series).isna()} if signal in RATES else {}
    if old.empty:
        return add_no_figures_column(figures.to_frame(signal), is_held)
    others = old.drop(columns=[signal, FORECAST_COLUMN, NO_FIGURES], errors="ignore")
    times = old.index.union(figures.index)
    if not others.empty:
        times = times[times >= _common_start(others, series, signal, path, may_drop_rows)]
        # Warn of whichever side, the new series or the other columns, ends before the merged table does.
        for names, last, end in (
            (signal, figures.index[-1], figures_end(series)),
            (", ".join(others.columns), others.index[-1], end_of(others.index)),
        ):
            if end <= times[-1]:
                warn(f"{path}: no figures for {names} after {stamp(last)}; the last hold to {stamp(times[-1])}")
    # Carry every column forward to the times that only the other side has.
    frame = old.reindex(times, method="ffill")
    values = figures.reindex(times, method="ffill")
    frame[signal] = values.fillna(frame[signal]) if signal in frame else values  # a table may begin with held rows
    is_held |= {name: _is_held(old, name) for name in RATES if name in others}
    return add_no_figures_column(frame, is_held)


def _is_held(table: pd.DataFrame, rate: str) -> "pd.Series[bool]":
    """Return whether a rate of the table lacks a figure, as a step function of time.

    A rate that never changes beside another signal is a flat one, which was given as a lone row and does not end.
    """
    figures = figures_of(table, rate)
    is_flat = figures.nunique(dropna=False) == 1 and len(table.columns.intersection(list(UNIT_CHOICES))) > 1
    return (figures if is_flat else with_explicit_end(figures)).isna()


def _common_start(others: pd.DataFrame, series: Series, signal: str, path: Path, may_drop_rows: bool) -> pd.Timestamp:
    """Return the first time at which both the series and the table's other columns have values."""
    old_start: pd.Timestamp = others.index[0]
    new_start: pd.Timestamp = series.index[0]
    if figures_end(series) <= old_start:
        raise InputError(
            f"{path}: begins at {stamp(old_start)}, after the last {signal} at {stamp(series.dropna().index[-1])}; "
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
    """Return the new figures for the period that they cover, the old ones elsewhere, and NaN where neither has any."""
    for earlier, later in ((old, new), (new, old)):
        if earlier.notna().any() and figures_end(earlier) < later.index[0]:
            warn(
                f"{column} has no figures between {stamp(earlier.dropna().index[-1])} and {stamp(later.index[0])}; "
                "the value before holds there"
            )

    old, new = with_explicit_end(old), with_explicit_end(new)
    times = old.index.union(new.index)
    before, after = old.reindex(times, method="ffill"), new.reindex(times, method="ffill")
    changed = times[before.notna() & after.notna() & ~np.isclose(before, after, rtol=1e-9)]
    if len(changed):
        warn(f"{column} had other values from {stamp(changed[0])} to {stamp(changed[-1])}; they are replaced")
    # An old row inside the period of the new figures would only repeat one of them, so it is left out.
    return after.fillna(before)[after.isna() | times.isin(new.index)]

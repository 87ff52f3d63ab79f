"""Extend a series by its typical week, and mark in the signals table which values are forecast.

A *series* is a step function of time, in which NaN means that there is no figure until the next row.
"""

from collections.abc import Mapping
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from pulseplan.data.signals.gaps import Series, figures_end, stamp, warn
from pulseplan.models.errors import InputError

FORECAST_COLUMN = "forecast"  # the column that names, in each row, the signals that are forecast there
_MOST_SEASONS = 4  # the latest weeks, or days, that are averaged
_MOST_ROWS = 1_000_000
_DAY, _WEEK = pd.Timedelta(days=1), pd.Timedelta(weeks=1)


def forecast(history: Series, until: pd.Timestamp, zone: tzinfo | None, source: str) -> Series:
    """Return a seasonal-average forecast from the end of `history` up to, but not including, `until`.

    Each value is the mean at the same local time of the week, in `zone`, over at most the last four weeks. With less
    than a week of history, it is the mean at the same time of day over at most the last four days. Hours without
    figures count in no mean, and a time for which there are only such hours gets NaN.
    """
    end = figures_end(history)
    times = pd.DatetimeIndex(history.index[history.index < end])
    if len(times) < 2 or end - times[0] < _DAY:
        raise InputError(f"{source}: a forecast needs at least a day of history; download a few weeks")
    season = _WEEK if end - times[0] >= _WEEK else _DAY
    if season == _DAY:
        warn(f"{source}: with less than a week of history, the forecast repeats a typical day")
    # The forecast's step is the length of the last figure, but at most an hour.
    step = min(end - times[-1], pd.Timedelta(hours=1))
    if (until - end) / step > _MOST_ROWS:
        raise InputError(f"a forecast to {stamp(until)} has more than the limit of {_MOST_ROWS:,} rows; shorten it")
    # `recent` samples the last whole seasons, without `end` itself.
    recent = pd.date_range(end - season * min((end - times[0]) // season, _MOST_SEASONS), end, freq=step)[:-1]
    ahead = pd.date_range(end, max(until, end), freq=step)
    ahead = ahead[ahead < until]

    def phase(instants: pd.DatetimeIndex) -> pd.Index:
        """Return how far into its local week, or day, each instant is."""
        return (instants.tz_convert(zone or UTC).tz_localize(None) - pd.Timestamp(0)) % season

    typical = history.reindex(recent, method="ffill").groupby(phase(recent)).mean()
    # The nearest phase is taken, since a step that does not divide the season gives phases that `recent` lacks.
    values = typical.reindex(phase(ahead), method="nearest").to_numpy()
    return pd.Series(np.round(values, 10), ahead)


def read_forecast_starts(frame: pd.DataFrame) -> dict[str, pd.Timestamp]:
    """Return the time at which each signal's forecast begins, for a table that is indexed by ascending time."""
    # Backwards, so that each signal's earliest time is the one that stays.
    cells = frame[FORECAST_COLUMN].fillna("").drop_duplicates()[::-1] if FORECAST_COLUMN in frame else pd.Series()
    return {name: time for time, cell in zip(cells.index, cells, strict=True) for name in str(cell).split()}


def add_forecast_column(frame: pd.DataFrame, starts: Mapping[str, pd.Timestamp]) -> pd.DataFrame:
    """Return the table with a new column `forecast`, given when each signal's forecast begins, if any does."""
    frame = frame.drop(columns=FORECAST_COLUMN, errors="ignore")
    if starts:
        frame[FORECAST_COLUMN] = [
            " ".join(name for name, start in starts.items() if time >= start) for time in frame.index
        ]
    return frame

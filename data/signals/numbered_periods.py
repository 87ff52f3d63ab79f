"""Read times that are given as a date and the number of an hour, or of a shorter period of the day.

Each row of a download is for one *period*, such as an hour, and publishers label it by either its start or its end.
"""

from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.signals.gaps import warn
from pulseplan.data.signals.time_columns import PERIOD_NUMBER, TimeColumns, names_interval, names_start
from pulseplan.data.tables import Table
from pulseplan.models.arrays import Bools, Ints
from pulseplan.models.errors import InputError

_HOUR, _DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
_PERIODS_AN_HOUR = (1, 2, 4, 12)
_SPELLING = "%Y-%m-%d %H:%M"


class NumberedTimes(NamedTuple):
    """Each row's timestamp as text, whether these end their periods, and the length of a period if it is known."""

    cells: list[str]  # timestamps
    are_ends: bool
    period: pd.Timedelta | None


def numbered_times(
    table: Table, columns: TimeColumns, dates: pd.DatetimeIndex, zone: tzinfo | None, period_end: bool | None
) -> NumberedTimes:
    """Combine each row's date with the number of its period into a timestamp.

    Unless `period_end` or the header says otherwise, numbers from 0 give the start of their period, and numbers from 1
    its end: hour 1 ends at 01:00.

    `columns.start_or_end_header` heads the numbers. If they are hours, `columns.within_hour` may head a second column,
    with the minute or with the number of a part of that hour.
    """
    header, within_hour = columns.start_or_end_header, columns.within_hour
    numbers, are_ranges = _numbers(table, header)
    # `names_interval` is true of a header such as `Settlement period`. Any other second column holds minutes.
    if within_hour is not None and not names_interval(within_hour):
        minutes = table.whole_numbers(within_hour)
        table.refuse(numbers > 24, header, "is not an hour of the day", "check --time-column")
        table.refuse((minutes < 0) | (minutes > 59), within_hour, "is not a minute", "check --time-column")
        readings = dates + pd.to_timedelta(60 * numbers + minutes, unit="min")
        return NumberedTimes(list(readings.strftime(_SPELLING)), bool(period_end), None)

    period = _period_of_day(table, header, numbers) if names_interval(header) else _HOUR
    if period_end is None:
        period_end = not (are_ranges or names_start(header)) and _count_from_one(table, header, numbers)
    ordinals = numbers if period_end else numbers + 1  # counted from 1
    is_elapsed = _counted_from_midnight(dates, ordinals, period, zone)
    fix = "check --time-column and --timezone, and keep the periods of a day in order"
    table.refuse(~is_elapsed & (numbers > _DAY // period), header, "is past the end of its day", fix)

    since_midnight = pd.to_timedelta(numbers * period.total_seconds(), unit="s")
    if within_hour is not None:
        parts, _ = _numbers(table, within_hour)
        if parts.min() != 1 or parts.max() not in _PERIODS_AN_HOUR:
            raise InputError(
                f"{table.source}: column {within_hour!r} does not number the 2, 4 or 12 parts of an hour; "
                "list the columns of the time with --time-column"
            )
        period = _HOUR / int(parts.max())
        # For example, with quarters numbered by their ends, part 1 of hour 1 ends at 00:15 and part 4 at 01:00.
        first_part = parts.max() if period_end else 1  # the part that shares the hour's own time
        since_midnight += pd.to_timedelta((parts - first_part) * period.total_seconds(), unit="s")

    cells = np.asarray((dates + since_midnight).strftime(_SPELLING), dtype=object)
    if is_elapsed.any():
        # Time elapsed since midnight is not what the clock shows on these days, so their cells get a UTC offset.
        instants = _midnights(dates, zone) + since_midnight
        cells[is_elapsed] = instants[is_elapsed].strftime(f"{_SPELLING}%z")
    return NumberedTimes(cells.tolist(), period_end, period)


def _numbers(table: Table, header: str) -> tuple[Ints, bool]:
    """Return the numbers in a column, and whether they are the starts of ranges such as `06 - 07`."""
    found = [PERIOD_NUMBER.fullmatch(cell) for cell in table.text(header)]
    unread = np.array([match is None for match in found], dtype=np.bool_)
    table.refuse(unread, header, "is neither a time of day nor the number of a period", "write it as 13:00 or 13")
    # The pattern's first group is the number, and its second the rest of a range.
    return np.array([int(match[1]) for match in found if match]), any(match[2] for match in found if match)


def _period_of_day(table: Table, header: str, numbers: Ints) -> pd.Timedelta:
    """Infer the length of a period from how many there are in a day of 23 to 25 hours."""
    count = int(numbers.max())
    if numbers.min() == 0:
        count += 1
    for each_hour in _PERIODS_AN_HOUR:
        if count in (23 * each_hour, 24 * each_hour, 25 * each_hour):
            warn(f"{table.source}: column {header!r} counts to {count}, so a period is {60 // each_hour} minutes long")
            return _HOUR / each_hour
    raise InputError(
        f"{table.source}: column {header!r} counts to {count}, which does not tell how long a period is; "
        "download whole days"
    )


def _count_from_one(table: Table, header: str, numbers: Ints) -> bool:
    """Whether the numbers count from 1, and so give the ends of periods. Raises InputError if they do not tell."""
    if numbers.min() == 0:
        return False
    if numbers.max() >= 24 or names_interval(header):
        return True
    raise InputError(
        f"{table.source}: column {header!r} has neither hour 0 nor hour 24, so hour 1 may start or end at 01:00; "
        "say which with --period-start or --period-end"
    )


def _counted_from_midnight(dates: pd.DatetimeIndex, ordinals: Ints, period: pd.Timedelta, zone: tzinfo | None) -> Bools:
    """Mark the rows of days on which the clocks change and the numbers count elapsed time, to 23 or 25 hours.

    Other publishers number by the clock, and skip or repeat a number on those days.
    """
    counted = np.zeros(len(dates), dtype=np.bool_)
    if zone is None:
        return counted
    day_lengths = _midnights(dates + _DAY, zone) - _midnights(dates, zone)
    for date in dates[day_lengths != _DAY].unique():
        rows = np.asarray(dates == date)
        listed = pd.Index(ordinals[rows]).unique()
        in_order = listed.is_monotonic_increasing or listed.is_monotonic_decreasing
        counted[rows] = in_order and listed.max() == len(listed) == day_lengths[rows][0] // period
    return counted


def _midnights(dates: pd.DatetimeIndex, zone: tzinfo | None) -> pd.DatetimeIndex:
    return dates.tz_localize(zone, ambiguous=np.ones(len(dates), dtype=np.bool_), nonexistent="shift_forward")

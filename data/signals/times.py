"""Join a download's time columns into a single timestamp for each row.

Each row of a download is for one *period*, such as an hour, and publishers label it by either its start or its end.
"""

from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import pandas as pd

from pulseplan.data.signals import time_columns
from pulseplan.data.signals.numbered_periods import numbered_times
from pulseplan.data.signals.selecting import first_cells
from pulseplan.data.signals.time_columns import TimeColumns
from pulseplan.data.signals.zones import zone_in_header
from pulseplan.data.tables import Table
from pulseplan.models.errors import InputError

# The hours from UTC of a label in brackets after a time.
_LABEL_OFFSETS = {"UTC": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_SECOND_OF_TWO_TIMES = "\\s+[-\u2013]\\s+.*"  # the end of a range such as `13:00 - 14:00`
_DATE_AND_BARE_HOUR = r"^(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T]\d\d?)$"
_ORDER_FIX = "say which with --day-first or --month-first"
_FEWEST_HOURS_A_DAY = 23
_MOST_OFFSETS = 2  # of one place: in summer and in winter


@dataclass(frozen=True)
class Times:
    """A table whose column `header` holds one plain timestamp in each row."""

    table: Table
    header: str
    are_ends: bool = False  # of the rows' periods
    period: pd.Timedelta | None = None  # their length, if the file states it

    @property
    def readings(self) -> pd.DatetimeIndex:
        """Each row's time without a zone: in UTC if its cell states an offset, and otherwise as it is written.

        Times repeat if a file has several areas.
        """
        readings, offset_s = self.table.clock_readings(self.header, series=True, order_fix=_ORDER_FIX)
        return readings - pd.to_timedelta(np.nan_to_num(offset_s), unit="s")


def join_times(table: Table, columns: TimeColumns, zone: tzinfo | None, period_end: bool | None) -> Times:
    """Combine the time columns into one column of timestamps, and work out whether these start or end their periods.

    `period_end` is what the user or the publisher says about that. If it is None, the headers and cells decide.

    `columns.date` is one header, or those of year, month and day, and `columns.clock` that of a separate time of day.
    `columns.start_or_end_header` is the finest of these, whose wording, such as `Hour ending`, may settle the question.
    """
    header = columns.date[-1]
    cells = _date_cells(table, columns.date)
    if _is_entsoe(header, cells) and table.date_order is None:
        table = replace(table, date_order="day first")
    if period_end and time_columns.names_start(columns.start_or_end_header):
        raise _starts_are_stated(table, columns.start_or_end_header)
    if period_end is None and time_columns.names_end(columns.start_or_end_header):
        period_end = True

    if columns.clock is not None:
        # The time of day has its own column, so drop any 00:00 that follows the date.
        cells = cells.str.replace(time_columns.MIDNIGHT.pattern, "", regex=True)
        if not any(map(time_columns.CLOCK.match, first_cells(table, columns.clock))):
            # The column has no times such as 13:00, so it numbers the periods of each day, as in hours 1 to 24.
            dates = Times(table.with_text(header, cells), header).readings
            numbered = numbered_times(table, columns, dates, zone, period_end)
            return Times(table.with_text(header, numbered.cells), header, numbered.are_ends, numbered.period)
        cells = cells + " " + _clock_cells(table, columns.clock)

    # Where a cell gives both the start and the end of its period, keep the start.
    if cells.str.contains(_SECOND_OF_TWO_TIMES).any():
        if period_end and not time_columns.names_end(columns.start_or_end_header):
            raise _starts_are_stated(table, columns.start_or_end_header)
        cells = cells.str.replace(_SECOND_OF_TWO_TIMES, "", regex=True)
        period_end = False
    for label, hours in _LABEL_OFFSETS.items():
        cells = cells.str.replace(rf"\s*\({label}\)$", f"+{hours:02}:00", regex=True)
    cells = _closing_midnights_as_24(cells)
    if period_end is None:
        period_end = not time_columns.names_start(columns.start_or_end_header) and _days_end_at_24(cells)
    is_hourly = time_columns.names_hour(columns.start_or_end_header) and cells.str.contains(r"[ T]\d\d?:00").all()
    return Times(table.with_text(header, cells), header, period_end, pd.Timedelta(hours=1) if is_hourly else None)


def _cells(table: Table, header: str) -> "pd.Series[str]":
    return pd.Series([" ".join(cell.split()) for cell in table.text(header)], dtype="string")


def _clock_cells(table: Table, header: str) -> "pd.Series[str]":
    """Return the times of day. `06:00-07:00` is a period, not a UTC offset, if its second part changes with the row."""
    cells = _cells(table, header)
    after_dash = cells.str.extract("^[\\d:]+[-\u2013](\\d.*)", expand=False)
    endings = after_dash.nunique()
    has_own_ending_for_each_time = endings > 1 and endings == cells.nunique()
    is_period = endings > _MOST_OFFSETS or has_own_ending_for_each_time
    return cells.str.replace("[-\u2013]", " - ", regex=True) if is_period else cells


def _date_cells(table: Table, headers: tuple[str, ...]) -> "pd.Series[str]":
    """Return the dates as text, also where the file has them in three columns or as bare digits."""
    if len(headers) == 3:
        year, month, day = (_cells(table, header).str.replace(r"\.0*$", "", regex=True) for header in headers)
        table.refuse(~year.str.fullmatch(r"\d{4}").to_numpy(bool), headers[0], "is no four-digit year", "write one")
        return year + "-" + month + "-" + day
    cells = _cells(table, headers[0])
    # 2024070113 also looks like a Unix time. Try dates first: a run of Unix times soon has digits that fit no calendar.
    if cells.str.fullmatch(time_columns.COMPACT_TIME.pattern).all():
        # Parts 0 to 5 run from the year to the second. Where there is no hour, the whole of `clocks` is null.
        parts = cells.str.extract(time_columns.COMPACT_TIME.pattern)
        clocks = " " + parts[3] + ":" + parts[4].fillna("00") + ":" + parts[5].fillna("00")
        dates: pd.Series[str] = parts[0] + "-" + parts[1] + "-" + parts[2] + clocks.fillna("")
        return dates
    if cells.str.fullmatch(time_columns.UNIX_TIME.pattern).all():
        ticks = pd.to_numeric(cells).to_numpy(dtype=np.float64)
        instants = pd.to_datetime(np.where(ticks > 1e11, ticks / 1000, ticks), unit="s")  # large ones are in ms
        return pd.Series(instants.strftime("%Y-%m-%dT%H:%M:%SZ"), dtype="string")
    return cells.str.replace(_DATE_AND_BARE_HOUR, r"\1:00", regex=True)


def _closing_midnights_as_24(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Some meters close a day with 00:00 under that day's own date, right after its last hour. That is 24:00."""
    dates = cells.str.replace(r"[ T]\d\d?:\d\d.*", "", regex=True)
    previous, second_previous = cells.shift(1, fill_value=""), cells.shift(2, fill_value="")
    follows_evening = previous.str.contains("[ T]23:") & second_previous.str.contains("[ T]2[23]:")
    is_midnight = cells.str.contains("[ T]0?0:00(?::00)?$")
    return cells.mask(is_midnight & follows_evening & (dates == dates.shift(1, fill_value="")), dates + " 24:00")


def _is_entsoe(header: str, cells: "pd.Series[str]") -> bool:
    """Whether the times are ENTSO-E's market time units, whose dates have the day first."""
    return header.upper().startswith("MTU") or bool(zone_in_header(header) and cells.str.contains(" - ").all())


def _days_end_at_24(cells: "pd.Series[str]") -> bool:
    """No period starts at 24:00, so days that run up to it and never from 00:00 are given by their periods' ends."""
    has_day_ends = cells.str.contains("[ T]24:00").any()
    return bool(len(cells) >= _FEWEST_HOURS_A_DAY and has_day_ends and not cells.str.contains("[ T]0?0:00").any())


def _starts_are_stated(table: Table, header: str) -> InputError:
    return InputError(
        f"{table.source}: column {header!r} gives the start of each period; "
        "--period-end describes the file, so leave it out"
    )

"""Find the columns of a download that tell the time, and what their headers say about it.

Each row of a download is for one *period*, such as an hour, and publishers label it by either its start or its end.
"""

import re
from collections.abc import Callable
from datetime import UTC
from typing import NamedTuple

from pulseplan.data.signals.selecting import first_cells, match_name, quoted
from pulseplan.data.signals.zones import zone_in_header
from pulseplan.data.tables import Table
from pulseplan.models.errors import InputError

DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[a-z]{3,9})\1\d{1,4}|[a-z]{3,9} \d\d?,? \d{4}|\d{8}T", re.I)
CLOCK = re.compile(r"\d\d?:\d\d")
UNIX_TIME = re.compile(r"\d{9,10}(\.0*)?|\d{12,13}")
COMPACT_TIME = re.compile(r"(20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:([01]\d|2[0-4])([0-5]\d)?([0-5]\d)?)?")
MIDNIGHT = re.compile(r"[ T]0?0:00(:00(\.0+)?)?$")
PERIOD_NUMBER = re.compile(r"(?:he? ?)?(\d{1,3})(?:\.0+)?(\s*[-\u2013]\s*\d\d?)?", re.I)  # 7, HE07 or 06 - 07

_TIME_HEADER = re.compile(r"time|date|datum|epoch|unix|millis|start|yyyymmdd|^(ts|dt|day|index)$", re.I)
_END_HEADER = re.compile(
    r"(?<![a-z])(?i:end|ende|ending|bis|to|until)(?![a-z])|(?<=[a-z])End"
    r"|(?i:end(time|date)|(hour|interval|period)end|^he$|\(he\))"
)
_START_HEADER = re.compile(r"start|begin|from|von|anfang", re.I)
# A time that is about the row, and not the period that it is for.
_BOOKKEEPING_HEADER = re.compile(r"created|updated|published|fetched|intraday period", re.I)

# These are compared with the letters and digits of a header, without any part in brackets.
_YEAR = re.compile("year|yr|yyyy|yy|y|jahr")
_MONTH = re.compile("month|mon|mo|mm|m|monat")
_DAY = re.compile("day|dy|dd|d|tag|dayofmonth")
_QUALIFIER = "(?:delivery|trading|settlement|operating|opr|local|start|end)?"
_HOUR = re.compile(
    f"{_QUALIFIER}(?:hours?|hr|hh|he|h|stunde|heure|hora|ora|uur)(?:ending|end|beginning|start|ofday|utc)?"
)
_INTERVAL = re.compile(f"{_QUALIFIER}(?:period|interval|quarter)")
_MINUTE = re.compile("minutes?|min|mi")


class TimeColumns(NamedTuple):
    """The headers of the columns that together give each row's time."""

    date: tuple[str, ...]  # one column, which may hold the time of day too; or year, month and day
    clock: str | None = None  # a time of day such as 13:00, or the number of an hour or of a period of the day
    within_hour: str | None = None  # beside the number of an hour: the minute, or the number of a part of that hour

    @property
    def headers(self) -> list[str]:
        """All these headers, from the date to the finest part."""
        return [header for header in (*self.date, self.clock, self.within_hour) if header is not None]

    @property
    def start_or_end_header(self) -> str:
        """The header that may say whether a time is a start or an end."""
        return self.clock or self.date[-1]


def names_end(header: str) -> bool:
    """Whether a header says that its times are the ends of periods."""
    return bool(_END_HEADER.search(header)) and not _START_HEADER.search(header)


def names_start(header: str) -> bool:
    """Whether a header says that its times are the starts of periods."""
    return bool(_START_HEADER.search(header)) and not _END_HEADER.search(header)


def names_hour(header: str) -> bool:
    """Whether a header is a name for the hour of the day, such as `Hour ending` or `Stunde`."""
    return bool(_HOUR.fullmatch(_bare(header)))


def names_interval(header: str) -> bool:
    """Whether a header is a name for a numbered period, such as `Settlement period`."""
    return bool(_INTERVAL.fullmatch(_bare(header)))


def time_like_columns(table: Table) -> list[str]:
    """Return the headers of the columns that hold whole dates, with or without a time of day."""

    def is_time(header: str, cell: str) -> bool:
        is_digits = UNIX_TIME.fullmatch(cell) or COMPACT_TIME.fullmatch(cell)
        return bool(DATE.match(cell) or (is_digits and _TIME_HEADER.search(header)))

    return [header for header in table.columns if any(is_time(header, cell) for cell in first_cells(table, header))]


def count_times(table: Table) -> int:
    """Count the different times in a table, by every column that may give a part of one. It is 0 without dates."""
    if not (dates := time_like_columns(table) or list(_year_month_day(table))):
        return 0
    headers = {*dates, *_add_time_of_day(table, tuple(dates)).headers}
    return len(table.to_frame(headers).drop_duplicates())


def choose_time_columns(table: Table, option: str | None) -> TimeColumns:
    """Return the columns that --time-column (`option`) lists, or else the likeliest ones.

    If the date has no time of day, that is looked for in the other columns.
    """
    if option is None:
        date, rest = _find_date(table), []
    else:
        names = [option] if option in table else option.split(",")
        headers = [match_name(table.columns, name, f"{table.source}: --time-column") for name in names]
        # The first three headers are year, month and day, unless there are fewer or the first holds whole dates.
        date_parts = 3 if len(headers) >= 3 and headers[0] not in time_like_columns(table) else 1
        date, rest = tuple(headers[:date_parts]), headers[date_parts:]
        if len(rest) > 2:
            raise InputError(
                f"--time-column {option!r} lists too many; give the date or year,month,day, then hour and minute"
            )
    if rest:
        return TimeColumns(date, *rest)
    if len(date) == 1 and not _lacks_time_of_day(table, date[0]):
        return TimeColumns(date)
    return _add_time_of_day(table, date)


def _find_date(table: Table) -> tuple[str, ...]:
    """Return the likeliest column of dates, or those of year, month and day. Raises InputError if in doubt."""
    choices = time_like_columns(table)
    if all(map(_BOOKKEEPING_HEADER.search, choices)) and (parts := _year_month_day(table)):
        return parts
    if not choices:
        raise InputError(
            f"{table.source}: found no column of dates and times among {quoted(table.columns)}; name it with "
            "--time-column, or its parts in the order year,month,day,hour; or write times as 2024-07-01T13:00:00Z"
        )
    # Each test in turn narrows the choices, unless none of them passes it.
    preferences: list[Callable[[str], object]] = [
        lambda header: not _BOOKKEEPING_HEADER.search(header),
        lambda header: _has_clock(table, header),
        lambda header: not names_end(header),
        lambda header: zone_in_header(header) == UTC,
    ]
    for preferred in preferences:
        choices = [header for header in choices if preferred(header)] or choices
    if len(choices) > 1:
        raise InputError(f"{table.source}: several columns hold times; choose with --time-column: {quoted(choices)}")
    # A header that is itself a date shows that the file has no header row.
    if DATE.match(choices[0]):
        raise InputError(f"{table.source}: the first row holds figures; add a header above it, such as time,price")
    return (choices[0],)


def _year_month_day(table: Table) -> tuple[str, ...]:
    year, month, day = (_first_named(table, pattern) for pattern in (_YEAR, _MONTH, _DAY))
    return (year, month, day) if year and month and day else ()


def _add_time_of_day(table: Table, date: tuple[str, ...]) -> TimeColumns:
    """Add to the columns of the date those that give the time of day, if there are any."""
    clocks = [header for header in table.columns if any(map(CLOCK.match, first_cells(table, header)))]
    if clocks:
        return TimeColumns(date, next((header for header in clocks if not names_end(header)), clocks[0]))
    if len(table) > 1 and not _repeats(table, date):
        return TimeColumns(date)  # one row a day, where a column of hours is a figure
    hour, interval = _numbering(table, _HOUR), _numbering(table, _INTERVAL)
    if hour is None:
        return TimeColumns(date, interval)
    return TimeColumns(date, hour, _numbering(table, _MINUTE) or interval)


def _lacks_time_of_day(table: Table, header: str) -> bool:
    """Whether a column holds only dates, to which a spreadsheet or a DataFrame may have added midnight."""
    if not _has_clock(table, header):
        return True
    return all(map(MIDNIGHT.search, table.text(header, blank=""))) and _repeats(table, (header,))


def _has_clock(table: Table, header: str) -> bool:
    """Whether a column's first cells have a time of day: as 13:00, or within nine or more digits such as 2024070113."""
    return any(CLOCK.search(cell) or (cell[:9].isdigit() and len(cell) > 8) for cell in first_cells(table, header))


def _repeats(table: Table, headers: tuple[str, ...]) -> bool:
    return bool(table.to_frame(headers).duplicated().any())


def _numbering(table: Table, pattern: re.Pattern[str]) -> str | None:
    """Return the first header that matches `pattern`, provided that its column holds numbers of periods."""
    header = _first_named(table, pattern)
    return header if header and any(map(PERIOD_NUMBER.fullmatch, first_cells(table, header))) else None


def _first_named(table: Table, pattern: re.Pattern[str]) -> str | None:
    return next((header for header in table.columns if pattern.fullmatch(_bare(header))), None)


def _bare(header: str) -> str:
    """Return only the lower-case letters and digits of a header, up to any bracket."""
    return re.sub(r"[\[(].*|[^a-z0-9]", "", header.casefold())

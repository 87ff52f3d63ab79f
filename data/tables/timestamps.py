"""Parse dates and times in the spellings of ISO 8601 and of spreadsheets.

A *reading* is a time as it is written, before any zone or offset is applied. The *order* of a date such as 01/02/2024
is whether its day or its month comes first.
"""

from collections.abc import Callable, Iterable
from typing import Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.tables.cells import Column, flags, refuse, texts_of
from pulseplan.models.arrays import Bools, Floats

Order = Literal["day first", "month first"]

ISO_FIX = "write it as 2024-07-01T13:00:00Z"

_MONTHS = "january february march april may june july august september october november december"
# Three runs of twelve: the names cut to three letters, to four, and whole.
_MONTH_NAMES = texts_of(name[:letters] for letters in (3, 4, None) for name in _MONTHS.split())
# `first`, `second` and `third` are the parts of the date as written, `mark` is the separator after the first, and
# `half` is am or pm.
_TIMESTAMP = (
    r"^(?P<first>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<second>\d{1,2}|[a-z]{3,9})[-/., ] ?(?P<third>\d{1,4})"
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<offset_h>[01]\d):?(?P<offset_min>[0-5]\d)?)?)?$"
)
# This matches the compact form 20240701T130000, in lower case, which is spelled out before it is parsed.
_COMPACT = r"^(\d{4})(\d\d)(\d\d)t(\d\d):?(\d\d):?(\d\d)"


class _Parts:
    """The fields of the date and time in each cell of a column, as the pattern `_TIMESTAMP` names them."""

    def __init__(self, texts: Column) -> None:
        spelled_out = pc.replace_substring_regex(pc.utf8_lower(texts), _COMPACT, r"\1-\2-\3t\4:\5:\6")
        self._fields = pc.extract_regex(spelled_out, _TIMESTAMP)
        self.found = flags(self._fields.is_valid())
        self.year_first = self.digits("first") == 4
        numeric = (self.digits("first") > 0) & (self.digits("second") > 0)
        self.year_last = numeric & ~self.year_first & (self.digits("third") == 4)
        # Dots put the day first. Slashes and dashes do so in some countries only.
        self.order_is_ambiguous = self.year_last & ~self.equals("mark", ".")

    def text(self, name: str) -> Column:
        return pc.struct_field(self._fields, name).fill_null("")

    def equals(self, name: str, value: str) -> Bools:
        return flags(pc.equal(self.text(name), value))

    def digits(self, name: str) -> Floats:
        """How many digits the field has, or 0 if it is a word or absent."""
        text = self.text(name)
        return np.asarray(pc.if_else(pc.utf8_is_digit(text), pc.utf8_length(text), 0), dtype=np.float64)

    def number(self, name: str) -> Floats:
        """The field's digits, or 0."""
        text = self.text(name)
        return np.asarray(pc.if_else(pc.utf8_is_digit(text), text, "0").cast(pa.float64()), dtype=np.float64)

    def month(self, name: str) -> Floats:
        """The field as a month from 1 to 12, whether it is a name or a number."""
        named = np.asarray(pc.index_in(self.text(name), _MONTH_NAMES).fill_null(-1))
        return np.where(named >= 0, named % 12 + 1, self.number(name))


def orders_shown(columns: Iterable[Column]) -> set[Order]:
    """Return the orders of day and month that some cell needs, such as day first for 13/01/2024."""
    shown: set[Order] = set()
    for parts in map(_Parts, columns):
        if (parts.order_is_ambiguous & (parts.number("first") > 12)).any():
            shown.add("day first")
        if (parts.order_is_ambiguous & (parts.number("second") > 12)).any():
            shown.add("month first")
    return shown


def parse_timestamps(
    texts: Column,
    orders_in_file: Callable[[], set[Order]],
    *,
    stated_order: Order | None,
    series: bool,
    order_fix: str,
) -> tuple[pd.DatetimeIndex, Floats]:
    """Return each cell's clock reading (NaT if empty), and its offset from UTC in seconds (NaN if it gives none).

    The order of day and month is `stated_order`, or else the one that `orders_in_file` shows, or else, in a `series`,
    the one in which the rows run on through midnight. If none of these settles an ambiguous date, the CellError ends
    with `order_fix`.
    """
    parts = _Parts(texts)
    # `refuse` raises a CellError for the first row that is marked, with a cause and advice on how to fix it.
    refuse(~parts.found & flags(pc.not_equal(texts, "")), "is not a date and time", ISO_FIX)
    refuse(parts.found & ~parts.year_first & (parts.digits("third") != 4), "has no four-digit year", ISO_FIX)
    if stated_order is None:
        month_first = parts.order_is_ambiguous & (
            _settle_order(parts, orders_in_file, series, order_fix) == "month first"
        )
    else:
        month_first = parts.year_last & (stated_order == "month first")
        month = parts.number("first" if stated_order == "month first" else "second")
        refuse(parts.year_last & (month > 12), f"cannot have the {stated_order}", "check the order of day and month")
    since_1970_us = (_days_since_1970(parts, month_first) * 86_400 + _seconds_of_day(parts)).astype(np.int64) * 10**6
    since_1970_us += np.rint(parts.number("fraction") * 10 ** (6 - parts.digits("fraction"))).astype(np.int64)
    readings = np.where(parts.found, since_1970_us.astype("datetime64[us]"), np.datetime64("NaT", "us"))

    offset_s = parts.number("offset_h") * 3600 + parts.number("offset_min") * 60
    offset_s[parts.equals("sign", "-")] *= -1
    offset_s[parts.equals("sign", "") & parts.equals("utc", "")] = np.nan
    return pd.DatetimeIndex(readings), offset_s


def _settle_order(parts: _Parts, orders_in_file: Callable[[], set[Order]], series: bool, fix: str) -> Order:
    is_ambiguous = parts.order_is_ambiguous & (parts.number("first") != parts.number("second"))
    if not is_ambiguous.any():
        return "day first"  # either order gives the same dates
    shown = orders_in_file()
    if series and not shown:
        shown = {order for order in get_args(Order) if _runs_through_midnight(parts, order)}
    if len(shown) != 1:
        refuse(is_ambiguous, "may be day/month or month/day, and the rest of the file does not settle which", fix)
    return next(iter(shown))


def _runs_through_midnight(parts: _Parts, order: Order) -> bool:
    """Whether, in this order, some day follows another by a step that the series also takes within a day.

    The wrong order puts a month between the two. A series of whole days has no such step, and stays in doubt.
    """
    days = _days_since_1970(parts, parts.order_is_ambiguous & (order == "month first"))[parts.found]
    times_s, rows = np.unique(days * 86_400 + _seconds_of_day(parts)[parts.found], return_index=True)
    steps_s, to_next_day = np.diff(times_s), np.diff(days[rows]) != 0
    return bool(np.isin(steps_s[to_next_day], steps_s[~to_next_day]).any())


def _days_since_1970(parts: _Parts, numeric_month_first: Bools) -> Floats:
    first, second, third = parts.number("first"), parts.number("second"), parts.number("third")
    # A date that begins with a word, as in Jul 1, 2024, has its month first.
    month_first = numeric_month_first | (parts.digits("first") == 0)
    year = np.where(parts.year_first, first, third)
    month = np.where(month_first, parts.month("first"), parts.month("second"))
    day = np.where(parts.year_first, third, np.where(month_first, second, first))
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype(np.int64).astype("timedelta64[D]")
    # A day that its month lacks, such as 30 February, has run over into another month.
    real = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    refuse(parts.found & ~real, "is not a date in the calendar", ISO_FIX)
    refuse(parts.found & ((year < 1900) | (year > 2200)), "is not in the years 1900 to 2200", "correct the year")
    return np.asarray(dates.astype(np.int64), dtype=np.float64)


def _seconds_of_day(parts: _Parts) -> Floats:
    hour, twelve_hour = parts.number("hour"), ~parts.equals("half", "")
    past_hour_s = parts.number("minute") * 60 + parts.number("seconds")
    refuse((hour * 3600 + past_hour_s > 86_400) | (twelve_hour & (hour > 12)), "is not a time of day", ISO_FIX)
    seconds: Floats = np.where(twelve_hour, hour % 12 + 12 * parts.equals("half", "pm"), hour) * 3600 + past_hour_s
    return seconds

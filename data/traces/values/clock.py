"""Read the time columns of a trace, or of a listing from a batch system, as seconds.

A `Column` is a header, `name`, with the seconds in one unit of its numbers, `unit_s`, or None if that is not stated.
"""

import warnings
from contextlib import suppress
from datetime import UTC, timedelta, timezone, tzinfo
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.tables import Table
from pulseplan.data.traces.records import LATEST_S
from pulseplan.data.traces.values.columns import UNKNOWN, Column, figures, is_numeric
from pulseplan.data.traces.values.headers import states_utc
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning

EARLIEST_UNIX_S = 3e8  # 1979: no trace is older, and none that counts from its own start is ten years long
_DAY_S = 86_400


class Instants(NamedTuple):
    """The earliest and the latest instant that each time may mean, or NaN if it is unknown.

    The two differ only in the hour that the clocks repeat in autumn.
    """

    earliest_s: Floats
    latest_s: Floats


class Clock:
    """Reads the time columns of one table, which must all be dates or all count from the trace's own start."""

    def __init__(self, table: Table, zone: tzinfo | None) -> None:
        self._table, self._zone = table, zone
        self._dated_columns: dict[bool, str] = {}  # the last column that was read, by whether it holds dates
        self._warned: set[str] = set()

    @property
    def dated(self) -> bool:
        """Whether the columns that have been read so far hold dates."""
        return True in self._dated_columns

    def instants_s(self, column: Column | None) -> Floats:
        """Read one column as seconds, taking the earlier instant of an ambiguous time. No column gives all NaN."""
        return self.events(column)[0].earliest_s

    def instants_if_readable_s(self, column: Column | None) -> Floats:
        """Read a column that an import can do without. It is all NaN if unreadable, or unlike those read so far."""
        trial = Clock(self._table, self._zone)
        trial._dated_columns = dict(self._dated_columns)
        with warnings.catch_warnings(), suppress(InputError):
            warnings.simplefilter("ignore", PulseplanWarning)
            return trial.instants_s(column)
        return np.full(len(self._table), np.nan)

    def events(self, *columns: Column | None) -> list[Instants]:
        """Read columns whose times follow each other within a row, such as submit, start and end.

        Their order is used to resolve times in the hour that the clocks repeat. A column that is None gives all NaN.
        """
        events = [self._read(column) for column in columns]
        # An event cannot come before an earlier one. Where that rules out one of its two instants, keep the other:
        # first going forwards, for the later events, and then backwards, for the earlier ones.
        for before, after in combinations(events, 2):
            must_be_late = (after.earliest_s < before.earliest_s) & (before.earliest_s <= after.latest_s)
            after.earliest_s[must_be_late] = after.latest_s[must_be_late]
        for after, before in combinations(reversed(events), 2):
            must_be_early = (before.earliest_s <= after.latest_s) & (after.latest_s < before.latest_s)
            before.latest_s[must_be_early] = before.earliest_s[must_be_early]
        if any((event.earliest_s < event.latest_s).any() for event in events):
            self._warn_of_clock_change()
        return events

    def _read(self, column: Column | None) -> Instants:
        if column is None:
            return _exact(np.full(len(self._table), np.nan))
        if is_numeric(self._table, column.name):
            values_s, dated = self._counted_s(column)
            instants = _exact(values_s)
        else:
            instants, dated = self._written(column.name), True
        if not np.isnan(instants.earliest_s).all():
            self._dated_columns[dated] = column.name
        if len(self._dated_columns) > 1:
            raise InputError(
                f"{self._table.source}: column {self._dated_columns[True]} holds dates, but "
                f"{self._dated_columns[False]} counts from some start; write both alike, or choose others with --map"
            )
        return instants

    def _counted_s(self, column: Column) -> tuple[Floats, bool]:
        """Read a column of numbers as seconds, and also return whether they are Unix times."""
        table, name = self._table, column.name
        values_s = figures(table, name) * (column.unit_s or 1)
        name_unit = f"give its unit, as in --map FIELD={name}:ms"
        table.refuse(values_s > LATEST_S, name, "is too large for a time in seconds", name_unit)
        known_s = values_s[values_s > 0]
        if column.unit_s is None and _may_be_dates(known_s):
            fix = f"write dates as 2024-07-01T13:00:00, or confirm seconds with --map FIELD={name}:s"
            table.refuse(values_s > 0, name, "may be a date, or a spreadsheet's day number", fix)
        # A column with no time above 0 is taken to be of the same kind as those read before it.
        is_unix = np.median(known_s) > EARLIEST_UNIX_S if len(known_s) else self.dated
        if is_unix:
            table.refuse(
                (values_s > 0) & (values_s < EARLIEST_UNIX_S), name, "is no Unix time, as others are", name_unit
            )
            return np.where(values_s > 0, values_s, np.nan), True  # among Unix times, 0 means never
        return values_s, False

    def _written(self, name: str) -> Instants:
        """Read a column of dates and times that are written as text."""
        # Reading in two zones shows which cells have no offset of their own, since only those differ.
        in_utc, elsewhere = (
            self._table.timestamps(name, zone, allow_blank=True, missing=UNKNOWN)
            for zone in (UTC, timezone(timedelta(hours=1)))
        )
        values_s = unix_s(in_utc)
        # 0 and "no value" both mean never, and are printed as dates in 1970 and 2106.
        values_s[(values_s <= _DAY_S) | (np.abs(values_s - 2**32) <= _DAY_S)] = np.nan
        instants = _exact(values_s)
        local = ~np.isnan(values_s) & (in_utc != elsewhere)
        if not local.any() or states_utc(name):
            return instants
        if self._zone is None:
            self._warn("times have no zone and were read as UTC; name the cluster's with --timezone")
            return instants
        readings = in_utc[local].tz_localize(None)
        instants.earliest_s[local], instants.latest_s[local] = localised(readings, self._zone)
        # This finds the times that the clocks skip, which become NaT. `events` warns of the repeated ones.
        if readings.tz_localize(self._zone, ambiguous=np.ones(len(readings), np.bool_), nonexistent="NaT").hasnans:
            self._warn_of_clock_change()
        return instants

    def _warn_of_clock_change(self) -> None:
        """A year's trace always meets the repeated hour, so that is a warning and not an error."""
        self._warn(
            f"some times fall in an hour that the clocks of {self._zone} repeat or skip, and may be an hour off; "
            "Unix times (SLURM_TIME_FORMAT=%s for Slurm) are exact"
        )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"{self._table.source}: {message}", PulseplanWarning, stacklevel=2)


def localised(readings: pd.DatetimeIndex, zone: tzinfo) -> Instants:
    """Convert local times in `zone` to Unix times. A time that the clocks skip becomes the first one after the gap."""
    summer_s, winter_s = (
        unix_s(readings.tz_localize(zone, ambiguous=np.full(len(readings), is_summer), nonexistent="shift_forward"))
        for is_summer in (True, False)
    )
    return Instants(np.minimum(summer_s, winter_s), np.maximum(summer_s, winter_s))


def unix_s(instants: pd.DatetimeIndex) -> Floats:
    """Convert zone-aware instants to Unix seconds, with NaN for a missing one."""
    return np.array((instants - pd.Timestamp(0, tz="UTC")).total_seconds(), dtype=np.float64)


def _exact(values_s: Floats) -> Instants:
    return Instants(values_s, values_s.copy())


def _may_be_dates(numbers: Floats) -> bool:
    """Whether all are dates from 1990 to 2050, as a spreadsheet's days or as YYYYMMDD."""
    # Whole numbers in this range are plausible as seconds, so days are suspected only if some have a fraction.
    day_numbers = ((numbers > 32_874) & (numbers < 54_789)).all() and (numbers % 1).any()
    is_yyyymmdd = (numbers > 19_900_000) & (numbers < 20_510_000) & (numbers % 10_000 < 1232) & (numbers % 100 < 32)
    return bool(day_numbers or is_yyyymmdd.all())

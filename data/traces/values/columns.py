"""Read whole columns of a tabular trace as labels, durations or counts, with NaN for unknown numbers."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pulseplan.data.tables import Table
from pulseplan.data.traces.values.cells import NO_VALUE_RANGE_64_BIT, NO_VALUES_32_BIT, UNITS_S, duration_s
from pulseplan.data.traces.values.headers import stated_clock_form, stated_time_unit
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, suggest

_MARKS = (
    *("Unknown", "None", "Null", "NaN", "NaT", "N/A", "NA", "-"),
    *("Invalid", "Unlimited", "Infinite", "Partition_Limit", "No_Val"),
)
# The cells that mean that there is no value.
UNKNOWN = frozenset(
    {spelling for mark in _MARKS for spelling in (mark, mark.lower(), mark.upper())}
    | {"(null)", "\\N", "None assigned"}
)

# What marks a time, a date or a unit: a colon, 1-2, 1/2, 1.7.2024, or any letter but the e of an exponent.
_NOT_A_NUMBER = re.compile(r":|\d-\d|\d/\d|\d\.\d+\.\d{4}|[a-df-zA-DF-Z]")
_MINUTES_OR_HOURS = re.compile(r"\d+:\d+")


class Column(NamedTuple):
    """The header of a column, with its unit of time if that is known."""

    name: str
    unit_s: float | None = None  # of plain numbers, if the header or the user gives it

    @classmethod
    def named(cls, name: str) -> "Column":
        """Return the column of this name, with the unit of time that the name states."""
        unit = stated_time_unit(name)
        return cls(name, UNITS_S[unit] if unit else None)


def mapped_column(table: Table, text: str) -> Column:
    """Return the column that the user names as `NAME` or `NAME:UNIT`. The unit must not contradict the header's."""
    name, _, unit = text.rpartition(":")
    if text in table or unit not in UNITS_S:
        name, unit = text, ""
    if name not in table:
        raise InputError(f"{table.source}: there is no column {name!r}; {suggest(name, table.columns)}")
    column = Column.named(table.header(name))
    if unit and column.unit_s not in (None, UNITS_S[unit]):
        raise InputError(
            f"{table.source}: the column {column.name!r} is in {stated_time_unit(column.name)} by its name, and --map "
            f"says {unit}; leave the unit out, or rename the column if its name is wrong"
        )
    return Column(column.name, UNITS_S[unit]) if unit else column


def labels(table: Table, name: str | None) -> list[str]:
    """Return the cells of a column as text, or an empty text for each row if no column is named."""
    return table.text(mapped_column(table, name).name, blank="") if name else [""] * len(table)


def each_cell(table: Table, name: str, parse: Callable[[str], float]) -> Floats:
    """Return `parse` of each cell of a column, or NaN for a cell in `UNKNOWN`.

    Each distinct cell is parsed once. `parse` raises ValueError with a cause and a fix, to which the cell's place is
    added.
    """
    cells = table.text(name, blank="")
    values = dict.fromkeys(UNKNOWN, np.nan)
    for row, cell in enumerate(cells):
        if cell not in values:
            try:
                values[cell] = parse(cell)
            except ValueError as error:
                raise InputError(f"{table.source}, {table.place(row)}, column {table.header(name)}: {error}") from None
    return np.array([values[cell] for cell in cells], dtype=np.float64)


def figures(table: Table, name: str) -> Floats:
    """Read a column of plain numbers. Negative ones and Slurm's "no value" mean unknown, and become NaN."""
    values = table.numbers(name, blank=np.nan, missing=UNKNOWN)
    low, high = NO_VALUE_RANGE_64_BIT
    unknown = (values < 0) | np.isin(values, NO_VALUES_32_BIT) | ((low <= values) & (values <= high))
    return np.where(unknown, np.nan, values)


def durations_s(table: Table, column: Column, *, minutes_first: bool = False) -> Floats:
    """Read a column of durations as seconds. A cell's own unit overrides the column's.

    Unless the header says what 10:30 means, it is minutes and seconds with `minutes_first`, as in Slurm, and otherwise
    an error.
    """
    name = column.name
    if is_numeric(table, name):
        return figures(table, name) * (column.unit_s or 1)
    form = stated_clock_form(name)
    if not form and not minutes_first:
        ambiguous = np.array([bool(_MINUTES_OR_HOURS.fullmatch(cell)) for cell in table.text(name, blank="")])
        table.refuse(ambiguous, name, "may be hours:minutes or minutes:seconds", "write it as HH:MM:SS")

    def parse(cell: str) -> float:
        if form == "hours:minutes" and _MINUTES_OR_HOURS.fullmatch(cell):
            return duration_s(f"{cell}:00")
        return duration_s(cell) * (1 if _NOT_A_NUMBER.search(cell) else column.unit_s or 1)

    return each_cell(table, name, parse)


def is_numeric(table: Table, name: str) -> bool:
    """Whether most cells are plain numbers, so that an error points at the odd cell and not at the rest."""
    known = [cell for cell in table.text(name, blank="") if cell and cell not in UNKNOWN]
    return 2 * sum(bool(_NOT_A_NUMBER.search(cell)) for cell in known) < len(known) or not known

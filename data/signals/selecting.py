"""Pick the one series of a download that is wanted: its column, and its rows where a file holds several areas."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from pulseplan.data.signals.units import Unit
from pulseplan.data.tables import Table
from pulseplan.models.errors import InputError

# How publishers mark a missing value.
MISSING = ("-", "--", "\u2013", "n/e", "N/E", "n/a", "N/A", "NA", "#N/A", "NaN", "nan", "null", "NULL", "None")

_NUMBER = re.compile("[+\\-\u2212]?[.,]?\\d[\\d.,'\u2019\\s]*([eE][+-]?\\d+)?")
_SAMPLE_CELLS = 20
_LISTED = 30
# Patterns of the headers that suit each signal.
_NAME_HINTS = {
    "price_per_kwh": r"price|preis|prix|pris|tariff",
    "carbon_g_per_kwh": r"intensity|co2|carbon(?!.free)",
    "supply_c": r"temp|supply",
    "cop": r"(?<![a-z])cop(?![a-z])",
    "power_cap_w": r"cap(?![a-z])|limit",
}
# A series that changes any of these midway is two series, even if no time comes twice.
_IDENTITY_COLUMNS = ("PriceArea", "Price Area", "Area", "Bidding Zone", "Zone Id", "Currency")


def quoted(names: Iterable[str]) -> str:
    """List names in quotes for a message, cutting a long list short."""
    listed = [repr(name) for name in names]
    return ", ".join(listed[:_LISTED]) + (", ..." if len(listed) > _LISTED else "")


def first_cells(table: Table, header: str) -> list[str]:
    """Return the first few cells of a column that are neither blank nor marked as missing."""
    filled = np.flatnonzero(~table.is_blank(header, missing=MISSING))[:_SAMPLE_CELLS]
    return [str(cell) for cell in table.cells[header].take(filled).to_pylist()]


def numeric_columns(table: Table) -> list[str]:
    """Return the headers of the columns that have a number among their first cells."""
    return [header for header in table.columns if any(map(_NUMBER.fullmatch, first_cells(table, header)))]


def _plain(name: str) -> str:
    """Drop case, accents and subscripts, so that `gCO2` finds `gCO₂` and `Osterreich` finds `Österreich`."""
    letters = unicodedata.normalize("NFKD", name).casefold().replace("_", " ")
    return " ".join("".join(letter for letter in letters if not unicodedata.combining(letter)).split())


def match_name(choices: Collection[str], wanted: str, option: str) -> str:
    """Return the choice that equals `wanted`, with or without its unit, or else the only one that contains it.

    No match or several are an error, whose message starts with `option`.
    """
    key = _plain(wanted)
    matches = (
        [choice for choice in choices if _plain(choice) == key]
        or [choice for choice in choices if re.split(r" ?[\[(]", _plain(choice))[0] == key]
        or [choice for choice in choices if key in _plain(choice)]
    )
    if len(matches) > 1:
        raise InputError(f"{option} {wanted!r} fits several; choose one of {quoted(matches)}")
    if not matches:
        raise InputError(f"{option} {wanted!r} fits nothing; choose one of {quoted(choices)}")
    return matches[0]


def choose_value_column(table: Table, units: Mapping[str, Unit | None], signal: str, name: str | None) -> str:
    """Return the header of the column to import: the one that matches `name`, or else the only one that suits `signal`.

    `units` has an entry for each column that is not a time.
    """
    numeric = [header for header in numeric_columns(table) if header in units]
    if name is not None and units:
        # A part of a name is looked for first among the columns of numbers. A column's whole name always selects it.
        named = [header for header in numeric if _plain(name) in _plain(header)]
        exact = any(_plain(name) == _plain(header) for header in units)
        return match_name(named if named and not exact else list(units), name, f"{table.source}: --column")
    if not numeric:
        raise InputError(
            f"{table.source}: found no column of numbers among {quoted(table.columns)}; "
            "check that the figures are published, and write them without units"
        )
    if signal in table:
        return table.header(signal)
    if len(numeric) == 1:
        return numeric[0]
    possible = [header for header in numeric if (unit := units[header]) is None or unit.signal == signal]
    likely = [header for header in possible if units[header] or re.search(_NAME_HINTS[signal], _plain(header))]
    if not possible:
        raise InputError(f"{table.source}: none of {quoted(numeric)} has a unit that suits {signal}; check --as")
    if len(likely or possible) > 1:
        raise InputError(
            f"{table.source}: several columns could be {signal}; "
            f"choose with --column, by its name or a part of it: {quoted(likely or possible)}"
        )
    return (likely or possible)[0]


def select_rows(table: Table, where: Mapping[str, str]) -> Table:
    """Return the rows that meet every --where condition. It is an error if they mix price areas or currencies."""
    for name, wanted in where.items():
        header = match_name(table.columns, name, f"{table.source}: --where column")
        value = match_name(distinct(table, header), wanted, f"{table.source}: --where {header}:")
        table = table.select(np.array(table.text(header, blank="")) == value)
    for name in _IDENTITY_COLUMNS:
        if name in table and len(distinct(table, name)) > 1:
            raise mixed_series_error(table, table.header(name))
    return table


def refuse_interleaved_series(table: Table, readings: pd.DatetimeIndex, others: Iterable[str]) -> None:
    """Raise an error if times repeat because a column of labels, such as ENTSO-E's Sequence, mixes several series.

    `readings` are the rows' times, and `others` the headers of the columns that may hold such labels.
    """
    if readings.is_unique:
        return
    figures = numeric_columns(table)
    for header in others:
        if header in figures:
            continue
        rows = pd.DataFrame({"time": readings, "label": table.text(header, blank="")})
        # The rows that repeat an earlier row's time under a new label.
        told_apart = rows[rows.duplicated("time") & ~rows.duplicated()]
        # Going back from summer time repeats one hour a year, and a column such as CET/CEST may only tell those two
        # hours apart. So it takes more repeated hours than years to show a second series.
        if told_apart["time"].dt.floor("h").nunique() > readings.year.nunique() and len(distinct(table, header)) > 1:
            error = mixed_series_error(table, header)
            if (readings == readings.normalize()).all():  # keeping one hour of each day would pass for daily figures
                raise InputError(f"{error}, but if it gives the time of day, list it after the date in --time-column")
            raise error


def distinct(table: Table, header: str) -> list[str]:
    """Return the different texts in a column, sorted, without blanks or marks for a missing value."""
    return sorted(set(table.text(header, blank="")) - {"", *MISSING})


def mixed_series_error(table: Table, header: str) -> InputError:
    """Build the error for a column that mixes several series, with a --where option that would pick one."""
    values = distinct(table, header)
    return InputError(
        f"{table.source}: column {header} mixes the rows of {quoted(values)}; "
        f"keep one with --where '{header}={values[0]}'"
    )

"""Find the tables in a JSON document, under whatever keys and in whichever of the usual shapes.

A *record* is one row as a dict by header. What an outer object says of units or zones is inherited by the rows in it.
"""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import pandas as pd

from pulseplan.data.signals.selecting import match_name, numeric_columns, quoted
from pulseplan.data.signals.stated_units import describes_unit
from pulseplan.data.signals.time_columns import DATE, UNIX_TIME, count_times
from pulseplan.data.signals.zones import ZONE_HEADER
from pulseplan.data.tables import Table, table_from_frame
from pulseplan.models.errors import InputError

_Record: TypeAlias = dict[str, Any]

_MAIN_KEYS = ("records", "history", "data")  # beside one of these, any other list is an extra
_METADATA_KEY = re.compile("_?meta|metadata|info|header|attributes", re.I)
_TOP_LEVEL = "(top level)"


def table_in_document(document: object, source: str, key: str | None) -> Table:
    """Return the table under `key` in a parsed JSON document, or without a key the one that has times and numbers.

    A nested value gets a dotted header such as `a.b`. `source` names the file in messages.
    """
    records_by_key: dict[str, list[_Record]] = {}
    for found_key, records in _find_records(document, "", {}):
        records_by_key.setdefault(found_key or _TOP_LEVEL, []).extend(records)
    if not records_by_key:
        raise InputError(
            f"{source}: found no list of records and no equally long arrays of times and figures; "
            "check that the download succeeded, or download the series as CSV"
        )
    if key is not None:
        return _table(records_by_key[match_name(records_by_key, key, f"{source}: --table")], source)

    tables = {name: _table(records, source) for name, records in records_by_key.items()}
    series = _series_among(tables)
    # Prefer a table under a usual key, unless it lies within another table that has times and numbers.
    main = [name for name in _MAIN_KEYS if name in series and not any(_is_within(each, name) for each in series)]
    choices = main[:1] or series or list(tables)
    if len(choices) > 1:
        raise InputError(f"{source}: holds several tables; choose with --table: {quoted(choices)}")
    return tables[choices[0]]


def _series_among(tables: dict[str, Table]) -> list[str]:
    """Return the keys of the tables with times and numbers, except nested ones that add no times to their parent."""
    times = {key: count_times(table) for key, table in tables.items() if numeric_columns(table)}
    series = [key for key, count in times.items() if count]

    def is_detail(key: str, outer: str) -> bool:
        return _is_within(key, outer) and times[key] <= times[outer]

    return [key for key in series if not any(is_detail(key, outer) for outer in series)]


def _is_within(key: str, outer: str) -> bool:
    return key != outer and (outer == _TOP_LEVEL or key.startswith(f"{outer}."))


def _table(records: list[_Record], source: str) -> Table:
    return table_from_frame(pd.DataFrame(records), source)


def _find_records(node: object, key: str, inherited: _Record) -> Iterator[tuple[str, list[_Record]]]:
    """Yield the dotted key and the records of each table at or below `node`, each with the `inherited` cells."""
    if isinstance(node, dict):
        inherited = inherited | _statements(node)
        if records := _keyed_by_time(node, key) or _arrays_as_records(node):
            yield key, [inherited | record for record in records]
            return
        for name, child in node.items():
            yield from _find_records(child, f"{key}.{name}" if key else name, inherited)
    elif records := _entries(node, dict):
        yield key, [inherited | _flattened(record) for record in records]
        for record in records:
            # A record may head a list of its own, as an area or a day does. Its names then label those rows.
            if nested := {name: child for name, child in record.items() if isinstance(child, list | dict)}:
                labels = {name: cell for name, cell in _flattened(record).items() if isinstance(cell, str)}
                yield from _find_records(nested, key, inherited | labels)
    elif rows := _entries(node, list):
        # Bare rows, such as `[[1719792000, 80], ...]`, have no headers. The first cell is taken as the time.
        headers = ["time", "value", *(f"value {number}" for number in range(2, max(map(len, rows))))]
        yield key, [inherited | dict(zip(headers, row, strict=False)) for row in rows]


def _statements(node: _Record) -> _Record:
    """Return what a JSON object says about the unit and the time zone of the values below it, as cells by header."""
    statements: _Record = {}
    for name, child in node.items():
        if isinstance(child, dict) and _METADATA_KEY.fullmatch(name):
            statements |= _statements(child)
        elif describes_unit(name) or ZONE_HEADER.fullmatch(name):
            statements |= {header: cell for header, cell in _flattened({name: child}).items() if isinstance(cell, str)}
    return statements


def _keyed_by_time(node: _Record, key: str) -> list[_Record]:
    """Return the records of an object such as `{"2024-07-01T00:00Z": 80, ...}`, or none if it has another shape.

    The value column is named after the last part of the object's `key`.
    """
    if not all(DATE.match(name) or UNIX_TIME.fullmatch(name) for name in node):
        return []
    if any(isinstance(cell, list) for cell in node.values()):
        return []
    header = key.rpartition(".")[2] or "value"
    return [
        {"time": time} | _flattened(cell if isinstance(cell, dict) else {header: cell}) for time, cell in node.items()
    ]


def _arrays_as_records(node: _Record) -> list[_Record]:
    """Return the records of an object that has one array per column, or rows with a separate list of headers.

    pandas and many services write these shapes. Any other shape gives no records.
    """
    headers, rows = node.get("columns") or node.get("fields"), _entries(node.get("data"), list)
    if isinstance(headers, list) and rows:
        names = [str(header.get("name") if isinstance(header, dict) else header) for header in headers]
        index = node["index"] if isinstance(node.get("index"), list) else []
        if all(len(row) == len(names) for row in rows):
            records = [dict(zip(names, row, strict=True)) for row in rows]
            for record, label in zip(records, index, strict=False):
                record.setdefault("index", label)
            return records

    arrays = {name: cells for name, child in node.items() if (cells := _plain_array(child))}
    longest = max(map(len, arrays.values()), default=0)
    # A short list of names is no column. A short list of figures is a damaged one, and no other may be taken for it.
    shorter = [cells for cells in arrays.values() if len(cells) < longest]
    if any(isinstance(cell, int | float) for cells in shorter for cell in cells):
        return []
    arrays = {name: cells for name, cells in arrays.items() if len(cells) == longest}
    # A table needs a time and a figure. A list of objects that is as long as the arrays is likelier to be the table.
    if len(arrays) < 2 or any(len(_entries(child, dict)) >= longest for child in node.values()):
        return []
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def _plain_array(node: object) -> list[Any]:
    """The cells of a list of single values, or of an object that numbers them from 0. Empty for anything else."""
    if isinstance(node, dict) and all(name == str(position) for position, name in enumerate(node)):
        node = list(node.values())
    return node if isinstance(node, list) and not any(isinstance(cell, list | dict) for cell in node) else []


def _flattened(record: _Record, prefix: str = "") -> _Record:
    """Return a record with nested objects spread out under dotted headers, and without its lists."""
    cells: _Record = {}
    for name, cell in record.items():
        if isinstance(cell, dict):
            cells |= _flattened(cell, f"{prefix}{name}.")
        elif not isinstance(cell, list):
            cells[prefix + name] = cell
    return cells


def _entries(node: object, kind: type) -> list[Any]:
    """The entries of a list that holds only this kind, nulls aside. Empty for anything else."""
    entries = [entry for entry in node if entry is not None] if isinstance(node, list) else []
    return entries if all(isinstance(entry, kind) for entry in entries) else []

"""Find the header row of a table, and the separator of a delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from statistics import median_low

from pulseplan.data.tables.cells import fold

HEADER_WITHIN_LINES = 200

_SEPARATORS = "\t;|,"  # the comma loses a tie, because decimal commas also come once in each row
_SAMPLE_CHARACTERS = 2**20


def find_layout(text: str, expected: Collection[str]) -> tuple[str, int]:
    """Return the separator of a delimited text, and the number of lines above its header.

    The header is the row with the most `expected` names. If no row has any, the separator is the one that splits the
    rows most regularly, and the header is the first full row.
    """
    lines = list(islice(io.StringIO(text[:_SAMPLE_CHARACTERS], newline=""), HEADER_WITHIN_LINES))
    declared = re.match(r'"?sep=([^\r\n])', text, re.IGNORECASE)  # Excel's way to name the separator
    if declared and declared[1] not in '" ':
        # The declaration is replaced by a blank line, so that it is no row but the lines keep their numbers.
        samples = {declared[1]: _rows(["\n", *lines[1:]], declared[1])}
    else:
        samples = {separator: _rows(lines, separator) for separator in _SEPARATORS}

    named = {
        (separator, line): count
        for separator, rows in samples.items()
        for line, count in _expected_by_row(rows, expected).items()
    }
    if named:
        return max(named, key=named.__getitem__)  # the separator and line with the most expected names
    separator = max(samples, key=lambda separator: _regularity(samples[separator].values()))
    if not _regularity(samples[separator].values()) and not declared:
        separator = ","
    return separator, _first_full_row(samples[separator])


def find_header(rows: dict[int, list[str]], expected: Collection[str]) -> int:
    """Return the key of the header row among `rows`, which are the first non-empty rows, split into cells."""
    named = _expected_by_row(rows, expected)
    if named:
        return max(named, key=named.__getitem__)
    return _first_full_row(rows) or min(rows)  # it gives 0 if no row is full, and then the first row serves


def count_expected(row: list[str], expected: Collection[str]) -> int:
    """How many of the expected headers a row has. A lone cell is a title, whatever it says."""
    return len(set(map(fold, expected)).intersection(map(fold, row))) if _filled(row) > 1 else 0


def _expected_by_row(rows: dict[int, list[str]], expected: Collection[str]) -> dict[int, int]:
    return {line: count for line, row in rows.items() if (count := count_expected(row, expected))}


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold anything, by the number of lines above them."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, above = {}, 0
    with suppress(csv.Error):  # reported with its line when the whole file is read
        for row in reader:
            if _filled(row):
                rows[above] = row
            above = reader.line_num
    return rows


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _regularity(rows: Collection[list[str]]) -> tuple[int, ...]:
    """How many rows have several cells, then how many agree on their number. Empty if none has several."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return (widths.total(), max(widths.values())) if widths else ()


def _first_full_row(rows: dict[int, list[str]]) -> int:
    """Return the key of the first row that reaches as far right as most rows do, as a header does and a title not."""
    reach = {line: max(index for index, cell in enumerate(row) if cell.strip()) for line, row in rows.items()}
    usual = median_low(list(reach.values())[len(reach) // 2 :] or [0])  # in the later half, which has no titles
    above = None
    for line, row in rows.items():
        # A header fills at least two cells, unless the table has only one column.
        if reach[line] >= usual and _filled(row) > min(usual, 1):
            return above if above is not None and _heads_a_series(rows[above], row) else line
        above = line
    return 0


def _heads_a_series(above: list[str], row: list[str]) -> bool:
    """Whether `above` is a header such as `,0`, under which pandas saves a Series whose index has no name."""
    return len(above) == len(row) == 2 and not above[0].strip() and row[0][:1].isdigit()

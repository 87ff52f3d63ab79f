"""Read the cells of one sheet of an Excel workbook."""

import warnings
import zipfile
import zlib
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import pyarrow as pa
from openpyxl.styles.numbers import is_datetime
from openpyxl.worksheet.worksheet import Worksheet

from pulseplan.data.files import reading
from pulseplan.data.tables.cells import Column, texts_of
from pulseplan.data.tables.layout import HEADER_WITHIN_LINES, count_expected, find_header
from pulseplan.models.arrays import Ints
from pulseplan.models.errors import InputError, suggest

# The library keeps an object for every cell, so these are far below the limits of a text file.
MAX_UNPACKED_BYTES = 2**26
MAX_SHEET_CELLS = 5_000_000

_TELLING_HEADERS = 2  # a single expected name, such as `time`, may be on any sheet
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, OSError, SyntaxError, TypeError, ValueError)

_Value = str | int | float
_Rows = dict[int, list[_Value]]  # those that hold anything, by their number in the sheet


class Sheet(NamedTuple):
    """The table on one sheet: its headers, the columns below them, and each row's number in the sheet."""

    source: str  # the file and the sheet, as messages name them
    titles: list[str]  # the cells above the header
    headers: list[str]
    columns: list[Column]
    row_numbers: Ints


def read_sheet(path: str | Path, expected: Collection[str], name: str | None) -> Sheet:
    """Read the sheet called `name`, or else the only visible one with content, or with the `expected` headers."""
    sheets = {sheet.title: sheet for sheet in _open(path, formulas_as_values=False)}
    if name is not None:
        if name not in sheets:
            raise InputError(f"{path}: there is no sheet {name!r}; {suggest(name, sheets)}")
        chosen = sheets[name]
    else:
        chosen = _choose(path, [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"], expected)
    source = f"{path}, sheet {chosen.title}"
    _check_extent(source, chosen)
    chosen = _with_calculated_values(path, source, chosen)
    _fill_merged_rows(chosen)

    rows = _rows(chosen)
    if not rows:
        raise InputError(f"{source}: the sheet is empty; it needs a header and a row for each entry")
    top = _top_as_text(rows)
    header_row = find_header(top, expected)
    titles = [cell for number, row in top.items() if number < header_row for cell in row if cell]
    below = {number: row for number, row in rows.items() if number > header_row}
    columns = [_column([row[index] for row in below.values()]) for index in range(len(top[header_row]))]
    return Sheet(source, titles, top[header_row], columns, np.array(list(below), dtype=np.int64))


def _open(path: str | Path, *, formulas_as_values: bool) -> list[Worksheet]:
    with reading(path), Path(path).open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which hold no cell
        try:
            is_too_large = sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES
            if not is_too_large:
                workbook = openpyxl.load_workbook(file, data_only=formulas_as_values, keep_links=False)
                return [sheet for sheet in workbook.worksheets if isinstance(sheet, Worksheet)]
        except _DAMAGE as error:
            raise InputError(
                f'{path}: not a readable workbook ({error}); save it again without a password, or as "CSV UTF-8"'
            ) from None
    raise InputError(
        f"{path}: larger than the limit of {MAX_UNPACKED_BYTES:,} bytes for an unpacked workbook; "
        'save the sheet as "CSV UTF-8"'
    )


def _choose(path: str | Path, sheets: list[Worksheet], expected: Collection[str]) -> Worksheet:
    """Return the one sheet that holds the table, or raise InputError if that is in doubt."""
    if len(sheets) == 1:
        return sheets[0]
    named: dict[Worksheet, int] = {}  # how many expected headers each sheet with content has
    for sheet in sheets:
        _check_extent(f"{path}, sheet {sheet.title}", sheet)
        if top := _top_as_text(_rows(sheet, last_row=min(sheet.max_row, HEADER_WITHIN_LINES))):
            named[sheet] = max(count_expected(row, expected) for row in top.values())
    if not named:
        raise InputError(f"{path}: every sheet is empty; one needs a header and a row for each entry")
    candidates = [sheet for sheet, count in named.items() if count >= _TELLING_HEADERS] or list(named)
    if len(candidates) > 1:
        raise InputError(
            f"{path}: the table could be on any of the sheets {', '.join(repr(each.title) for each in candidates)}; "
            "hide or remove the others, or give `import signals` one with --table"
        )
    return candidates[0]


def _check_extent(source: str, sheet: Worksheet) -> None:
    if sheet.max_row * sheet.max_column > MAX_SHEET_CELLS:
        raise InputError(
            f"{source}: its range {sheet.dimensions} is past the limit of {MAX_SHEET_CELLS:,} cells; "
            'delete the rows and columns around the table, or save the sheet as "CSV UTF-8"'
        )


def _with_calculated_values(path: str | Path, source: str, sheet: Worksheet) -> Worksheet:
    """Return the sheet with each formula replaced by its stored result.

    A formula without a result is refused, since it would pass for an empty cell.
    """
    formulas = [cell.coordinate for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]
    if not formulas:
        return sheet
    calculated = next(each for each in _open(path, formulas_as_values=True) if each.title == sheet.title)
    for coordinate in formulas:
        cell = calculated[coordinate]
        if cell.value is None and cell.data_type == "n":  # a result of "" has the type of text
            raise InputError(
                f"{source}, cell {coordinate}: the formula has no stored result; "
                "open the workbook in a spreadsheet and save it"
            )
    return calculated


def _fill_merged_rows(sheet: Worksheet) -> None:
    """Copy a cell that is merged over several rows, such as a shared deadline, into each of them, in place."""
    for merged in list(sheet.merged_cells.ranges):
        first = sheet.cell(merged.min_row, merged.min_col)
        sheet.unmerge_cells(merged.coord)
        for row in range(merged.min_row + 1, merged.max_row + 1):
            sheet.cell(row, merged.min_col, first.value).number_format = first.number_format


def _rows(sheet: Worksheet, last_row: int | None = None) -> _Rows:
    rows: _Rows = {}
    for number, cells in enumerate(sheet.iter_rows(min_row=1, min_col=1, max_row=last_row), start=1):
        values = ["" if cell.value is None else _value(cell.value, cell.number_format) for cell in cells]
        if any(value != "" for value in values):
            rows[number] = values
    return rows


def _top_as_text(rows: _Rows) -> dict[int, list[str]]:
    return {number: list(map(str, row)) for number, row in islice(rows.items(), HEADER_WITHIN_LINES)}


def _value(value: object, number_format: str) -> _Value:
    """A number stays one. Anything else becomes the text that a CSV file would hold, errors such as #REF! included."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, datetime):
        # A time is stored as a fraction of a day, so a filled series of hours drifts by milliseconds.
        moment = (value + timedelta(milliseconds=500)).replace(microsecond=0)
        is_date_only = moment.time() == time() and is_datetime(number_format) == "date"
        return moment.date().isoformat() if is_date_only else moment.isoformat(" ")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value).strip()


def _column(values: list[_Value]) -> Column:
    """Make a column of numbers if all cells are numbers, so that no decimal mark is in doubt, or else of text."""
    filled = [value for value in values if value != ""]
    if not filled or any(isinstance(value, str) for value in filled):
        return texts_of(map(str, values))
    if all(isinstance(value, int) and abs(value) < 2**63 for value in filled):
        return pa.array([None if value == "" else value for value in values], pa.int64())
    return pa.array([None if value == "" else float(value) for value in values], pa.float64())

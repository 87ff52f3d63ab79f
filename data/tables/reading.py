"""Make a Table from a file, a text or a DataFrame."""

import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pulseplan.data.files import read_text, reading, too_large
from pulseplan.data.tables.cells import Column, fold, is_text, texts_of, texts_of_series
from pulseplan.data.tables.delimited import Rows, too_many_rows
from pulseplan.data.tables.layout import find_layout
from pulseplan.data.tables.table import Table
from pulseplan.models import limits
from pulseplan.models.errors import InputError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNREAD_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")

_TITLE_CHARACTERS = 10_000
_LINES_PER_ROW = 4  # room for empty rows and cells of several lines, when lines are counted ahead of rows


def read_table(
    path: str | Path,
    *,
    expected: Collection[str] = (),
    labels: Collection[str] = (),
    max_rows: int = MAX_ROWS,
    sheet: str | None = None,
) -> Table:
    """Read Parquet or an Excel workbook if the suffix says so, and otherwise delimited text, gzipped or not.

    `expected` names the columns that the caller may read, and none is required. They tell the header from title rows
    and the table's sheet from others, and only they are evidence of the decimal mark.
    `labels` names columns of ids, where 12.0 is no evidence of a decimal point.
    """
    suffix = Path(path).suffix.lower()
    if suffix in UNREAD_WORKBOOK_SUFFIXES:
        raise InputError(f'{path}: {suffix} workbooks are not read; save it as .xlsx, or the sheet as "CSV UTF-8"')
    if suffix in WORKBOOK_SUFFIXES:
        table = _read_workbook(path, expected, labels, max_rows, sheet)
    elif suffix in PARQUET_SUFFIXES:
        stored = _read_parquet(path, max_rows)
        table = _typed_table(str(path), stored.column_names, stored.columns, stored.num_rows, labels)
    else:
        return table_from_text(read_text(path), str(path), expected=expected, labels=labels, max_rows=max_rows)
    return replace(table, read_columns=expected or None)


def table_from_text(
    text: str, source: str, *, expected: Collection[str] = (), labels: Collection[str] = (), max_rows: int = MAX_ROWS
) -> Table:
    """Read delimited text that is already in memory, as `read_table` reads a file. Messages call it `source`."""
    if "\0" in text:
        raise InputError(f'{source}: not UTF-8 text; save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8")')
    if max(text.count("\n"), text.count("\r")) > _LINES_PER_ROW * max_rows + 1_000:
        raise too_many_rows(source, max_rows)
    separator, lines_above = find_layout(text, expected)
    rows = Rows(text, source, separator, lines_above, max_rows)
    _check_size(source, len(rows.lines), len(rows.headers), max_rows)
    rows.check_widths()
    columns = [rows.column(index) for index in range(len(rows.headers))]
    return Table(
        source,
        _by_header(source, rows.headers, columns),
        rows.lines,
        separator,
        labels,
        read_columns=expected or None,
        # A file with one of these separators may come from a country where 1.234 is a whole number.
        point_is_usual=separator not in (";", "\t"),
        titles=[line.strip() for line in islice(io.StringIO(text[:_TITLE_CHARACTERS], newline=""), lines_above)],
    )


def table_from_frame(
    frame: pd.DataFrame, source: str, *, labels: Collection[str] = (), max_rows: int = MAX_ROWS
) -> Table:
    """Make a Table from a DataFrame. A named index counts as a column, and NaN or None as an empty cell."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{source}: got {type(frame).__name__}; pass a pandas DataFrame")
    _check_size(source, len(frame), frame.shape[1], max_rows)
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = [_from_series(series) for _, series in frame.items()]
    return _typed_table(source, [str(header) for header in frame.columns], columns, len(frame), labels)


def _from_series(series: "pd.Series[str]") -> Column:
    # Arrow would coerce mixed objects to the first one's type: True to 1, or a local time to UTC.
    if series.dtype.kind in "iufbM" or isinstance(series.dtype, pd.StringDtype):
        return pa.array(series)
    return texts_of_series(series)


def _read_workbook(
    path: str | Path, expected: Collection[str], labels: Collection[str], max_rows: int, name: str | None
) -> Table:
    from pulseplan.data.tables.workbook import read_sheet  # its library is slow to import, and rarely needed

    sheet = read_sheet(path, expected, name)
    _check_size(sheet.source, len(sheet.row_numbers), len(sheet.headers), max_rows)
    cells = _by_header(sheet.source, sheet.headers, sheet.columns)
    # A figure that a spreadsheet left as text may be in any country's spelling.
    return Table(sheet.source, cells, sheet.row_numbers, labels=labels, point_is_usual=False, titles=sheet.titles)


def _read_parquet(path: str | Path, max_rows: int) -> Column:
    with reading(path), Path(path).open("rb") as file:
        try:
            metadata = pq.read_metadata(file)
            _check_size(str(path), metadata.num_rows, metadata.num_columns, max_rows)
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            if sum(group.total_byte_size for group in groups) > limits.MAX_FILE_BYTES:
                raise too_large(path)
            # Repeated text is stored once, so it is measured before it is spelled out.
            stored = pq.ParquetFile(file, read_dictionary=list(range(metadata.num_columns))).read()
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: not a readable Parquet file ({error}); write it again") from None
    chunks = [chunk for column in stored.columns for chunk in column.chunks if pa.types.is_dictionary(chunk.type)]
    if sum(pc.sum(pc.binary_length(c.dictionary).take(c.indices)).as_py() or 0 for c in chunks) > limits.MAX_FILE_BYTES:
        raise too_large(path)
    return stored


def _typed_table(
    source: str, headers: Sequence[str], columns: Sequence[Column], rows: int, labels: Collection[str]
) -> Table:
    """Make a Table from columns that have types of their own, as Parquet's do, without its empty rows."""
    try:
        plain = [_plain(column) for column in columns]
    except pa.ArrowException as error:
        raise InputError(f"{source}: a column cannot be read ({error}); store it as text or numbers") from None
    table = Table(source, _by_header(source, headers, plain), np.arange(1, rows + 1), labels=labels)
    empty = np.ones(rows, dtype=np.bool_)
    for header in table.columns:
        if empty.any():
            empty &= table.is_blank(header)
    return table.select(~empty) if empty.any() else table


def _plain(column: Column) -> Column:
    """Convert a column to one array of numbers, booleans, timestamps or trimmed text."""
    kind = column.type
    if pa.types.is_nested(kind):
        column = texts_of("" if cell is None else str(cell) for cell in column.to_pylist())
    elif not any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        if pa.types.is_duration(kind):
            column = _from_series(column.to_pandas())  # its count of ticks must not pass for seconds
        elif not pa.types.is_timestamp(kind):
            column = pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null(""))
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _by_header(source: str, headers: Sequence[str], columns: Sequence[Column]) -> dict[str, Column]:
    """Return the columns by header. One without a header is dropped if it is empty, and numbered otherwise."""
    cells: dict[str, Column] = {}
    seen: set[str] = set()
    for position, (header, column) in enumerate(zip(headers, columns, strict=True), start=1):
        if not header.strip() and is_text(column) and not pc.any(pc.not_equal(column, "")).as_py():
            continue
        name = header.strip() or f"column {position}"
        if fold(name) in seen:
            raise InputError(f"{source}: two columns are named {name!r}; rename or remove one")
        seen.add(fold(name))
        cells[name] = column
    return cells


def _check_size(source: str, rows: int, columns: int, max_rows: int) -> None:
    if rows > max_rows:
        raise too_many_rows(source, max_rows)
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source}: {rows:,} rows of {columns:,} columns are past the limit of {MAX_COLUMNS:,} columns "
            f"or {MAX_CELLS:,} cells; remove the columns that are not needed"
        )

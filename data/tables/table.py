"""A table whose columns are read by type, with errors that point at the cell."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import tzinfo
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.tables.cells import CellError, Column, flags, fold, is_text, refuse, texts_of
from pulseplan.data.tables.numbers import decimal_marks_shown, parse_numbers
from pulseplan.data.tables.timestamps import ISO_FIX, Order, orders_shown, parse_timestamps
from pulseplan.data.tables.zones import to_utc, zone_named
from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.errors import InputError

_SHOWN_CHARACTERS = 60
_EXACT_INTEGERS = 2**53  # a float holds every integer below this


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Cells under their headers. Make one with `read_table`, `table_from_text` or `table_from_frame`.

    Columns are named without regard to letter case, and `row` is always a position from 0. Accessors raise an
    InputError at the first bad cell. Their `missing` lists texts, such as "-", that count as an empty cell.
    """

    source: str  # the file, as messages name it
    cells: Mapping[str, Column]  # by header as written; text is trimmed and never null
    lines: Ints  # each row's line in a text file, or else its number from 1
    separator: str | None = None  # None unless it comes from a text file
    labels: Collection[str] = ()  # columns of names, which say nothing about how numbers and dates are spelled
    whole: "Table | None" = None  # what this is a selection from; all of it shows how cells are spelled
    read_columns: Collection[str] | None = None  # those that may show the decimal mark; None for all
    point_is_usual: bool = True  # whether 1.234 has a decimal point where nothing else settles it
    date_order: Order | None = None  # of 01/02/2024, if the user or the publisher has stated it
    titles: Sequence[str] = ()  # the text above the header

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._headers

    @property
    def columns(self) -> list[str]:
        """The headers, as the file spells them."""
        return list(self.cells)

    def header(self, name: str) -> str:
        """The column's name as the file spells it."""
        self.require(name)
        return self._headers[fold(name)]

    def require(self, *names: str) -> None:
        """Raise InputError unless the table has all these columns."""
        for name in names:
            if name not in self:
                found = ", ".join(self.columns[:20]) or "none"
                others = [header for header in self._headers if header not in map(fold, names)]
                near = get_close_matches(fold(name), others, n=1)
                fix = f"rename {self._headers[near[0]]!r} if that is it" if near else "add it to the table"
                raise InputError(f"{self.source}: there is no column {name!r} (the columns are: {found:.400}); {fix}")

    def select(self, keep: Bools) -> "Table":
        """The rows where `keep` is true, with their line numbers."""
        cells = {header: column.filter(pa.array(keep)) for header, column in self.cells.items()}
        return replace(self, cells=cells, lines=self.lines[keep], whole=self if self.whole is None else self.whole)

    def with_text(self, name: str, values: Iterable[str]) -> "Table":
        """This table with a column replaced or added, such as one part of a cell that holds two times."""
        cells = {**self.cells, self._headers.get(fold(name), name): pc.utf8_trim_whitespace(texts_of(values))}
        return replace(self, cells=cells)

    def only(self, names: Iterable[str]) -> "Table":
        """Return a table of just these columns. The others still show how numbers and dates are spelled."""
        cells = {header: self.cells[header] for header in map(self.header, names)}
        return replace(self, cells=cells, whole=self if self.whole is None else self.whole)

    def renamed(self, name: str, new_name: str) -> "Table":
        """Return this table with one column under a new header."""
        old = self.header(name)
        return replace(
            self, cells={new_name if header == old else header: cells for header, cells in self.cells.items()}
        )

    def to_frame(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """The columns as they are: text from a text file, and otherwise their own types."""
        headers = self.columns if names is None else [self.header(name) for name in names]
        return pd.DataFrame({header: self.cells[header].to_pandas() for header in headers}, pd.RangeIndex(len(self)))

    def is_blank(self, name: str, *, missing: Collection[str] = ()) -> Bools:
        """Return which rows have an empty cell in this column."""
        return flags(pc.equal(self._texts(name, missing), ""))

    def text(self, name: str, *, blank: str | None = None) -> list[str]:
        """The cells as written, so 007 stays 007. An empty cell gives `blank`, and is an error without one."""
        if blank is None:
            self._refuse_blanks(name, self.is_blank(name))
        return [cell or blank or "" for cell in self._texts(name).to_pylist()]

    def numbers(
        self, name: str, *, blank: float | None = None, missing: Collection[str] = (), allow_inf: bool = False
    ) -> Floats:
        """Read a column of numbers, which must be finite unless `allow_inf`.

        An empty cell gives `blank` (which may be NaN), and is an error without one.
        """
        column = self.cells[self.header(name)]
        if pa.types.is_integer(column.type) or pa.types.is_float64(column.type):
            values = np.array(column.cast(pa.float64(), safe=False).fill_null(np.nan), dtype=np.float64)
        else:
            with self._locating(name):
                values = parse_numbers(
                    self._texts(name, missing),
                    lambda: decimal_marks_shown(self._evidence(name, self.read_columns)),
                    point_is_usual=self.point_is_usual,
                )
        if not allow_inf:
            self.refuse(np.isinf(values), name, "is not a finite number", "write the real figure")
        if blank is None:
            self._refuse_blanks(name, np.isnan(values))
            return values
        return np.where(np.isnan(values), blank, values)

    def whole_numbers(self, name: str, *, blank: int | None = None, missing: Collection[str] = ()) -> Ints:
        """Read a column as `numbers` does, but as integers: 4 and 4.0 pass, and 4.5 does not."""
        values = self.numbers(name, blank=blank, missing=missing)
        self.refuse(values != np.rint(values), name, "is not a whole number", "round it")
        self.refuse(np.abs(values) >= _EXACT_INTEGERS, name, "is too large", "write the real figure")
        return values.astype(np.int64)

    def timestamps(
        self,
        name: str,
        timezone: str | tzinfo | None = None,
        *,
        series: bool = False,
        allow_blank: bool = False,
        missing: Collection[str] = (),
        zone_fix: str = "name the time zone",
    ) -> pd.DatetimeIndex:
        """Instants in UTC, to the microsecond, with NaT for an empty cell if `allow_blank`.

        A time without an offset is in `timezone`; without that it is an error that ends with `zone_fix`. A time that
        the clocks skip is an error. So is one that they repeat, unless the rows are a `series`, oldest or newest first.
        """
        zone = zone_named(timezone) if isinstance(timezone, str) else timezone
        readings, offset_s = self.clock_readings(name, series=series, missing=missing)
        with self._locating(name):
            if not allow_blank:
                self._refuse_blanks(name, np.isnat(readings.to_numpy()))
            return to_utc(readings, offset_s, zone, series=series, zone_fix=zone_fix)

    def clock_readings(
        self, name: str, *, series: bool = False, missing: Collection[str] = (), order_fix: str = ISO_FIX
    ) -> tuple[pd.DatetimeIndex, Floats]:
        """Each cell's time as written (NaT if empty), and its offset from UTC in seconds (NaN if it gives none).

        A date whose order of day and month nothing settles is an error that ends with `order_fix`.
        """
        with self._locating(name):
            return parse_timestamps(
                self._texts(name, missing),
                lambda: orders_shown(self._evidence(name, None)),  # 13/01/2024 is a date in whatever column it stands
                stated_order=self.date_order,
                series=series,
                order_fix=order_fix,
            )

    def place(self, row: int) -> str:
        """Where a row is within the file, such as `line 7`."""
        return f"{'row' if self.separator is None else 'line'} {self.lines[row]}"

    def error(self, row: int, name: str, cause: str, fix: str) -> InputError:
        """Return an InputError for one cell, such as `jobs.csv, line 7, column nodes: '-1' <cause>; <fix>`."""
        cell = self._texts(name)[row].as_py()
        shown = repr(cell if len(cell) <= _SHOWN_CHARACTERS else cell[:_SHOWN_CHARACTERS] + "...")
        where = f"{self.source}, {self.place(row)}, column {self.header(name)}"
        return InputError(f"{where}: {shown if cell else 'the cell'} {cause}; {fix}")

    def refuse(self, bad: Bools, name: str, cause: str, fix: str) -> None:
        """Raise `error` for the first row where `bad` is true, if there is one."""
        with self._locating(name):
            refuse(bad, cause, fix)

    @cached_property
    def _headers(self) -> dict[str, str]:
        return {fold(header): header for header in self.cells}

    def _texts(self, name: str, missing: Collection[str] = ()) -> Column:
        """Return a column of any type as text, with an empty cell for null, NaN and each text in `missing`."""
        column = self.cells[self.header(name)]
        if pa.types.is_timestamp(column.type) and column.type.tz:
            column = column.cast(pa.timestamp(column.type.unit, "UTC"))
        if pa.types.is_float64(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        texts = column.cast(pa.large_string()).fill_null("")
        return pc.if_else(pc.is_in(texts, texts_of(missing)), "", texts) if missing else texts

    def _evidence(self, name: str, among: Collection[str] | None) -> Iterator[Column]:
        """The cells that may show how column `name` is spelled: its own, and those `among` these columns or all.

        A column that is not read may hold anything: 12.4 may be a version there, and 0,1 a list.
        """
        candidates = {fold(name), *map(fold, self.cells if among is None else among)}
        evidence_columns = candidates - set(map(fold, self.labels))
        yield self._texts(name)
        for header, column in (self if self.whole is None else self.whole).cells.items():
            if is_text(column) and fold(header) in evidence_columns:
                yield column

    def _refuse_blanks(self, name: str, blank: Bools) -> None:
        self.refuse(blank, name, "is empty" if self.separator else "is empty or NaN", "fill it in or remove the row")

    @contextmanager
    def _locating(self, name: str) -> Iterator[None]:
        """Turn a CellError in column `name` into an InputError that names the file, the row and the column."""
        try:
            yield
        except CellError as error:
            raise self.error(error.row, name, error.cause, error.fix) from None

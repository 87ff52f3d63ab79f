"""Split delimited text into columns, keeping each row's line number."""

import csv
import io
import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.tables.cells import FORMULA, Column, flags
from pulseplan.models.arrays import Ints
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.limits import MAX_FILE_BYTES

_BATCH_ROWS = 2_000  # rows leave Python objects in batches, which keeps memory near the size of the file

# One cell may list every job or node, far more than the module's default of 128 KiB.
csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))


class Rows:
    """The non-empty rows of a delimited text, from the header on.

    All cells are stored end to end in one Arrow array, with the position at which each row begins. `headers` are the
    first row's cells, and `lines` the line numbers of the rows below it.
    """

    def __init__(self, text: str, source: str, separator: str, lines_above: int, max_rows: int) -> None:
        self.source, self.separator = source, separator
        cells, widths, lines = [], [], []
        count = 0
        for batch, batch_lines in self._batches(text, lines_above):
            trimmed = pc.utf8_trim_whitespace(batch.flatten())
            offsets = np.asarray(batch.offsets)
            # A prefix sum of the cells that hold anything tells which rows are empty.
            filled_before = np.concatenate([[0], np.cumsum(flags(pc.not_equal(trimmed, "")))])
            keep = np.diff(filled_before[offsets]) > 0
            cells.append(trimmed.filter(pa.array(np.repeat(keep, np.diff(offsets)))))
            widths.append(np.diff(offsets)[keep])
            lines.append(batch_lines[keep])
            count += int(keep.sum())
            if count > max_rows + 1:  # the header is counted too
                raise too_many_rows(source, max_rows)
        if not count:
            raise InputError(f"{source}: the file is empty; it needs a header and a row for each entry")
        # Take off the apostrophe that keeps a spreadsheet from running a cell as a formula.
        self._cells = pc.replace_substring_regex(pa.concat_arrays(cells), f"^'({FORMULA})", r"\1")
        self._widths: Ints = np.concatenate(widths)
        self._begins: Ints = np.cumsum(self._widths) - self._widths
        self.lines: Ints = np.concatenate(lines)[1:]
        self.headers: list[str] = self._cells[: self._widths[0]].to_pylist()

    def column(self, index: int) -> Column:
        """The cells below a header. A row that stops short has empty ones."""
        return self._cells.take(pa.array(self._begins[1:] + index, mask=self._widths[1:] <= index)).fill_null("")

    def check_widths(self) -> None:
        """Refuse rows with too many cells, since a stray or lost separator shifts cells to the wrong column.

        A row of odd length that may be sound all the same causes only a warning.
        """
        widths = self._widths[1:]
        named = max(index for index, header in enumerate(self.headers) if header) + 1  # up to the last header
        filled_before = np.concatenate([[0], np.cumsum(flags(pc.not_equal(self._cells, "")))])
        ends = self._begins[1:] + widths
        # A row is too long if it has text beyond the last header, or more cells than the header and some other row.
        long = filled_before[ends] > filled_before[np.minimum(self._begins[1:] + named, ends)]
        if len(widths):
            long |= widths > max(len(self.headers), widths.min())
        if long.any():
            row = long.argmax()
            raise InputError(
                f"{self.source}, line {self.lines[row]}: {widths[row]} cells under {named} headers; "
                f"put a cell that holds {self.separator!r} in double quotes, or give each column a header"
            )
        # Odd rows have empty cells beyond the header row's, or stop before the last header while other rows go further.
        if (odd := (widths > len(self.headers)) | (widths < min(named, widths.max(initial=0)))).any():
            row = odd.argmax()
            warnings.warn(
                f"{self.source}, line {self.lines[row]}: {widths[row]} cells under {named} headers, read from the "
                f"left (rows like this: {odd.sum():,}); check that no cell is left out or split in two",
                PulseplanWarning,
                stacklevel=2,
            )

    def _batches(self, text: str, lines_above: int) -> Iterator[tuple[Column, Ints]]:
        """Yield batches of rows as an Arrow array of lists, with the line on which each row begins."""
        stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
        reader = csv.reader(
            islice(stream, lines_above, None), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        while True:
            # `ends` has the last line read before the batch and after each row. A quoted cell may span lines, so a row
            # begins on the line after the end of the one before.
            rows, ends = [], [reader.line_num]
            try:
                for row in islice(reader, _BATCH_ROWS):
                    rows.append(row)
                    ends.append(reader.line_num)
            except csv.Error as error:
                raise InputError(
                    f"{self.source}, line {lines_above + ends[-1] + 1}: a double quote is out of place ({error}); "
                    "quote the whole cell, and double any quote inside it"
                ) from None
            if not rows:
                return
            yield pa.array(rows, pa.large_list(pa.large_string())), np.array(ends[:-1]) + lines_above + 1


def too_many_rows(source: str, max_rows: int) -> InputError:
    """Return the error for a table that exceeds its limit on rows."""
    return InputError(f"{source}: more than the limit of {max_rows:,} rows; split or shorten the table")

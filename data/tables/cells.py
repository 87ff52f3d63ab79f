"""Helpers on Arrow columns and headers that the readers of tables share."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.models.arrays import Bools

Column: TypeAlias = Any  # a pyarrow.Array; pyarrow ships no type information

# A spreadsheet runs a cell that starts like this as a formula, so one is written with an apostrophe in front. The
# pattern allows for apostrophes, so that reading can take exactly that one off again.
FORMULA = r"[\s']*[=+\-@]"


class CellError(Exception):
    """A cell that cannot be read. The table adds where it is."""

    def __init__(self, row: int, cause: str, fix: str) -> None:
        super().__init__(row, cause, fix)
        self.row, self.cause, self.fix = row, cause, fix


def refuse(bad: Bools, cause: str, fix: str) -> None:
    """Raise CellError for the first row where `bad` is true, if there is one."""
    if bad.any():
        raise CellError(int(bad.argmax()), cause, fix)


def fold(name: str) -> str:
    """Normalise a header for comparison, so that `Runtime S` and `runtime_s` are the same."""
    return "_".join(name.casefold().split())


def flags(booleans: Column) -> Bools:
    """Convert an Arrow column of booleans to a NumPy array, with False for null."""
    return np.asarray(booleans.fill_null(False), dtype=np.bool_)


def matches(texts: Column, pattern: str) -> Bools:
    """Which cells match the regular expression from start to end."""
    return flags(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def texts_of(values: Iterable[str]) -> Column:
    """Make an Arrow column of text."""
    return pa.array(list(values), pa.large_string())


def texts_of_series(series: "pd.Series[Any]") -> Column:
    """Make an Arrow column of text from a Series, with an empty cell for NaN or None."""
    cells = zip(series.tolist(), series.isna().tolist(), strict=True)
    return texts_of("" if blank else str(cell) for cell, blank in cells)


def is_text(column: Column) -> bool:
    """Whether a column holds text, and not numbers, booleans or timestamps."""
    return bool(pa.types.is_large_string(column.type))

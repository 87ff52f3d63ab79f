"""Parse numbers with a decimal point or comma, and with or without thousands marks."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.tables.cells import Column, flags, matches, refuse
from pulseplan.models.arrays import Bools, Floats

Mark = Literal[".", ","]

_SPACES_AND_APOSTROPHES = " \u00a0\u202f\u2009'\u2019"  # thousands marks that are never decimal marks
_THOUSANDS_MARK: dict[Mark, Mark] = {".": ",", ",": "."}  # by the decimal mark


def _reads_with(texts: Column, mark: Mark) -> Bools:
    """Which cells are numbers if `mark` is the decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{_THOUSANDS_MARK[mark]}{_SPACES_AND_APOSTROPHES}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    exponent = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)[eE][+-]?\d+"
    return matches(texts, rf"[+\-\x{{2212}}]?(?:{digits}|{exponent}|(?i:inf|infinity))")


def decimal_marks_shown(columns: Iterable[Column]) -> set[Mark]:
    """The decimal marks that some cell needs, such as the comma for 0,5 and for 1.234.567."""
    shown: set[Mark] = set()
    for texts in columns:
        with_point, with_comma = _reads_with(texts, "."), _reads_with(texts, ",")
        numeric = with_point | with_comma
        if 2 * numeric.sum() < flags(pc.not_equal(texts, "")).sum():
            continue  # a column of words, where 1.2 may be a version
        if (with_point & ~with_comma).any():
            shown.add(".")
        if (with_comma & ~with_point).any():
            shown.add(",")
    return shown


def parse_numbers(texts: Column, marks_in_file: Callable[[], set[Mark]], *, point_is_usual: bool) -> Floats:
    """Parse a column of text, with NaN for empty cells. Raises CellError for a cell that is no number or is ambiguous.

    `marks_in_file` gives the decimal marks that the rest of the file shows, and is called only for ambiguous cells such
    as 1.234. If nothing settles such a cell, its point is a decimal point if `point_is_usual`.
    """
    blank = flags(pc.equal(texts, ""))
    mark: Mark = "."
    if not (blank | matches(texts, r"-?\d+")).all():
        mark = _decimal_mark(texts, blank, marks_in_file, point_is_usual)
        texts = pc.replace_substring_regex(texts, f"[{_THOUSANDS_MARK[mark]}{_SPACES_AND_APOSTROPHES}]", "")
        texts = pc.replace_substring(pc.replace_substring(texts, mark, "."), "\u2212", "-")
    return np.array(pc.if_else(blank, "nan", texts).cast(pa.float64()), dtype=np.float64)


def _decimal_mark(texts: Column, blank: Bools, marks_in_file: Callable[[], set[Mark]], point_is_usual: bool) -> Mark:
    """Settle a column's decimal mark, by its own cells or else by the rest of the file, or raise CellError."""
    with_point, with_comma = _reads_with(texts, "."), _reads_with(texts, ",")
    refuse(~(blank | with_point | with_comma), "is not a number", "write digits without a unit, such as 1500 or 0.25")
    needs_point, needs_comma = with_point & ~with_comma, with_comma & ~with_point
    if needs_point.any():
        rarer = needs_comma if needs_comma.sum() <= needs_point.sum() else needs_point
        refuse(rarer, "has another decimal mark than the rest of the column", "use points or commas, not both")

    is_ambiguous = with_point & with_comma & matches(texts, ".*[.,].*")
    if not is_ambiguous.any():
        return "," if needs_comma.any() else "."
    if needs_point.any():
        return "."
    shown = marks_in_file()
    # The file settles it if it shows just one decimal mark, and no cell of this column needs the other.
    if len(shown) == 1 and not (needs_comma.any() and "," not in shown):
        return next(iter(shown))
    # Cells such as 1.234 are then read as decimals, and only those such as 1,234 are still refused.
    if point_is_usual and not needs_comma.any():
        is_ambiguous &= matches(texts, ".*,.*")
    refuse(
        is_ambiguous,
        "may have a decimal mark or a thousands mark, and the rest of the file does not settle which",
        "remove thousands marks, or give decimals a fourth digit",
    )
    return "."

"""Split sacct's text into cells, in its fixed-width and its delimited layouts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import texts_of
from pulseplan.data.traces.records import Source
from pulseplan.data.traces.slurm.delimited import Row, split_delimited
from pulseplan.data.traces.slurm.fields import IDS, KNOWN, first_invalid_column
from pulseplan.data.traces.values.text import STRAY_BYTE
from pulseplan.models.errors import InputError

_LINES_BEFORE_HEADER = 20
_RULE = re.compile(r"\s*-+(?: +-+)*\s*")  # the line of dashes under the header, which shows the widths
_NAME = re.compile(r"[A-Za-z]+")
_WORD = re.compile(r"CANCELLED by \d+|None assigned|\S+")
# A run of characters that no id, time, count or resource list holds.
_DELIMITER = re.compile(r"[^\w \-+:.,=/\[\]()%]+")


class Header(NamedTuple):
    """The header line of sacct's output: its position, its field names and the delimiter between them."""

    line: int  # counted from 0
    names: list[str]
    delimiter: str | None  # None in the fixed-width layout


def find_header(lines: Sequence[str]) -> Header | None:
    """Find the first line near the top that consists of field names, two or more of them sacct's."""
    filled = ((index, line) for index, line in enumerate(lines) if line.strip())
    for index, line in islice(filled, _LINES_BEFORE_HEADER):
        # `first` is the text before the first name, and `gaps` has the text after each name.
        first, *gaps = _NAME.split(line)
        if first.strip(" ") or len(gaps) < 2:
            continue
        delimiter = gaps[0].strip(" ") or None
        names = [name.strip() for name in line.split(delimiter)]
        if len(KNOWN.intersection(map(str.lower, names))) >= 2 and not any(" " in name for name in names):
            return Header(index, names, delimiter)
    return None


def sacct_table(text: str, source: Source) -> Table:
    """Split sacct's output into a table under its field names. sacct quotes nothing, so a CSV reader cannot do this."""
    lines = text.split("\n")
    header = find_header(lines)
    # `source.columns` is the user's --columns, in which a name may carry a width as in sacct's --format: JobName%30.
    names = header.names if header else [name.partition("%")[0] for name in source.columns]
    rows = list(_split(lines, header, [name.lower() for name in names], source))
    columns = {name: texts_of(cells[at].strip() for _, cells in rows) for at, name in enumerate(names) if name}
    return Table(str(source.path), columns, np.array([number for number, _ in rows], dtype=np.int64), "|")


def _split(lines: list[str], header: Header | None, names: list[str], source: Source) -> Iterator[Row]:
    """Return each row's line number, from 1, and its cells. Lines that are sacct's own messages are left out."""
    body = [(number, line) for number, line in enumerate(lines, start=1) if not line.startswith("sacct: ")]
    if header is None:
        return _split_headerless(body, names, source)
    # Outputs that were appended to one file repeat the header.
    body = [(number, line) for number, line in body if number > header.line and line != lines[header.line]]
    if header.delimiter:
        return split_delimited(body, names, header.delimiter, source, names_are_from_user=False)
    rule = next((line for _, line in body[:2] if _RULE.fullmatch(line)), "")
    return _split_fixed((row for row in body if row[1] != rule), names, rule, source)


def _split_headerless(body: list[tuple[int, str]], names: list[str], source: Source) -> Iterator[Row]:
    if not names:
        raise InputError(
            f"{source.path}: no header names the columns; list them in order, as in sacct's --format, "
            "with --columns JobID,Submit,Elapsed,..."
        )
    sample = [line.rstrip(" ") for _, line in body[:100] if line.strip()]
    delimiter = _guess_delimiter(sample, len(names))
    if delimiter is None:
        return _split_fixed(body, names, "", source)
    if all(line.endswith(delimiter) for line in sample) and any(line.count(delimiter) >= len(names) for line in sample):
        names = [*names, ""]  # sacct -p ends each line with a delimiter
    return split_delimited(body, names, delimiter, source, names_are_from_user=True)


def _guess_delimiter(sample: list[str], fields: int) -> str | None:
    """Return the text that occurs most nearly once between each two fields, or None for the fixed-width layout.

    Empty cells repeat the delimiter, so the repeating unit of a run of symbols is a candidate too.
    """
    runs = Counter(run for line in sample for run in _DELIMITER.findall(line))
    units = [unit for run, _ in runs.most_common(5) for unit in (_repeating_unit(run), run)]

    def is_frequent(unit: str) -> bool:
        """Whether most lines have it at least once for every four fields."""
        return 2 * sum(4 * line.count(unit) >= fields for line in sample) > len(sample)

    # Resource lists and node ranges hold commas in every layout, so the comma comes last.
    candidates = list(filter(is_frequent, units))
    # Runs of blanks in every line are the padding of the fixed-width layout.
    if not candidates and is_frequent(",") and not all("  " in line for line in sample):
        return ","
    return min(candidates, key=lambda unit: sum(abs(line.count(unit) + 1 - fields) for line in sample), default=None)


def _repeating_unit(text: str) -> str:
    """Return the shortest text whose repetition gives this one, such as `|#|` for `|#||#|`."""
    period = (text + text).index(text, 1)  # the least rotation that leaves it unchanged
    return text[:period]


def _split_fixed(body: Iterable[tuple[int, str]], names: list[str], rule: str, source: Source) -> Iterator[Row]:
    widths = [len(dashes) for dashes in rule.split()]
    indent = len(rule) - len(rule.lstrip())
    for number, line in body:
        if not line.strip():
            continue
        words = _WORD.findall(line)
        # An id with a dot, such as 123.batch, is a step of a job. Its blank cells leave it with too few words.
        if names[0] in IDS and "." in words[0] and len(words) < len(names):
            words = [words[0], *[""] * (len(names) - 1)]  # of a step, only the id matters
        # Words serve where there is no rule, or where pasting has squeezed the blanks.
        for cells in (_slice(line[indent:], widths), words):
            if len(cells) == len(names) and first_invalid_column(names, cells) is None:
                yield number, cells
                break
        else:
            raise InputError(
                f"{source.path}, line {number}: the cells do not line up with the {len(names)} columns; "
                "export again with sacct -P, with its header"
            )


def _slice(line: str, widths: list[int]) -> list[str]:
    """Cut a fixed-width line into cells, or return none if text is left over.

    sacct pads by bytes, not characters. A number or time that is too wide overflows and pushes the rest of its line
    along.
    """
    # STRAY_BYTE stands for one byte of the file that could not be decoded, so it must count as one byte again.
    raw = line.encode().replace(STRAY_BYTE.encode(), b"\xff") + b" "
    cells, start = [], 0
    for width in widths:
        # A cell ends at the first blank at or after its width, or else with the line.
        end = max(raw.find(b" ", start + width), start + width) if start + width < len(raw) else len(raw)
        cells.append(raw[start:end].decode(errors="replace").strip())
        start = end + 1
    return [] if raw[start:].strip() else cells

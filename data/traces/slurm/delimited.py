"""Split the rows of `sacct -P` and `-p`, in which a job's name may hold the delimiter or a line break.

A *piece* is the text between two delimiters. A row with more pieces than fields has several possible *readings*, and
the shapes of the cells decide among them. FREE_TEXT names the fields that users write, such as the job's name.
"""

import re
import warnings
from collections.abc import Callable, Collection, Iterator
from itertools import islice, pairwise

from pulseplan.data.traces.records import Source
from pulseplan.data.traces.slurm.fields import FREE_TEXT, LIMITS, USED, first_invalid_column, fits, is_usual
from pulseplan.models.errors import InputError, PulseplanWarning

Row = tuple[int, list[str]]  # a line number and the cells
_Split = tuple[int, ...]  # the piece of a line at which each field begins

_RESOURCE = re.compile(r"(?:billing|cpu|energy|mem|node|pages|vmem|\w+/[^=]+)=")
_SAFE_EXPORT = "export again with sacct -P --delimiter='|#|'"


def split_delimited(
    body: list[tuple[int, str]], names: list[str], delimiter: str, source: Source, *, names_are_from_user: bool
) -> Iterator[Row]:
    """Yield the line number and the cells of each row, given numbered lines and the lower-case field `names`.

    With `names_are_from_user` (--columns), rows may have more or fewer fields at their end.
    """
    longer_rows = 0
    for number, cells in _join_broken_lines(body, names, delimiter):
        where = f"{source.path}, line {number}"
        if len(cells) > len(names):
            readings = _readings_with_delimiter_in_text(cells, names, delimiter, source)
            if not readings and names_are_from_user and first_invalid_column(names, cells[: len(names)]) is None:
                readings = [cells[: len(names)]]
                longer_rows += 1
            if len(readings) == 1:
                cells = readings[0]
        elif names_are_from_user and USED.isdisjoint(names[len(cells) :]):
            # USED names the fields whose values are read, so this short row lacks nothing that matters.
            cells += [""] * (len(names) - len(cells))
        if len(cells) != len(names):
            if names_are_from_user:
                fix = f"check --columns, or {_SAFE_EXPORT}"
            elif len(cells) > len(names):
                fix = f"some text holds {delimiter!r}, and the other cells do not tell which, so {_SAFE_EXPORT}"
            else:
                fix = f"complete the line, or {_SAFE_EXPORT}"
            raise InputError(f"{where}: {len(cells)} fields for {len(names)} columns; {fix}")
        if names_are_from_user and (column := first_invalid_column(names, cells)) is not None:
            raise InputError(
                f"{where}: field {column + 1} is {cells[column][:40]!r}, which is no {source.columns[column]}; "
                "give --columns in the file's order"
            )
        yield number, cells
    if longer_rows:
        message = f"{source.path}: ignored the last fields of {longer_rows} row(s) with more than --columns names"
        warnings.warn(message, PulseplanWarning, stacklevel=2)


def _join_broken_lines(body: list[tuple[int, str]], names: list[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows, joining a line that stops inside a free-text field with the line that continues it."""
    number, cells = 0, list[str]()
    for next_number, line in body:
        if not line.replace(delimiter, "").strip() and (not cells or len(cells) >= len(names)):
            continue
        more = _split_at_commas(line) if delimiter == "," else line.split(delimiter)
        if _continues(cells, more, names):
            # `more[0]` is the rest of the text that the line break cut, and so is no new field. It is dropped, and that
            # field keeps only its first line.
            cells += more[1:]
        elif line.strip():
            if cells:
                yield number, cells
            number, cells = next_number, more
    if cells:
        yield number, cells


def _continues(cells: list[str], more: list[str], names: list[str]) -> bool:
    """Whether the pieces `more` of a line go on with the row in `cells`, and do not begin a new one."""
    if len(cells) >= len(names):
        # The row has all its fields, so only a last field of free text can go on, in a line with no delimiter.
        return len(more) == 1 and names[-1] in FREE_TEXT
    # A line is a new row if it lacks at most one field, and each piece has its field's shape. It must also hold a
    # delimiter, since a single piece may be any text. Any other line continues a row that has reached free text.
    is_new_row = (
        len(more) >= max(2, len(names) - 1) and first_invalid_column(names[: len(more)], more[: len(names)]) is None
    )
    return not is_new_row and not FREE_TEXT.isdisjoint(names[: len(cells)])


def _split_at_commas(line: str) -> list[str]:
    """Split a line at its commas, except those inside a node range or a resource list, which sacct does not quote."""
    cells: list[list[str]] = []
    # `depth` counts the open brackets, and `resources` has the names so far in the current resource list. No list names
    # a resource twice, so a repeat begins the next cell: `cpu=4,mem=8G,cpu=2` is two lists.
    depth, resources = 0, set[str]()
    for piece in line.split(","):
        resource = piece.partition("=")[0] if _RESOURCE.match(piece) else ""
        if depth > 0 or (resource and resources and resource not in resources):
            cells[-1].append(piece)
        else:
            cells.append([piece])
            resources = set()
        if resource:
            resources.add(resource)
        depth = max(0, depth + piece.count("[") - piece.count("]"))
    return [",".join(pieces) for pieces in cells]


def _readings_with_delimiter_in_text(
    pieces: list[str], names: list[str], delimiter: str, source: Source
) -> list[list[str]]:
    """Return the plausible cells of a row that has more pieces than fields, because a text field holds the delimiter.

    There are no readings, one, or two that differ if the row is ambiguous.
    """
    # Readings differ only if they disagree on a field that is read: the usual ones (USED), the time limit (LIMITS), and
    # the columns that the user names.
    read = USED.union(LIMITS, (name.lower() for name in (source.app_column or "", *source.mapping.values())))
    texts = FREE_TEXT | {"nodelist", "allocgres", "reqgres"} if delimiter == "," else FREE_TEXT
    # First demand that every cell looks as it does on most clusters, and only then allow any that is possible.
    splits = _splits(pieces, names, texts, read, is_usual) or _splits(pieces, names, texts, read, fits)
    return [[delimiter.join(pieces[first:end]) for first, end in pairwise((*split, len(pieces)))] for split in splits]


def _splits(
    pieces: list[str], names: list[str], texts: Collection[str], read: Collection[str], test: Callable[[str, str], bool]
) -> list[_Split]:
    """Find ways to share the pieces among the fields, by dynamic programming over the fields.

    A field in `texts` may take several pieces, and any other takes one that passes `test`. Ways that agree on every
    field in `read` count as one. Two are enough to show that a row is ambiguous, and keeping no more makes the work
    proportional to fields times pieces.

    For example, take the fields jobid, jobname, comment and elapsed, and the row `7|a|b|c|00:10`. The split
    (0, 1, 2, 4) gives the name `a` and the comment `b|c`, and (0, 1, 3, 4) gives `a|b` and `c`. Both are returned if
    the name or the comment is in `read`, and otherwise only the first.
    """
    surplus = len(pieces) - len(names)
    # `ways[next piece][key]` is a split of the fields so far. The key lists what the split gives each field in `read`:
    # the piece itself for a plain field, and the positions of the first and the last piece for a text field.
    # `begun` has the splits in which the current field ends at `position`. A text field keeps those begun at earlier
    # pieces, since it may span several.
    ways: dict[int, dict[tuple[object, ...], _Split]] = {0: {(): ()}}
    for column, name in enumerate(names):
        extended: dict[int, dict[tuple[object, ...], _Split]] = {}
        begun: dict[tuple[object, ...], _Split] = {}
        for position in range(column, column + surplus + 1):
            if name not in texts:
                begun = {}
            if position in ways and (name in texts or test(name, pieces[position])):
                for key, split in ways[position].items():
                    key_entry = position if name in texts else pieces[position]
                    begun.setdefault((*key, key_entry) if name in read else key, (*split, position))
                begun = dict(islice(begun.items(), 2))
            if name in texts and name in read:
                extended[position + 1] = {(*key, position): split for key, split in begun.items()}
            elif begun:
                extended[position + 1] = dict(begun)
        ways = extended
    # Only the splits that use up every piece count.
    return list(ways.get(len(pieces), {}).values())

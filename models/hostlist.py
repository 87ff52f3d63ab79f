"""Expands Slurm's host lists, such as `gpu[01-04,07],login1`, into node names, and folds names into such lists."""

import re
from collections.abc import Iterable
from itertools import groupby, product
from math import prod
from typing import NamedTuple

from pulseplan.models.errors import InputError
from pulseplan.models.limits import MAX_NODES

MAX_NAME_LENGTH = 255

_ENTRY = re.compile(r"(?:[^\[\],\s]++|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


_Range = tuple[int, int, int]  # first, last, and the digits to which numbers are padded with zeros


class _Entry(NamedTuple):
    """Fixed texts with a bracket group between each two."""

    texts: list[str]
    groups: list[list[_Range]]


def expand(text: str) -> list[str]:
    """Return the names in a host list, in written order. Repeats are kept, so that the caller can report them."""
    if names := _plain_names(text):
        return names
    for texts, groups in _parse(text):
        endings = [
            [str(number).zfill(digits) + after for first, last, digits in group for number in range(first, last + 1)]
            for group, after in zip(groups, texts[1:], strict=True)
        ]
        names += map("".join, product(texts[:1], *endings))
    return names


def check(text: str) -> None:
    """Raise the InputError that `expand` would, without making the names."""
    if not _plain_names(text):
        _parse(text)


def fold(names: Iterable[str]) -> str:
    """Return a short host list that expands to these names in this order."""
    entries = []
    for (before, after), run in groupby(map(_split_at_last_number, names), key=lambda parts: (parts[0], parts[2])):
        numbers = [number for _, number, _ in run]
        if len(numbers) > 1 and numbers[0]:  # a name without digits has the number ""
            entries.append(f"{before}[{_fold_numbers(numbers)}]{after}")
        else:
            entries += [before + number + after for number in numbers]
    return ",".join(entries)


def _plain_names(text: str) -> list[str]:
    """Split a valid list without brackets, or return no names for any other list.

    This is a fast path, since large schedules are full of such lists.
    """
    names = [] if "[" in text or "]" in text else text.replace(",", " ").split()
    return names if len(names) <= MAX_NODES and max(map(len, names), default=0) <= MAX_NAME_LENGTH else []


def _parse(text: str) -> list[_Entry]:
    if stray := _ENTRY.sub("", text).replace(",", "").strip():
        raise _list_error(text, f"has an unmatched {stray[0]!r}; write it like gpu[01-04,07]")
    entries = [_parse_entry(entry, text) for entry in _ENTRY.findall(text)]
    if not entries:
        raise _list_error(text, "names no node; write it like gpu[01-04,07]")
    count = sum(prod(sum(last - first + 1 for first, last, _ in group) for group in entry.groups) for entry in entries)
    if count > MAX_NODES:
        raise _list_error(text, f"names more than the limit of {MAX_NODES:,} nodes")
    return entries


def _parse_entry(entry: str, text: str) -> _Entry:
    # Texts and groups alternate: `r[1-2]n[3,5]` gives "r", "1-2", "n", "3,5" and "".
    pieces = _BRACKETS.split(entry)
    texts = pieces[::2]
    groups = [[_parse_range(piece, text) for piece in group.split(",")] for group in pieces[1::2]]
    if sum(map(len, texts)) + len(groups) > MAX_NAME_LENGTH:
        raise _list_error(text, f"has a name of more than {MAX_NAME_LENGTH} characters")
    return _Entry(texts, groups)


def _parse_range(piece: str, text: str) -> _Range:
    match = _RANGE.fullmatch(piece)
    if match is None:
        raise _list_error(text, f"has {piece[:40]!r} in brackets; use numbers and ranges, like [1-4,7]")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise _list_error(text, f"has the falling range {piece.strip()}; put the smaller number first")
    return first, last, len(match[1])


def _list_error(text: str, cause: str) -> InputError:
    shown = text if len(text) <= 60 else text[:57] + "..."
    return InputError(f"host list {shown!r} {cause}")


def _split_at_last_number(name: str) -> tuple[str, str, str]:
    match = _LAST_NUMBER.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, "", "")


def _fold_numbers(numbers: list[str]) -> str:
    """Join consecutive numbers into ranges, as in `01-04,07`. Their padding with zeros must agree."""
    runs = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        first, last = runs[-1]
        if number == str(int(last) + 1).zfill(len(first)):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)

"""The text that a batch system or a monitor printed.

Such programs pass on whatever bytes a user put in a job's name, and cut names in the middle of a character. A stray
byte therefore matters only in a cell that is read.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from pulseplan.data.files import read_text
from pulseplan.models.errors import InputError

STRAY_BYTE = "\N{REPLACEMENT CHARACTER}"

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_LEADING_CHARACTERS = 100


def read_printout(path: str | Path) -> str:
    """The text with line feeds, and with one STRAY_BYTE for each byte that is not UTF-8, so that columns stay put."""
    text = read_text(path, errors="surrogateescape")
    if "\0" in text[:_LEADING_CHARACTERS]:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
    return _ESCAPED_BYTE.sub(STRAY_BYTE, text).replace("\r\n", "\n").replace("\r", "\n")


def refuse_stray_bytes(texts: Iterable[str], what: str, source: str | Path) -> None:
    """Stop at a text that is needed whole, such as an id, or a header that may state a unit."""
    for text in texts:
        if STRAY_BYTE in text:
            raise InputError(f"{source}: the {what} {text[:60]!r} is not UTF-8 text; save the file as UTF-8")

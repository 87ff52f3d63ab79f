"""Read the text that a batch system or a monitor printed, which may not be valid UTF-8.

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


def read_lenient_text(path: str | Path) -> str:
    """Read a file as text, with every line ending as a line feed.

    Each byte that is not UTF-8 becomes one `STRAY_BYTE`, so that fixed-width columns stay aligned.
    """
    text = read_text(path, errors="surrogateescape")
    if "\0" in text[:_LEADING_CHARACTERS]:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
    return _ESCAPED_BYTE.sub(STRAY_BYTE, text).replace("\r\n", "\n").replace("\r", "\n")


def refuse_stray_bytes(texts: Iterable[str], what: str, source: str | Path) -> None:
    """Raise an error if a text that is needed whole, such as an id or a header with a unit, has a `STRAY_BYTE`.

    `what` and `source` name the kind of text and its file in the message.
    """
    for text in texts:
        if STRAY_BYTE in text:
            raise InputError(f"{source}: the {what} {text[:60]!r} is not UTF-8 text; save the file as UTF-8")

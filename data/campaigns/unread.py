"""Report the columns of a table that pulseplan does not read, so that none is ignored silently."""

import re
import warnings
from collections.abc import Mapping

from pulseplan.data.tables import Table
from pulseplan.models.errors import InputError, PulseplanWarning


def words_of(header: str) -> list[str]:
    """The words of a header in lower case, however they are joined: `DueDate`, `due_date` or `Due (date)`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", header).casefold())


def report_unread(table: Table, meant: Mapping[str, str | None], fixes: Mapping[str, str], fate: str) -> None:
    """Refuse the unread columns that look like a constraint, all at once, and name the other unread ones in a warning.

    `meant` maps every unread header to the name that it may stand for, or to None. `fixes` maps each header to refuse
    to the advice for it. `fate` tells the user what becomes of the others, such as "not read".
    """
    harmless = [
        f"{header!r} (did you mean {name!r}?)" if name else repr(header)
        for header, name in meant.items()
        if header not in fixes
    ]
    if harmless:
        subject = "this column is" if len(harmless) == 1 else "these columns are"
        warnings.warn(f"{table.source}: {subject} {fate}: {', '.join(harmless)}", PulseplanWarning, stacklevel=3)
    if fixes:
        advice = "; ".join(f"for {header!r}, {fix}" for header, fix in fixes.items())
        raise InputError(
            f"{table.source}: what looks like a constraint would not be read: {advice}. "
            "To keep such a column as a note, begin its name with note_"
        )

"""Remove the lines that a driver or a shell wrote among the readings of a log."""

import re
import warnings

from pulseplan.models.errors import PulseplanWarning

# Outside square brackets, which nvidia-smi puts around the error of a single cell.
_SENTENCE = re.compile(r"[A-Za-z]{2,} [A-Za-z]+ [A-Za-z]{2,}|(?i:error|fail|warning)")
_BRACKETED = re.compile(r"\[[^\]]*\]")


def without_messages(rows: str, separator: str, source: str, *, lines_above: int) -> str:
    """Return the rows of a delimited log with each message replaced by an empty line, and warn if there were any.

    The empty lines let the other rows keep their numbers. `lines_above` is the number of lines before `rows`.
    """
    mark = re.escape(separator)
    has_reading = rf'.*?{mark} *"?[-+]?\d[\d.,]*(?: ?[^\s\d{mark}]{{1,3}})?"? *(?:{mark}|$)'
    found: list[re.Match[str]] = []

    def blank_out(line: re.Match[str]) -> str:
        is_one_cell = not line[0].partition(separator)[2].strip(f"{separator} ")
        if not is_one_cell and not _SENTENCE.search(_BRACKETED.sub("", line[0])):
            return line[0]
        found.append(line)
        return ""

    kept = re.sub(rf"(?m)^(?!{has_reading})(?=.*?[A-Za-z]).+$", blank_out, rows)
    if found:
        number = lines_above + rows.count("\n", 0, found[0].start()) + 1
        warnings.warn(
            f"{source}, line {number}: skipped a message among the readings (lines like this: {len(found):,}): "
            f"{found[0][0].strip()[:120]!r}",
            PulseplanWarning,
            stacklevel=2,
        )
    return kept

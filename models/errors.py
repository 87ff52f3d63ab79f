"""The errors and the warning that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that is malformed or past a limit. The message gives the file, row or key, the cause and the fix."""


class PulseplanWarning(UserWarning):
    """Something was assumed or ignored that the user should know about."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Word the advice for an unknown name: the nearest known name, or else a list of the first few."""
    by_folded = {choice.casefold(): choice for choice in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[nearest[0]]!r}?"
    choices = list(by_folded.values())
    if not choices:
        return "none is defined"
    return "use one of " + ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")

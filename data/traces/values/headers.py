"""What a column's header says about its cells: its words, and the unit among them."""

import re
from collections.abc import Collection

from pulseplan.data.traces.values.cells import UNITS_S

_CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")  # two small letters, so that kWh and mW stay whole
_PREFIX = re.compile(r"\b(nano|micro|milli|kilo|mega|giga) (?=sec|watt|joule|hertz)")
_WATT_TIMES = re.compile(r"\b([kmu]?w|[a-z]*watt)s? (h|hours?)\b")
_QUALIFIERS = frozenset(("mean", "avg", "average", "median", "max", "total", "used", "req", "requested"))
# Ahead of other words these mean something else, as in min_runtime, second_attempt or day_of_week.
_UNITS_ONLY_AT_THE_END = frozenset(("s", "m", "h", "d", "w", "us", "min", "second", "minute", "hour", "day", "week"))


def header_words(header: str) -> list[str]:
    """Split a header into lower-case words. A unit stays one word: `Energy (kW·h)` gives energy and kwh."""
    folded = _CAMEL_CASE.sub(" ", header).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    spaced = " ".join(re.findall(r"[a-z0-9]+", folded))
    return _WATT_TIMES.sub(r"\1\2", _PREFIX.sub(r"\1", spaced)).split()


def stated_unit(header: str, units: Collection[str]) -> str | None:
    """The last word of the header that is one of `units`."""
    return next((word for word in reversed(header_words(header)) if word in units), None)


def stated_time_unit(header: str) -> str | None:
    """The key of UNITS_S that the header states, as `Duration (min)`, `elapsedHours` and `hours_used` do."""
    words = [word for word in header_words(header) if word not in _QUALIFIERS]
    if "".join(words) == "timelimitraw":
        return "min"  # the one raw time of sacct that is not in seconds
    # A header that is just one letter, such as `d`, is a name and not a unit.
    if words and words[-1] in UNITS_S and (len(words) > 1 or len(words[0]) > 1):
        return words[-1]
    return stated_unit(header, UNITS_S.keys() - _UNITS_ONLY_AT_THE_END)


def stated_clock_form(header: str) -> str | None:
    """Return "hours:minutes" or "minutes:seconds" if the header says which of them 10:30 is, or else None."""
    form = re.search(r"(?<![a-z:])(?:(hh?:mm?)|mm?:ss?)(?![a-z:])", header.lower())
    if form is None:
        return None
    return "hours:minutes" if form[1] else "minutes:seconds"


def states_utc(header: str) -> bool:
    """Whether the last word of a header is UTC or GMT."""
    words = header_words(header)
    return bool(words) and words[-1] in ("utc", "gmt")

"""Parse single cells of a trace. Each parser gives NaN for an empty cell and raises ValueError for a bad one."""

import re
from math import isnan, nan

# The seconds in each unit of time, by every usual spelling.
UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
UNITS_S |= {
    word + plural: UNITS_S[word[0]]
    for word in ("sec", "second", "min", "minute", "hr", "hour", "day", "week")
    for plural in ("", "s")
}
UNITS_S |= {
    word + plural: UNITS_S[symbol]
    for symbol, prefix in (("ms", "milli"), ("us", "micro"), ("ns", "nano"))
    for word in (f"{symbol}ec", f"{prefix}sec", f"{prefix}second")
    for plural in ("", "s")
}
UNITS_S |= {"millis": 1e-3, "micros": 1e-6, "nanos": 1e-9}

# Slurm's NO_VAL and INFINITE are the two largest values of an unsigned field, and other tools cut them to a signed one.
NO_VALUES_32_BIT = (2**32 - 2, 2**32 - 1, 2**31 - 1)
NO_VALUE_RANGE_64_BIT = (9.2e18, 1.85e19)  # from 2**63 to 2**64 and a little more, since floats and spreadsheets round

_DECIMAL = r"\d{1,20}(?:\.\d{1,12})?"
_CLOCK = re.compile(rf"(?:(\d{{1,15}})(?:-| days?,? ))?(?:(\d{{1,9}}):)?(\d{{1,9}}):({_DECIMAL})")
_AMOUNT = re.compile(rf"({_DECIMAL}) ?({'|'.join(sorted(UNITS_S, key=len, reverse=True))}) ?")
_COUNT = re.compile(rf"({_DECIMAL})([KMG]?)(?:-[\dK]+)?")
_MULTIPLES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}


def first_known(*values: float) -> float:
    """Return the first value that is not NaN, or NaN if there is none."""
    return next((value for value in values if not isnan(value)), nan)


def unless_no_value(value: float) -> float:
    """Return the value, or NaN if it is a sentinel that stands for "no value" or "infinite"."""
    low, high = NO_VALUE_RANGE_64_BIT
    return nan if value in NO_VALUES_32_BIT or low <= value <= high else value


def seconds(text: str) -> float:
    """Parse a plain decimal number of seconds."""
    if text and not re.fullmatch(_DECIMAL, text):
        raise ValueError(f"{text[:40]!r} is not a number of seconds; correct it or remove the line")
    return unless_no_value(float(text or nan))


def duration_s(text: str) -> float:
    """Parse a duration into seconds: a plain number, `[days-][hours:]minutes:seconds`, or a text such as `1h30m`."""
    if not text or re.fullmatch(_DECIMAL, text):
        return seconds(text)
    if (clock := _CLOCK.fullmatch(text)) and (clock[2] or not clock[1]):  # days (group 1) need hours (group 2)
        total_s = sum(float(part or 0) * UNITS_S[unit] for part, unit in zip(clock.groups(), "dhms", strict=True))
        return total_s if total_s < min(NO_VALUES_32_BIT) else nan  # sacct spells "no value" out as 49710-06:28:14
    # Case folding turns the micro sign into a Greek mu, so this covers both ways of writing microseconds.
    amounts = text.casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    if _AMOUNT.sub("", amounts):
        raise ValueError(f"{text[:40]!r} is not a duration; write it like 5400, 90m, 1.5h or 1-02:30:00")
    return sum(float(amount) * UNITS_S[unit] for amount, unit in _AMOUNT.findall(amounts))


def count(text: str) -> float:
    """Parse a count as Slurm writes it: 2048 may be 2K, and a waiting job may ask for a range, 2-4, which gives 2."""
    if not text:
        return nan
    match = _COUNT.fullmatch(text)
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a count; write a whole number")
    amount = round(float(match[1]) * _MULTIPLES[match[2]])
    return amount if amount < min(NO_VALUES_32_BIT) else nan  # "no value", which may be rounded to 4G

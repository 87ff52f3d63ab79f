"""Read values from a JSON trace by dotted key."""

import json
from math import isfinite, nan
from typing import Any

from pulseplan.data.traces.records import Source
from pulseplan.data.traces.values.cells import unless_no_value
from pulseplan.models.errors import InputError, suggest


def parse_document(text: str, source: Source) -> dict[str, Any]:
    """Parse a JSON trace, and check that it is an object with a list under `jobs`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source.path}: not valid JSON ({error}); export it again, whole") from None
    if not isinstance(document, dict) or not isinstance(document.get("jobs"), list):
        raise InputError(
            f"{source.path}: no 'jobs' list at the top level; "
            "give the output of sacct --json or a Batsim workload, or save the jobs as a CSV table"
        )
    return document


def lookup(value: object, key: str) -> object:
    """The value at a key such as `time.elapsed`, or None."""
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def label(parent: object, key: str) -> str:
    """Return the value at a dotted key as text, which is empty if it is absent. A whole number has no decimals."""
    value = lookup(parent, key)
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def figure(parent: object, key: str) -> float:
    """Return the number at a dotted key, or raise ValueError if something else is there.

    It is NaN if it is absent, negative or has all bits set, which is how Slurm and Batsim say "none".
    """
    text = label(parent, key)
    try:
        value = float(text or -1)
    except ValueError:
        value = nan
    if not isfinite(value):
        raise ValueError(f"{key} is {text[:40]!r}; write a number")
    return unless_no_value(value) if value >= 0 else nan


def check_key(jobs: list[object], source: Source) -> None:
    """Raise an `InputError` if --app-column names a key that no job has."""
    key = source.app_column
    if key and jobs and all(lookup(job, key) is None for job in jobs):
        known = jobs[0] if isinstance(jobs[0], dict) else {}
        raise InputError(f"{source.path}: no job has {key!r}; {suggest(key, known)}")

"""The job fields that a table can give, and the headers by which each is recognised without --map."""

import re
from itertools import product

from pulseplan.data.traces.values.cells import UNITS_S
from pulseplan.data.traces.values.headers import header_words


def _counts(*nouns: str) -> tuple[str, ...]:
    """Spell out the headers for a count of `nouns`: first as allocated, then plain, then as requested."""
    numbers = ("num", "n", "nb", "numberof", "count", "total", "")
    return tuple(
        "".join(words)
        for stage, number, noun in product(("alloc", "allocated", "used", "", "req", "requested"), numbers, nouns)
        for words in ((number, noun, stage), (stage, number, noun), (noun, number, stage))
    )


def _times(*events: str) -> tuple[str, ...]:
    """Spell out the headers for the time of these events, such as `submittime` and `submittedat`."""
    endings = ("time", "", "at", "timestamp", "ts", "date", "datetime")
    return tuple(name for event in events for name in (*(event + ending for ending in endings), "time" + event))


# The headers of each field, as `_key` gives them.
# Letters and digits only, the likeliest first. `walltime` is absent, since it is as often the limit.
HEADERS: dict[str, tuple[str, ...]] = {
    "id": ("jobid", "id", "idjob", "jobnumber", "job", "jobidraw", "taskid", "jobname", "name"),
    "submit": _times("submit", "submitted", "submission", "sub", "release", "arrival", "creation", "created", "queued"),
    "start": _times("start", "started", "starting", "begin", "scheduled"),
    "end": _times("end", "ended", "finish", "finished", "completion", "completed"),
    "runtime": ("runtime", "duration", "elapsedraw", "elapsed", "elapsedtime", "executiontime", "exectime"),
    "time_limit": (
        *("timelimitraw", "timelimit", "walltimelimit", "requestedtime", "timerequested", "reqtime", "timereq"),
        *("requestedwalltime", "walltimerequested", "reqwalltime", "walltimereq", "wallclockreq", "reqwallclock"),
    ),
    "deadline": _times("deadline", "due"),
    "processors": (
        *_counts("processors", "procs", "cpus", "cores", "resources"),
        "cpunum",
        "numcpu",
        "cpucount",
        "cpu",
    ),
    "nodes": (*_counts("nodes"), "nodenum", "nodecount", "numnode", "nodect"),
    "gpus": (*_counts("gpus", "gpu"), "alloctres", "tresalloc", "allocgres"),
    "gpus_per_node": ("gpuspernode", "gpupernode"),
    "user": ("user", "username", "userid", "iduser", "uid", "owner"),
    "account": ("account", "accountname", "project", "projectid", "projectname"),
    "name": ("jobname", "name"),
}
_TIMED = ("submit", "start", "end", "runtime", "time_limit", "deadline")
_ALL_NAMES = frozenset(name for names in HEADERS.values() for name in names)
_UNIT_WORDS = frozenset((*UNITS_S, "utc", "gmt", "hh", "mm", "ss"))


def recognise(headers: list[str]) -> dict[str, str]:
    """Return the likeliest header for each field that has one.

    Only the headers of times may end in a unit, since `gpu_hours` is no count of GPUs.
    """
    # The headers are reversed so that, of several with the same key, the first one wins.
    whole = {_key(header): header for header in reversed(headers)}
    with_units = {_key(header, drop_unit=True): header for header in reversed(headers)} | whole
    found = {}
    for field, names in HEADERS.items():
        by_key = with_units if field in _TIMED else whole
        if header := next((by_key[name] for name in names if name in by_key), None):
            found[field] = header
    return found


def likely_headers(text: str) -> list[str]:
    """Return the cells in a text that are known headers. They serve to tell the header row from a title."""
    return [cell for cell in set(re.split(r'[,;|\t\n"]', text)) if _key(cell, drop_unit=True) in _ALL_NAMES]


def _key(header: str, *, drop_unit: bool = False) -> str:
    """Reduce a header to its lower-case letters and digits, so that `Job ID` and `job_id` compare equal."""
    words = header_words(header)
    # This turns `Runtime in seconds` into `runtime`, and `Elapsed (hh:mm:ss)` into `elapsed`.
    while drop_unit and len(words) > 1 and (words[-1] in _UNIT_WORDS or words[-1] == "in"):
        words.pop()
    return "".join(words)

"""Read what a script tells the planner in comment lines, such as `#PULSEPLAN app=compute deadline=12h`."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from math import nan

from pulseplan.data.scripts.dependencies import AFTER_ANY, AFTER_OK, AFTER_SAME_TASK
from pulseplan.data.traces.options import When, parse_duration_s, parse_moment
from pulseplan.models.errors import InputError, suggest

PREFIX = "#PULSEPLAN"
# A line of settings begins with PREFIX. Another spelling, such as `# pulseplan`, counts only if `key=` follows, since
# it may also begin an ordinary comment. The group is the rest of the line.
_LINE = re.compile(rf"\s*(?:{PREFIX}\b:?|#\s*(?i:pulseplan):?(?=\s+[\w-]+\s*=))(.*)")
_KIND_OF_DEPENDENCY = {"after": AFTER_OK, "after_any": AFTER_ANY, "after_same_task": AFTER_SAME_TASK}
_KEYS = ("app", "runtime", "deadline", *_KIND_OF_DEPENDENCY)


@dataclass
class Comments:
    """The settings in a script's comment lines. What they leave out is empty, NaN or None."""

    app: str = ""
    runtime_s: float = nan
    deadline: When | None = None  # a date or a duration
    dependencies: list[str] = field(default_factory=list)  # each as a kind and a script's name: `afterok:prepare`


def read_comments(script: str, zone: tzinfo | None) -> Comments:
    """Read the settings from anywhere in a script. A date without an offset is in `zone`, or else in UTC."""
    comments = Comments()
    for key, value in _settings(script):
        option = f"{PREFIX} {key}"
        if key == "app":
            comments.app = value
        elif key == "deadline":
            comments.deadline = parse_moment(value, option, zone)
        elif key == "runtime":
            comments.runtime_s = _runtime_s(value, option)
        elif key in _KIND_OF_DEPENDENCY:
            comments.dependencies += [f"{_KIND_OF_DEPENDENCY[key]}:{name}" for name in value.split(",") if name]
        else:
            raise InputError(f"{PREFIX} has no setting {key!r}; {suggest(key, _KEYS)}")
    return comments


def _settings(script: str) -> Iterator[tuple[str, str]]:
    for line in script.splitlines():
        if not (match := _LINE.fullmatch(line)):
            continue
        try:
            words = shlex.split(match[1], comments=True)
        except ValueError as error:
            raise InputError(f"the line {line!r} cannot be read ({error}); correct it") from None
        for word in words:
            key, _, value = word.lstrip("-").partition("=")
            if not key or not value or "=" in value or value.endswith(","):
                fix = "write them like app=compute after=a,b deadline=2030-01-31T08:00, with spaces only between them"
                raise InputError(f"{word!r} in the line {line!r} is no setting; {fix}")
            yield key.lower().replace("-", "_"), value


def _runtime_s(value: str, option: str) -> float:
    if re.fullmatch(r"[\d.]+", value):  # Slurm would read minutes, and PBS seconds
        raise InputError(f"{option}: {value} has no unit; write it like {value}m or {value}s")
    if not (runtime_s := parse_duration_s(value, option)):
        raise InputError(f"{option}: {value} is no time at all; give the run time at the top clock")
    return runtime_s

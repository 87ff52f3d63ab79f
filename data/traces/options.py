"""Parse and check the options of `import_jobs`. Messages name them as the command line does."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from math import isfinite, nan
from typing import NamedTuple

from pulseplan.data.traces.formats.column_names import HEADERS
from pulseplan.data.traces.values.cells import duration_s
from pulseplan.models.errors import InputError, suggest

Duration = float | str  # seconds, or a text such as 90m
Moment = datetime | float | str  # a date, or a duration from some origin


class When(NamedTuple):
    """A parsed time option: either a date, or a duration from an origin that depends on the option."""

    seconds: float
    is_date: bool  # Unix seconds, or else seconds from some origin


def parse_duration_s(value: Duration, option: str) -> float:
    """Parse a number of seconds or a text such as 90m. `option` names it in messages."""
    try:
        seconds = duration_s(value.strip()) if isinstance(value, str) else float(value)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not (isfinite(seconds) and seconds >= 0):
        raise InputError(f"{option}: {value!r} is not a duration; give seconds from 0 up, or write it like 90m")
    return seconds


def parse_moment(value: Moment | None, option: str, zone: tzinfo | None) -> When | None:
    """Parse a date or a duration. A date without an offset is in `zone`, or else in UTC. None gives None."""
    if value is None:
        return None
    if isinstance(value, str):
        text = value.strip()
        if text[-1:].islower() and text[:1].isdigit() and "-" not in text:  # a number and a unit, as in 7d
            return When(parse_duration_s(text, option), is_date=False)
        try:
            value = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"{option}: {text!r} is neither a date nor a duration; write it like 2024-03-01, 2024-03-01T08:00 or 7d"
            ) from None
    if isinstance(value, datetime):
        return When(value.replace(tzinfo=value.tzinfo or zone or UTC).timestamp(), is_date=True)
    return When(parse_duration_s(value, option), is_date=False)


def check_range(value: float | None, option: str, lowest: float, highest: float) -> None:
    """Raise an `InputError` if the option is given and lies outside the closed range."""
    if value is not None and not lowest <= value <= highest:
        raise InputError(f"{option}: {value} is out of range; give a number from {lowest:,} to {highest:,}")


def parse_columns(columns: str | Sequence[str] | None) -> tuple[str, ...]:
    """Parse --columns or --user, which is a list of names or one text with commas between them."""
    names = columns.strip(", ").split(",") if isinstance(columns, str) else columns or ()
    return tuple(name.strip() for name in names)


def parse_mapping(mapping: Mapping[str, str] | Sequence[str] | None, further: Sequence[str] = ()) -> dict[str, str]:
    """Parse --map into the column for each field, from a dict or from texts such as `runtime=Wall,gpus=Cards`.

    `further` are fields that the command takes besides those of every trace.
    """
    if not isinstance(mapping, Mapping):
        texts = [mapping] if isinstance(mapping, str) else mapping or ()
        pairs = [pair.partition("=") for text in texts for pair in text.split(",")]
        if bare := [field for field, sign, _ in pairs if not sign]:
            raise InputError(f"--map: {bare[0]!r} names no column; write FIELD=COLUMN, such as runtime=Wall")
        mapping = {field.strip().lower(): column.strip() for field, _, column in pairs}
    for field in mapping:
        if field not in HEADERS and field not in further:
            fix = "use --app-column" if field == "app" else suggest(field, [*HEADERS, *further])
            raise InputError(f"--map: unknown field {field!r}; {fix}")
    return dict(mapping)


def parse_app_weights(app: str | Mapping[str, float]) -> dict[str, float]:
    """Parse --app into a weight for each app, from one name or a mix such as `compute=2,memory`.

    An app without a weight has 1.
    """
    if isinstance(app, str):
        entries = [entry.partition("=") for entry in app.split(",")]
        weights = {name.strip(): _number(weight) if sign else 1.0 for name, sign, weight in entries}
    else:
        weights = dict(app)
    if "" in weights or not all(0 <= weight < 1e12 for weight in weights.values()) or not any(weights.values()):
        raise InputError(f"--app: cannot use {app!r}; give a name, or names and weights such as compute=2,memory=1")
    return weights


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return nan

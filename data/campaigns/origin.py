"""Record where settings come from, so that an error can name the file and the key."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TypeVar

import numpy as np
import pandas as pd
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pulseplan.data.campaigns.schema import EACH, ONE, Section
from pulseplan.models.errors import InputError

_Section = TypeVar("_Section", bound=Section)

# What a value must be, for each type of pydantic's errors.
_EXPECTED = {
    "float_type": "a number, without quotes or a unit",
    "int_type": "a whole number, without quotes",
    "bool_type": "true or false, without quotes",
    "string_type": "text in quotes",
    "string_too_short": "a name",
    "list_type": "a list in square brackets",
    "dict_type": "a table of keys",
    "model_type": "a table of keys",
    "finite_number": "a finite number",
    "greater_than": "a number above {gt:,.15g}",
    "greater_than_equal": "a number of at least {ge:,.15g}",
    "less_than_equal": "a number up to the limit of {le:,.15g}",
    "too_short": "at least one entry",
    "too_long": "no more than the limit of {max_length:,} entries",
}


@dataclass(frozen=True)
class Origin:
    """The source of some settings: a file, or a caller's dict."""

    name: str  # as messages call it
    folder: Path  # what its paths are relative to

    def error(self, key: str, cause: str, fix: str) -> InputError:
        """Return the InputError `<name>, key <key>: <cause>; <fix>`."""
        return InputError(f"{self.name}, key {key}: {cause}; {fix}")

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Put this source and key in front of any InputError that is raised inside the block."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}, key {key}: {error}") from None

    def validate(self, schema: type[_Section], settings: Mapping[str, object]) -> _Section:
        """Validate settings against a pydantic model, and turn its first complaint into an InputError."""
        try:
            return schema.model_validate(_plain(settings))
        except ValidationError as error:
            raise self._explain(error.errors()[0]) from None

    def _explain(self, problem: ErrorDetails) -> InputError:
        context, given = problem.get("ctx", {}), problem["input"]
        # `Section` raises this type of error itself, with the key and a suggested fix in the context.
        if problem["type"] == "unknown_key":
            return self.error(_key(*problem["loc"], context["key"]), "this key is unknown here", context["fix"])
        key = _key(*problem["loc"])
        if problem["type"] == "missing":
            return self.error(key, "this key is missing", "add it")
        if isinstance(given, float) and math.isnan(given):
            return self.error(key, "nan is not a number", "write the real figure")
        if problem["type"] in _EXPECTED:
            expected = _EXPECTED[problem["type"]].format(**context)
        else:
            expected = problem["msg"].removeprefix("Input should be ")
        if problem["loc"][-1:] == ("racks",) and isinstance(given, dict):
            expected = "one table for each rack, headed in double brackets as [[sites.NAME.racks]]"
        return self.error(key, f"{_shown(given)} is not allowed", f"it must be {expected}")


def _key(*steps: str | int) -> str:
    """Write a pydantic location as a key such as `sites.hall.racks[2].tau_s`, with entries counted from 1."""
    # ONE and EACH are the tags of a key that takes one number or a list, and no part of its name.
    parts = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps if step not in (ONE, EACH))
    return "".join(parts).removeprefix(".")


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'table'} of {len(value):,} entries"
    return f"{value!r:.60}" if isinstance(value, str) else f"{value!s:.60}"


def _plain(value: object) -> object:
    """Convert what a Python caller may pass, such as tuples, arrays and paths, to the types that TOML gives."""
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.ndarray | np.number | np.bool_ | pd.Series):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else value

"""A schedule: where each job runs, when, and at which clock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError
from pulseplan.models.showing import as_html

NUMBER_COLUMNS = ("start_s", "end_s", "clock_mhz")
PULSE_COLUMNS = ("job", "nodes", *NUMBER_COLUMNS)
OPTIONAL_COLUMNS = ("variant", "segment")
TABLE_COLUMNS = {
    "fans": ("nodes", "start_s", "end_s", "level"),
    "supply": ("site", "start_s", "end_s", "supply_c"),
    "transfers": ("job", "from_site", "to_site", "start_s", "end_s", "size_gb"),
}
LABELS = ("job", "nodes", "site", "from_site", "to_site", *OPTIONAL_COLUMNS)


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """A set of readable tables, tied to no campaign. Make one with `from_frame`; `replay` says if it is valid."""

    pulses: pd.DataFrame  # PULSE_COLUMNS and any OPTIONAL_COLUMNS: labels are text, and the rest finite floats
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # those of TABLE_COLUMNS that have rows
    files: tuple[Path, ...] = ()  # that it was read from, which no output may replace

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        fans: pd.DataFrame | None = None,
        supply: pd.DataFrame | None = None,
        transfers: pd.DataFrame | None = None,
    ) -> "Schedule":
        """One row a pulse, in any order: `job`, `nodes`, `start_s`, `end_s`, `clock_mhz`, and `variant` or `segment`.

        `nodes` is a host list or a list of names. Other columns are ignored. Errors name a row by its index label.
        """
        pulses = _checked(frame, PULSE_COLUMNS)
        for name in OPTIONAL_COLUMNS:
            if list(frame.columns).count(name) == 1:
                pulses[name] = pd.Series(_texts(frame, name), dtype=str)
        tables = {}
        for name, given in {"fans": fans, "supply": supply, "transfers": transfers}.items():
            try:
                if given is not None and len(table := _checked(given, TABLE_COLUMNS[name])):
                    tables[name] = table
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return cls(pulses, tables)

    def to_frame(self) -> pd.DataFrame:
        """A copy of the pulses. A column of whole numbers holds integers, so it is written without `.0`."""
        whole = [name for name in NUMBER_COLUMNS if _all_whole(self.pulses[name].to_numpy())]
        return self.pulses.astype(dict.fromkeys(whole, np.int64))

    def with_table(self, name: str, rows: list[tuple[object, ...]]) -> "Schedule":
        """With these rows in place of one of its other tables."""
        return Schedule.from_frame(
            self.pulses, **{**self.tables, name: pd.DataFrame(rows, columns=TABLE_COLUMNS[name])}
        )

    def __repr__(self) -> str:
        return f"Schedule({self.pulses['job'].nunique()} jobs, {len(self.pulses)} pulses)"

    def _repr_html_(self) -> str:
        return as_html({"jobs": self.pulses["job"].nunique(), "pulses": len(self.pulses)}, self.to_frame())


def _checked(frame: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"a schedule is made from a pandas DataFrame, not from {type(frame).__name__}")
    present = list(frame.columns)
    for name in columns:
        if name not in present:
            raise InputError(f"the schedule has no column {name!r}; it needs {', '.join(columns)}")
        if present.count(name) > 1:
            raise InputError(f"the schedule has the column {name!r} more than once; keep one")
    labels = {
        name: _host_lists(frame) if name == "nodes" else _names(frame, name) for name in columns if name in LABELS
    }
    texts = {name: pd.Series(cells, dtype=str) for name, cells in labels.items()}
    return pd.DataFrame(texts | {name: _numbers(frame, name) for name in columns if name not in LABELS})


def _refusal(frame: pd.DataFrame, row: int, cause: str) -> InputError:
    return InputError(f"schedule row {frame.index[row]}: {cause}")


def _texts(frame: pd.DataFrame, name: str) -> list[str]:
    # pandas turns numeric ids into floats on the slightest occasion.
    return [
        "" if blank else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for cell, blank in zip(frame[name].tolist(), frame[name].isna().tolist(), strict=True)
    ]


def _names(frame: pd.DataFrame, name: str) -> list[str]:
    texts = _texts(frame, name)
    for row, text in enumerate(texts):
        if not text.strip():
            fix = "give the id of a job" if name == "job" else "give the name of a site"
            raise _refusal(frame, row, f"{name} is blank; {fix}")
    return texts


def _host_lists(frame: pd.DataFrame) -> list[str]:
    texts = []
    checked = set()
    for row, (cell, blank) in enumerate(zip(frame["nodes"].tolist(), frame["nodes"].isna().tolist(), strict=True)):
        if blank:
            raise _refusal(frame, row, "nodes is blank; give a host list such as gpu[1-4]")
        is_list = isinstance(cell, Iterable) and not isinstance(cell, str)
        text = hostlist.fold(map(str, cell)) if is_list else str(cell)
        if text not in checked:
            try:
                hostlist.check(text)
            except InputError as error:
                raise _refusal(frame, row, str(error)) from None
            checked.add(text)
        texts.append(text)
    return texts


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    cells = frame[name]
    # Going through text keeps timestamps, durations and booleans from passing as numbers.
    parsed = cells if cells.dtype.kind in "iuf" else pd.to_numeric(cells.astype(str), errors="coerce")
    numbers: Floats = parsed.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    if not (finite := np.isfinite(numbers)).all():
        row = int(finite.argmin())
        found = "blank" if cells.isna().iloc[row] else repr(str(cells.iloc[row]))
        raise _refusal(frame, row, f"{name} is {found}; give a finite number")
    return numbers


def _all_whole(numbers: Floats) -> bool:
    return bool(np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)))

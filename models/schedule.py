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
OPTIONAL_COLUMNS = ("variant", "segment")  # the app's memory strategy, and a label that changes at each restart
# The tables of the levers, beside that of the pulses.
TABLE_COLUMNS = {
    "fans": ("nodes", "start_s", "end_s", "level"),
    "supply": ("site", "start_s", "end_s", "supply_c"),
    "transfers": ("job", "from_site", "to_site", "start_s", "end_s", "size_gb"),
}
# The columns that hold text. All others hold numbers.
LABELS = ("job", "nodes", "site", "from_site", "to_site", *OPTIONAL_COLUMNS)


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """A plan as tables: where each job runs, when, and at which clock.

    It is tied to no campaign. Make one with `from_frame` or `read_schedule`; `replay` says whether it is valid.

    Attributes:
        pulses: One row a pulse, with `job`, `nodes`, `start_s`, `end_s`, `clock_mhz`, and perhaps `variant` and
            `segment`.
        tables: The `fans`, `supply` and `transfers` tables by name, where they have rows.
        files: The files that it was read from, which no output may replace.
    """

    pulses: pd.DataFrame  # PULSE_COLUMNS and any OPTIONAL_COLUMNS: labels are text, and the rest finite floats
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # those of TABLE_COLUMNS that have rows
    files: tuple[Path, ...] = ()

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        fans: pd.DataFrame | None = None,
        supply: pd.DataFrame | None = None,
        transfers: pd.DataFrame | None = None,
    ) -> "Schedule":
        """Make a schedule from pandas tables. Columns other than those below are ignored.

        Args:
            frame: One row a pulse, in any order, with `job`, `nodes`, `start_s`, `end_s` and `clock_mhz`, and
                optionally `variant` and `segment`. `nodes` is a host list or a list of names.
            fans: The fan levels, with `nodes`, `start_s`, `end_s` and `level`.
            supply: The supply air temperatures, with `site`, `start_s`, `end_s` and `supply_c`.
            transfers: The data transfers, with `job`, `from_site`, `to_site`, `start_s`, `end_s` and `size_gb`.

        Returns:
            A schedule that holds copies of the tables. It has not been checked against any campaign.

        Raises:
            InputError: If a column is missing or repeated, or a cell is unreadable. A row is named by its index label.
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
        """Return a copy of the pulses. A column of whole numbers holds integers, so it is written without `.0`."""
        whole = [name for name in NUMBER_COLUMNS if _all_whole(self.pulses[name].to_numpy())]
        return self.pulses.astype(dict.fromkeys(whole, np.int64))

    def with_table(self, name: str, rows: list[tuple[object, ...]]) -> "Schedule":
        """Return a copy in which one of the optional tables has these rows.

        Args:
            name: `"fans"`, `"supply"` or `"transfers"`.
            rows: Tuples in the order of that table's columns. With none, the copy has no such table.
        """
        return Schedule.from_frame(
            self.pulses, **{**self.tables, name: pd.DataFrame(rows, columns=TABLE_COLUMNS[name])}
        )

    def __repr__(self) -> str:
        return f"Schedule({self.pulses['job'].nunique()} jobs, {len(self.pulses)} pulses)"

    def _repr_html_(self) -> str:
        return as_html({"jobs": self.pulses["job"].nunique(), "pulses": len(self.pulses)}, self.to_frame())


def _checked(frame: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    """Copy these columns, with labels as text and the rest as finite floats, or raise InputError."""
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


def _row_error(frame: pd.DataFrame, row: int, cause: str) -> InputError:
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
            raise _row_error(frame, row, f"{name} is blank; {fix}")
    return texts


def _host_lists(frame: pd.DataFrame) -> list[str]:
    texts = []
    checked = set()
    for row, (cell, blank) in enumerate(zip(frame["nodes"].tolist(), frame["nodes"].isna().tolist(), strict=True)):
        if blank:
            raise _row_error(frame, row, "nodes is blank; give a host list such as gpu[1-4]")
        is_list = isinstance(cell, Iterable) and not isinstance(cell, str)
        text = hostlist.fold(map(str, cell)) if is_list else str(cell)
        if text not in checked:
            try:
                hostlist.check(text)
            except InputError as error:
                raise _row_error(frame, row, str(error)) from None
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
        raise _row_error(frame, row, f"{name} is {found}; give a finite number")
    return numbers


def _all_whole(numbers: Floats) -> bool:
    return bool(np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)))

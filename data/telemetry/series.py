"""Logs as one series of readings for each GPU, or for each node."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import is_text
from pulseplan.data.telemetry.fields import find_columns, words_of
from pulseplan.data.telemetry.layouts import log_table
from pulseplan.data.traces.values.columns import Column, durations_s
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.errors import InputError, PulseplanWarning

_NO_READING = r"(?i)^(\[.*\]|n/?a|nan|null|none|err!|-+|unknown error|not supported)$"
_TEMPERATURES, _POWERS = ("temperature", "inlet", "supply"), ("power", "node_power")
_RANGE_C, _MOST_W = (-40, 130), {"power": 50_000, "node_power": 500_000}
_UNIX_S = 1e9  # since 2001; milliseconds and finer are a thousand times that, and so on
_DAY_S = 86_400


@dataclass(frozen=True)
class LogOptions:
    interval_s: float | None = None  # between readings, for a log without times
    columns: Sequence[str] = ()  # for a log without a header
    mapping: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None


@dataclass(frozen=True, eq=False)
class Series:
    path: Path
    node: str  # empty if the log does not say
    gpu: str
    readings: pd.DataFrame  # by rising time in seconds; a column for each field, in C or W, and NaN for none
    is_dated: bool  # whether times are Unix times
    cards: int  # how many different cards went by this GPU's number

    @property
    def node_name(self) -> str:
        return self.node or self.path.name.removesuffix(".gz").rsplit(".", 1)[0]


def read_logs(
    paths: Sequence[Path], options: LogOptions, needs: Sequence[str], *, by_node: bool = False
) -> list[Series]:
    """`needs` are the fields that each log must have. With `by_node`, the only power in a log is the node's."""
    if options.interval_s is not None and not 0 < options.interval_s < math.inf:
        raise InputError(f"--interval is {options.interval_s}; give the seconds between readings, above 0")
    return [series for path in paths for series in _read(path, options, needs, by_node)]


def _read(path: Path, options: LogOptions, needs: Sequence[str], by_node: bool) -> Iterator[Series]:
    table = log_table(path, options.columns)
    columns = find_columns(table, options.mapping)
    if by_node and "node_power" not in columns and "power" in columns and "gpu" not in words_of(columns["power"]):
        columns["node_power"] = columns.pop("power")
    for name in (name for name in needs if name not in columns):
        raise InputError(
            f"{path}: no column gives the {name.replace('_', ' ')} (the columns are: {', '.join(table.columns):.300}); "
            f"name it with --map {name}=COLUMN"
        )
    if not len(table):
        raise InputError(f"{path}: the log has no readings; check that the logger ran")
    frame = pd.DataFrame(
        {name: _figures(table, name, columns[name]) for name in columns if name in (*_TEMPERATURES, *_POWERS, "busy")}
    )
    labels = pd.DataFrame(
        {name: table.text(columns[name]) if name in columns else "" for name in ("node", "gpu")}, frame.index
    )
    times_s, is_dated = _times_s(table, columns.get("time"), labels, options)
    cards = pd.Series(table.text("bus_id") if "bus_id" in table else "", frame.index)
    frame.index = pd.Index(times_s)
    for rows in labels.groupby(["node", "gpu"], sort=False).indices.values():
        node, gpu = labels.iloc[rows[0]]
        rows = np.asarray(rows)[np.argsort(times_s[rows], kind="stable")]
        turns = np.zeros(len(rows), np.int64) if gpu or by_node else _turns(times_s[rows], path)
        for turn in range(turns.max() + 1):
            readings = frame.iloc[rows[turns == turn]].groupby(level=0).mean()
            yield Series(path, str(node), str(gpu or turn), readings, is_dated, cards.iloc[rows].nunique())


def _figures(table: Table, name: str, header: str) -> Floats:
    if is_text(cells := table.cells[header]):
        cells = pc.replace_substring_regex(cells, _NO_READING, "")
        table = replace(
            table, cells={**table.cells, header: pc.replace_substring_regex(cells, r"(\d) ?(W|°?C)$", r"\1")}
        )
    elif pa.types.is_boolean(cells.type):
        table = replace(table, cells={**table.cells, header: cells.cast(pa.int8())})
    values, words = table.numbers(header, blank=np.nan), set(words_of(header))
    if name in _POWERS:
        values = values * (1e3 if "kw" in words else 1e-3 if "mw" in words else 1)
        table.refuse(
            (values < 0) | (values > _MOST_W[name]),
            header,
            "is no power in watts",
            "end the header in _mw if it is in mW",
        )
    elif name in _TEMPERATURES:
        values = (values - 32) / 1.8 if words & {"f", "degf", "fahrenheit"} else values
        table.refuse(
            (values < _RANGE_C[0]) | (values > _RANGE_C[1]),
            header,
            "is no temperature in C",
            "convert it, or empty the cell",
        )
    return values


def _times_s(table: Table, header: str | None, labels: pd.DataFrame, options: LogOptions) -> tuple[Floats, bool]:
    if header is None:
        if options.interval_s is None:
            raise InputError(
                f"{table.source}: the log has no times; give the seconds between readings with --interval "
                "(dcgmi dmon's -d is in milliseconds)"
            )
        return np.asarray(labels.groupby(["node", "gpu"]).cumcount() * options.interval_s, np.float64), False
    table.refuse(table.is_blank(header), header, "is empty", "remove the row")
    first = table.select(np.arange(len(table)) == 0).text(header)[0]
    if re.fullmatch(r"\d+:\d\d:\d\d([.,]\d+)?", first):
        if "date" not in table:
            times_s = durations_s(table, Column(header))
            return np.asarray(np.unwrap(times_s, period=_DAY_S), np.float64), False
        table = table.with_text(header, map(" ".join, zip(table.text("date"), table.text(header), strict=True)))
    elif re.fullmatch(r"[\d.,]+([eE]\+?\d+)?", first) and len(re.findall(r"\.", first)) < 2:
        times_s = table.numbers(header)
        if np.median(times_s) > _UNIX_S:
            return times_s / 1000 ** int(math.log(np.median(times_s) / _UNIX_S, 1000)), True
        return times_s * (Column.named(header).unit_s or 1), False
    instants = table.timestamps(header, options.timezone or UTC, series=True)
    return np.array((instants - pd.Timestamp(0, tz=UTC)).total_seconds(), np.float64), True


def _turns(times_s: Floats, path: Path) -> Ints:
    """Without a column for the GPU, nvidia-smi's rows for several come in bursts, in the order of their numbers."""
    steps_s = np.diff(times_s)
    is_apart = steps_s > 0.2 * np.quantile(steps_s, 0.95) if len(steps_s) else np.zeros(0, np.bool_)
    if is_apart.sum() > 0.6 * len(steps_s) or len(steps_s) < 20:
        return np.zeros(len(times_s), np.int64)
    firsts = np.flatnonzero(np.append(True, is_apart))
    sizes = np.diff(firsts, append=len(times_s))
    if np.median(sizes) < 2 and np.mean(sizes[:-1] == 1) > 0.9:
        return np.zeros(len(times_s), np.int64)
    if (sizes[:-1] != sizes[0]).any() or not (times_s % 1).any():
        raise InputError(
            f"{path}: several rows share each time, and no column says of which GPU they are; "
            "log `index` too, or name the column with --map gpu=COLUMN"
        )
    message = f"{path}: no column names the GPU; read each {sizes[0]} rows in turn as GPUs 0 to {sizes[0] - 1}"
    warnings.warn(message, PulseplanWarning, stacklevel=2)
    return np.arange(len(times_s)) - np.repeat(firsts, sizes)

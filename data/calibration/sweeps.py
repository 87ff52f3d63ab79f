"""Clock sweeps: how long an app took at each clock, and what its GPU drew."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.data.files import read_text
from pulseplan.data.tables import Table, read_table, table_from_frame
from pulseplan.data.telemetry.fields import words_of
from pulseplan.data.traces.values.columns import Column, durations_s
from pulseplan.models.errors import InputError, PulseplanWarning, suggest

# Headers in lower case with _ between their words, the best first.
_NAMES = {
    "clock": (
        *("clock_mhz", "sm_app_clock", "nvml_gr_clock", "clock", "frequency", "frequency_mhz", "freq", "freq_mhz"),
        *("mhz", "gpu_clock", "gpu_clock_mhz", "gpu_freq", "core_clock", "graphics_clock", "sm_clock", "sm_clock_mhz"),
    ),
    "runtime": (
        *("runtime_s", "run_time", "runtime", "run_time_s", "time_s", "elapsed_s", "elapsed", "duration_s", "duration"),
        *("seconds", "time", "runtime_ms", "time_ms"),
    ),
    "speed": ("speed", "throughput"),
    "power": (
        "gpu_w",
        "power_usage",
        "nvml_power",
        "power_w",
        "power",
        "average_power",
        "mean_power",
        "power_draw_w",
        "watts",
    ),
    "energy": ("energy_j", "energy", "joules"),
    "app": ("app", "application", "program", "benchmark"),
    "memory_clock": (
        "mem_clock",
        "memory_clock",
        "mem_clock_mhz",
        "memory_clock_mhz",
        "nvml_mem_clock",
        "mem_app_clock",
    ),
}
_PARTS = ("stage", "instruction", "phase", "layer")  # of one run, so that their times add up
_CLOCK_RANGE_MHZ = (50, 10_000)
_LEAST_CLOCKS, _MOST_ROWS = 2, 1_000_000


def read_sweep(path: Path, mapping: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """For each app, `runtime_s` and `gpu_w` by rising clock. Repeats count by their median."""
    expected = [name for names in _NAMES.values() for name in names]
    is_json = ".json" in map(str.lower, path.suffixes)
    table = (
        _tuner_cache(path)
        if is_json
        else read_table(path, expected=expected, labels=_NAMES["app"], max_rows=_MOST_ROWS)
    )
    columns = _find_columns(table, mapping)
    clock_mhz = table.numbers(columns["clock"])
    table.refuse(
        (clock_mhz < _CLOCK_RANGE_MHZ[0]) | (clock_mhz > _CLOCK_RANGE_MHZ[1]),
        columns["clock"],
        "is no clock in MHz",
        "convert it",
    )
    figures = {
        field: durations_s(table, Column.named(header))
        if field == "runtime"
        else table.numbers(header, blank=np.nan, missing=("N/A", "[N/A]"))
        for field, header in columns.items()
        if field in ("runtime", "speed", "power", "energy")
    }
    for field, values in figures.items():
        table.refuse(values <= 0, columns[field], "is not above 0", "correct or remove the row")
    runtime_s = figures["runtime"] if "runtime" in figures else 1 / figures["speed"]
    rows = pd.DataFrame({"clock_mhz": clock_mhz, "runtime_s": runtime_s})
    rows["gpu_w"] = figures["power"] if "power" in figures else figures["energy"] / runtime_s
    rows["app"] = table.text(columns["app"]) if "app" in columns else path.name.split(".")[0]
    parts = [table.text(name, blank="") for name in _PARTS if name in table]
    rows["part"] = list(map(str, zip(*parts, strict=True))) if parts else ""
    if "memory_clock" in columns and len(set(table.text(columns["memory_clock"]))) > 1:
        raise InputError(f"{path}: the memory clock varies too; keep the rows of the one that your GPUs run at")
    if lacking := int(rows.isna().any(axis="columns").sum()):
        warnings.warn(f"{path}: left out {lacking:,} row(s) without a time or a power", PulseplanWarning, stacklevel=2)
    if not len(rows := rows.dropna()):
        raise InputError(f"{path}: there are no measurements; add a row for each clock")
    return {str(app): _by_clock(own, f"{path}: app {app}") for app, own in rows.groupby("app", sort=False)}


def _by_clock(rows: pd.DataFrame, where: str) -> pd.DataFrame:
    parts = rows.groupby(["clock_mhz", "part"])[["runtime_s", "gpu_w"]].median()
    parts = parts.assign(energy_j=parts["runtime_s"] * parts["gpu_w"], count=1)
    whole = parts.groupby(level="clock_mhz").sum()
    whole = whole[whole["count"] == rows["part"].nunique()]
    if len(whole) < _LEAST_CLOCKS:
        raise InputError(f"{where} was measured whole at {len(whole)} clock(s); a sweep needs at least {_LEAST_CLOCKS}")
    return whole.assign(gpu_w=whole["energy_j"] / whole["runtime_s"])[["runtime_s", "gpu_w"]]


def _find_columns(table: Table, mapping: Mapping[str, str]) -> dict[str, str]:
    headers = {"_".join(words_of(header)): header for header in reversed(table.columns)}
    found = {field: headers[name] for field, names in _NAMES.items() for name in reversed(names) if name in headers}
    for field, name in mapping.items():
        if field not in _NAMES:
            raise InputError(f"--map: there is no field {field!r}; {suggest(field, _NAMES)}")
        found[field] = table.header(name)
    if "clock" not in found and any("limit" in name for name in headers):
        raise InputError(
            f"{table.source}: this sweeps the power limit, and plans set clocks; run `pulseplan calibrate sweep`"
        )
    for field, other in (("runtime", "speed"), ("power", "energy")):
        if field in found and other in found:
            del found[field if other in mapping else other]
    if "speed" in found and "energy" in found:
        raise InputError(f"{table.source}: energy gives the power only with a run time; add a column gpu_w")
    for fields in (("clock",), ("runtime", "speed"), ("power", "energy")):
        if found.keys().isdisjoint(fields):
            raise InputError(
                f"{table.source}: no column gives the {fields[0]} (the columns are: {', '.join(table.columns):.300}); "
                f"call it {_NAMES[fields[0]][0]}, or name it with --map {fields[0]}=COLUMN"
            )
    return found


def _tuner_cache(path: Path) -> Table:
    """Kernel Tuner's cache file."""
    try:
        content = json.loads(read_text(path))
        frame = pd.DataFrame(list(content["cache"].values()))
        varied = [name for name in content["tune_params_keys"] if "clock" not in name and frame[name].nunique() > 1]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path}: not a whole cache file of Kernel Tuner ({error!r:.100}); give a table instead"
        ) from None
    if varied:
        raise InputError(f"{path}: {varied[0]} varies besides the clock; keep the entries of one configuration")
    return table_from_frame(frame.assign(app=content.get("kernel_name", path.stem)), str(path), max_rows=_MOST_ROWS)

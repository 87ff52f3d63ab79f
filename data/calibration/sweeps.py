"""Read clock sweeps, which tell how long an app took at each clock and what its GPU drew.

A sweep may time the *parts* of a run, such as its stages, by themselves. They are then added up.
"""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pulseplan.data.calibration.repeats import check_repeats
from pulseplan.data.calibration.sweep_columns import APP_HEADERS, EXPECTED_HEADERS, find_sweep_columns
from pulseplan.data.files import read_text
from pulseplan.data.tables import Table, read_table, table_from_frame
from pulseplan.data.telemetry.units import ENERGY, FREQUENCY, POWER, measurements
from pulseplan.data.traces.values.columns import Column, durations_s
from pulseplan.models.errors import InputError, PulseplanWarning

_QUANTITIES = {"speed": None, "power": POWER, "energy": ENERGY}
_GPU_RANGE_W = (1, 50_000)
_PARTS = ("stage", "instruction", "phase", "layer")  # of one run, so that their times add up
_CLOCK_RANGE_MHZ = (50, 10_000)
_LEAST_CLOCKS = 2
_MOST_ROWS = 1_000_000


def read_sweep(path: Path, mapping: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """Read a sweep from a table or from Kernel Tuner's cache. `mapping` has the headers that the user chose, by field.

    Returns a frame for each app, with `runtime_s` and `gpu_w` by rising clock. Repeats count by their median.
    """
    if ".json" in map(str.lower, path.suffixes):
        table = _tuner_cache(path)
    else:
        table = read_table(path, expected=EXPECTED_HEADERS, labels=APP_HEADERS, max_rows=_MOST_ROWS)
    # The header of each field that the table has: `clock`, `runtime` or `speed`, `power` or `energy`, and perhaps
    # `app` and `memory_clock`.
    columns = find_sweep_columns(table, mapping)
    rows = _measured(table, columns)
    # Without a column of apps, the one app is named after the file.
    rows["app"] = table.text(columns["app"]) if "app" in columns else path.name.split(".")[0]
    parts = [table.text(name, blank="") for name in _PARTS if name in table]
    # A part is named by its cells in all the columns of parts. Without such columns, the whole run is one part.
    rows["part"] = list(map(str, zip(*parts, strict=True))) if parts else ""
    if "memory_clock" in columns and len(set(table.text(columns["memory_clock"]))) > 1:
        raise InputError(f"{path}: the memory clock varies too; keep the rows of the one that your GPUs run at")
    if lacking := int(rows.isna().any(axis="columns").sum()):
        warnings.warn(f"{path}: left out {lacking:,} row(s) without a time or a power", PulseplanWarning, stacklevel=2)
    rows = rows.dropna()
    if not len(rows):
        raise InputError(f"{path}: there are no measurements; add a row for each clock")
    # `check_repeats` refuses rows that pass for repeats but look like several workloads. With an empty `--map app=` the
    # user says that all rows are of one app, and so turns that check off.
    if mapping.get("app") != "":
        check_repeats(rows, table, columns)
    return {str(app): _by_clock(own, f"{path}: app {app}") for app, own in rows.groupby("app", sort=False)}


def _measured(table: Table, columns: Mapping[str, str]) -> pd.DataFrame:
    """Each row's `clock_mhz`, `runtime_s` and `gpu_w`."""
    table.refuse(table.is_blank(columns["clock"]), columns["clock"], "is empty", "fill it in or remove the row")
    clock_mhz = measurements(table, columns["clock"], FREQUENCY).round(6)  # 1.005 GHz is 1005 MHz exactly
    is_clock = (clock_mhz >= _CLOCK_RANGE_MHZ[0]) & (clock_mhz <= _CLOCK_RANGE_MHZ[1])
    table.refuse(~is_clock, columns["clock"], "is no clock in MHz", "convert it, or state its unit in the header")
    figures = {
        field: measurements(table, columns[field], quantity)
        for field, quantity in _QUANTITIES.items()
        if field in columns
    }
    if "runtime" in columns:
        figures["runtime"] = durations_s(table, Column.named(columns["runtime"]))
    for field, values in figures.items():
        table.refuse(values <= 0, columns[field], "is not above 0", "correct or remove the row")
    runtime_s = figures["runtime"] if "runtime" in figures else 1 / figures["speed"]
    gpu_w = figures["power"] if "power" in figures else figures["energy"] / runtime_s
    if (is_no_gpu := (gpu_w < _GPU_RANGE_W[0]) | (gpu_w > _GPU_RANGE_W[1])).any():
        row = int(is_no_gpu.argmax())
        raise table.error(
            row,
            columns.get("power") or columns["energy"],
            f"gives {gpu_w[row]:.3g} W, which no GPU draws",
            "state the units in the headers, as in power_mw, energy_wh or time_ms",
        )
    return pd.DataFrame({"clock_mhz": clock_mhz, "runtime_s": runtime_s, "gpu_w": gpu_w})


def _by_clock(rows: pd.DataFrame, where: str) -> pd.DataFrame:
    """Add up the parts of a run at each clock at which all were measured. The power is their time-weighted mean."""
    parts = rows.groupby(["clock_mhz", "part"])[["runtime_s", "gpu_w"]].median()
    parts = parts.assign(energy_j=parts["runtime_s"] * parts["gpu_w"], count=1)
    whole = parts.groupby(level="clock_mhz").sum()
    whole = whole[whole["count"] == rows["part"].nunique()]
    if len(whole) < _LEAST_CLOCKS:
        raise InputError(f"{where} was measured whole at {len(whole)} clock(s); a sweep needs at least {_LEAST_CLOCKS}")
    return whole.assign(gpu_w=whole["energy_j"] / whole["runtime_s"])[["runtime_s", "gpu_w"]]


def _tuner_cache(path: Path) -> Table:
    """Read Kernel Tuner's cache file as a table."""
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
    frame = frame.rename(columns={"time": "time_ms"}).assign(app=content.get("kernel_name", path.stem))
    return table_from_frame(frame, str(path), max_rows=_MOST_ROWS)

"""Read the energy that meters recorded for the jobs of a table: a column of energy, or of mean watts."""

import re
import warnings
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.tables import Table
from pulseplan.data.traces.records import Source
from pulseplan.data.traces.values.cells import NO_VALUE_RANGE_64_BIT
from pulseplan.data.traces.values.columns import UNKNOWN, each_cell, labels
from pulseplan.data.traces.values.headers import header_words, stated_unit
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning, suggest

ENERGY_FIELDS = ("energy", "power", "power_per_node")  # what --map may name; the first two are of the whole job

_JOULES = {"j": 1.0, "joule": 1.0, "joules": 1.0, "kj": 1e3, "wh": 3.6e3, "kwh": 3.6e6}
_WATTS = {"w": 1.0, "watt": 1.0, "watts": 1.0, "kw": 1e3}
# The other words that a header may have. Any further one, such as gpu, peak or limit, makes it another figure.
_PLAIN_WORDS = {"energy", "power", "consumed", "consumption", "used", "metered", "measured", "avg", "average", "mean"}
_PLAIN_WORDS |= {"in", "per", "node", "job", "total"}
# sacct shortens large figures, as in 1.25M, and its steps of energy are 1000.
_SACCT_JOULES = re.compile(r"(\d+(?:[.,]\d+)?)([KMGTP])")
_IN_TRES = re.compile(r"(?:^|,)energy=(\d+)(?:,|$)")


class _Meter(NamedTuple):
    field: str  # one of ENERGY_FIELDS
    column: str
    factor: float  # from the column's unit to joules or watts


def metered_j(table: Table, source: Source, records: pd.DataFrame) -> Floats:
    """Return the joules that each row's job drew on all its nodes, or NaN where there is no reading.

    `records` has a record for each row. `source.mapping` may name the column, or turn the readings off with no name.
    """
    mapped = {field: text for field, text in source.mapping.items() if field in ENERGY_FIELDS}
    if len(mapped) > 1:
        raise InputError(f"--map: {' and '.join(mapped)} both give the metered energy; keep one")
    if mapped and not any(mapped.values()):
        return np.full(len(table), nan)
    meter = _mapped(table, *mapped.popitem()) if mapped else _recognised(table)
    if meter is None:
        found = map(_IN_TRES.search, labels(table, "alloctres" if "alloctres" in table else None))
        return _known(np.array([float(each[1]) if each else nan for each in found]))
    readings = _readings(table, meter.column) * meter.factor
    if meter.field == "energy":
        return readings
    nodes = records["nodes"].where(records["nodes"] > 0, 1).to_numpy(np.float64)
    return readings * records["runtime_s"].to_numpy(np.float64) * (nodes if meter.field == "power_per_node" else 1)


def _mapped(table: Table, field: str, text: str) -> _Meter:
    """Return the meter that the user names as `COLUMN` or `COLUMN:UNIT`."""
    units = _JOULES if field == "energy" else _WATTS
    name, _, unit = (text, "", "") if text in table or ":" not in text else text.rpartition(":")
    if name not in table:
        raise InputError(f"{table.source}: there is no column {name!r}; {suggest(name, table.columns)}")
    stated = "j" if _is_sacct_field(name) else stated_unit(name, {*_JOULES, *_WATTS})
    unit = unit.lower() or stated or ("" if field == "energy" else "w")
    if unit not in units or (stated and units.get(stated) != units[unit]):
        choices = "J, kJ, Wh or kWh" if field == "energy" else "W or kW"
        raise InputError(f"--map {field}={text}: add a unit, {choices}, after a colon; it must agree with the header")
    return _Meter(field, table.header(name), units[unit])


def _recognised(table: Table) -> _Meter | None:
    """Return the first meter whose header leaves no doubt. Without one, warn of any column that may be one."""
    if of_sacct := list(filter(_is_sacct_field, table.columns)):
        return _Meter("energy", max(of_sacct, key=len), 1.0)  # the raw one, if there are both
    doubtful = []
    for header in table.columns:
        words, unit = set(header_words(header)), stated_unit(header, {*_JOULES, *_WATTS})
        is_plain = unit is not None and len(header) > 1 and words - {unit} <= _PLAIN_WORDS
        if is_plain and unit in _JOULES and "node" not in words:
            return _Meter("energy", header, _JOULES[unit])
        if is_plain and unit in _WATTS and len(words & {"node", "job", "total"}) == 1:
            return _Meter("power_per_node" if "node" in words else "power", header, _WATTS[unit])
        if is_plain or words & {"energy", "power", "watts", "kwh"}:
            doubtful.append(header)
    if doubtful:
        warnings.warn(
            f"{table.source}: the column {doubtful[0]!r} was not taken for a meter's readings; if it has them, name it "
            "with --map energy=COLUMN:kWh, power=COLUMN:W or power_per_node=COLUMN:W",
            PulseplanWarning,
            stacklevel=2,
        )
    return None


def _is_sacct_field(name: str) -> bool:
    return "".join(header_words(name)) in ("consumedenergyraw", "consumedenergy")


def _readings(table: Table, name: str) -> Floats:
    """Read a column of numbers, which sacct may have shortened."""
    if _is_sacct_field(name) and any(map(_SACCT_JOULES.fullmatch, labels(table, name))):
        return _known(each_cell(table, name, _sacct_joules))
    return _known(table.numbers(name, blank=nan, missing=UNKNOWN))


def _sacct_joules(cell: str) -> float:
    if short := _SACCT_JOULES.fullmatch(cell):
        return float(short[1].replace(",", ".")) * 1000.0 ** (1 + "KMGTP".index(short[2]))
    if cell and not cell.isdecimal():
        raise ValueError(f"{cell[:40]!r} is not a number of joules; export ConsumedEnergyRaw with sacct -P")
    return float(cell or nan)


def _known(readings: Floats) -> Floats:
    """Return the readings with NaN for a negative one, and for Slurm's "no value"."""
    return np.where((readings >= 0) & (readings < NO_VALUE_RANGE_64_BIT[0]), readings, nan)

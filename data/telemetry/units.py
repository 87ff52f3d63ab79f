"""Read columns of measurements in W, J, MHz or C, whatever unit their header or their cells state."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import is_text
from pulseplan.data.traces.values.headers import stated_unit
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError


class Unit(NamedTuple):
    """A conversion to a quantity's standard unit: multiply by `factor`, then add `offset`."""

    factor: float
    offset: float = 0.0


class Quantity(NamedTuple):
    """A physical quantity, with its standard unit and the units that are converted to it."""

    name: str
    symbol: str  # of the unit that readings are given in
    units: Mapping[str, Unit]  # by their words in lower case


def _with_prefixes(symbol: str, name: str, factor: float, *prefixes: str) -> dict[str, Unit]:
    """A unit and its multiples, by symbol and by name: w, watt, watts, kw, kilowatt and so on."""
    sizes = {"": 1.0, "micro": 1e-6, "milli": 1e-3, "kilo": 1e3, "mega": 1e6, "giga": 1e9}
    units = {}
    for prefix in ("", *prefixes):
        letter = "u" if prefix == "micro" else prefix[:1]
        for word in (letter + symbol, prefix + name, f"{prefix}{name}s"):
            units[word] = Unit(factor * sizes[prefix])
    return units


POWER = Quantity("power", "W", _with_prefixes("w", "watt", 1, "micro", "milli", "kilo"))
ENERGY = Quantity(
    "energy",
    "J",
    _with_prefixes("j", "joule", 1, "micro", "milli", "kilo") | _with_prefixes("wh", "watthour", 3600, "milli", "kilo"),
)
FREQUENCY = Quantity("clock", "MHz", _with_prefixes("hz", "hertz", 1e-6, "kilo", "mega", "giga"))
TEMPERATURE = Quantity(
    "temperature",
    "C",
    dict.fromkeys(("c", "degc", "celsius"), Unit(1))
    | dict.fromkeys(("mc", "mdegc", "millicelsius", "millidegrees"), Unit(1e-3))
    | dict.fromkeys(("f", "degf", "fahrenheit"), Unit(1 / 1.8, -32 / 1.8))
    | dict.fromkeys(("k", "kelvin"), Unit(1, -273.15)),
)

NO_READING = r"(?i)^(\[.*\]|n/?a|nan|null|none|err!|-+|unknown error|not supported|gpu is lost|gpu requires reset)$"

_WITH_UNIT = r"^(?P<number>.*\d)[\s\x{a0}]*(?P<unit>[°\p{L}][°\p{L} ·]*)$"
_MEGA = re.compile(r"(?<![A-Z])M(?:J|Wh?)(?![A-Za-z])")
# Each begins 16 values that mean "no reading": DCGM's blanks of three types, and unsigned ones that end in -1.
_BLANKS = (0x7FFF_FFF0, 0x7FFF_FFFF_FFFF_FFF0, 2**47, 0xFFFF_FFF0, 0xFFFF_FFFF_FFFF_FFF0)


def measurements(table: Table, header: str, quantity: Quantity | None) -> Floats:
    """Read a column in the quantity's standard unit, with NaN for no reading.

    A unit in a cell takes precedence over one in the header. If `quantity` is None, the numbers are not converted.
    """
    cells, units = table.cells[header], pa.repeat("", len(table))
    if is_text(cells):
        cells = pc.replace_substring_regex(cells, NO_READING, "")
        if quantity:
            parts = pc.extract_regex(cells, _WITH_UNIT)
            cells = pc.coalesce(pc.struct_field(parts, "number"), cells)
            units = pc.struct_field(parts, "unit").fill_null("")
    elif pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    values = replace(table, cells={**table.cells, header: cells}).numbers(header, blank=np.nan)
    for blank in _BLANKS:
        values[(values >= float(blank)) & (values <= float(blank + 15))] = np.nan
    if quantity is None:
        return values
    for text in pc.unique(units).to_pylist():
        rows = np.asarray(pc.equal(units, text), np.bool_)
        unit = _unit_in(text, quantity) if text else _unit_of_header(table, header, quantity)
        if unit is None:
            cause = f"is in no unit of {quantity.name} that is known here"
            raise table.error(int(rows.argmax()), header, cause, f"convert it to {quantity.symbol}")
        values[rows] = values[rows] * unit.factor + unit.offset
    return values


def _unit_of_header(table: Table, header: str, quantity: Quantity) -> Unit:
    if unit := _unit_in(header, quantity):
        return unit
    # A header without a unit is taken to be in the standard one, unless it names a unit of another quantity. A single
    # letter is too little evidence of that.
    for other in (POWER, ENERGY, FREQUENCY):
        if word := stated_unit(header, [word for word in other.units if len(word) > 1]):
            raise InputError(
                f"{table.source}: the column {header!r} is in {word}, a unit of {other.name}, and is read as the "
                f"{quantity.name}; choose columns with --map FIELD=COLUMN, or rename it if its name is wrong"
            )
    return Unit(1)


def _unit_in(text: str, quantity: Quantity) -> Unit | None:
    word = stated_unit(text, quantity.units)
    if word is None:
        return None
    # Only the letter case tells mega from milli, and a header all in capitals has none.
    if word in ("mj", "mw", "mwh") and _MEGA.search(text) and (not text.isupper() or len(text) == 2):
        return Unit(quantity.units[word].factor * 1e9)  # from milli to mega
    return quantity.units[word]

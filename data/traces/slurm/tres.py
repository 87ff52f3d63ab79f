"""Slurm's resource lists: `cpu=8,gres/gpu:a100=2,gres/gpu=2` and the older `gpu:a100:2`."""

import re
from collections.abc import Mapping
from math import nan

from pulseplan.data.tables import Table
from pulseplan.data.traces.values.cells import count, unless_no_value
from pulseplan.data.traces.values.columns import each_cell
from pulseplan.models.arrays import Floats

_COUNTED = re.compile(r"cpu|node|gres/gpu(?::.+)?")
# Some versions print 7696487, the number of the GPU plugin, in place of its name.
_GRES_GPU = re.compile(r"(?:^|,)(?:gres[/:])?(?:gpu|7696487)(?::(?!\d+(?:[,(]|$))[^,:(=]+)?(?:[:=](\d+))?(?=[,(]|$)")


def parse_tres(text: str) -> dict[str, float]:
    """The processors, nodes and GPUs in a list. The last entry of a list cut off with + cannot be trusted."""
    entries = text.split(",")[: -1 if text.endswith("+") else None]
    pairs = (entry.strip().partition("=") for entry in entries)
    return {name: count(amount) for name, _, amount in pairs if _COUNTED.fullmatch(name)}


def tres_counts(table: Table, column: str, resource: str) -> Floats:
    return each_cell(table, column, lambda cell: parse_tres(cell).get(resource, nan))


def gpus_in(tres: Mapping[str, float]) -> float:
    """The untyped entry is the total and the typed ones are its parts, so they are never added to it."""
    typed = [amount for name, amount in tres.items() if name.startswith("gres/gpu:")]
    return tres.get("gres/gpu", sum(typed) if typed else nan)


def gpus_in_tres(text: str) -> float:
    return gpus_in(parse_tres(text))


def gpus_in_gres(text: str) -> float:
    amounts = [unless_no_value(float(amount or 1)) for amount in _GRES_GPU.findall(text)]
    return sum(amounts) if amounts and not text.endswith("+") else nan

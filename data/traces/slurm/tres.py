"""Parse Slurm's resource lists: TRES (`cpu=8,gres/gpu:a100=2,gres/gpu=2`) and the older GRES (`gpu:a100:2`)."""

import re
from collections.abc import Mapping
from math import nan

from pulseplan.data.tables import Table
from pulseplan.data.traces.values.cells import count, unless_no_value
from pulseplan.data.traces.values.columns import each_cell
from pulseplan.models.arrays import Floats

_COUNTED = re.compile(r"cpu|node|gres/gpu(?::.+)?")
# One GPU entry of a GRES list, such as `gpu`, `gpu:2`, `gres/gpu:a100:2` or `gpu:2(S:0-1)`. The one group is the count.
# A part that is all digits is the count, and not a type.
# Some versions print 7696487, the number of the GPU plugin, in place of its name.
_GRES_GPU = re.compile(r"(?:^|,)(?:gres[/:])?(?:gpu|7696487)(?::(?!\d+(?:[,(]|$))[^,:(=]+)?(?:[:=](\d+))?(?=[,(]|$)")


def parse_tres(text: str) -> dict[str, float]:
    """Return the counts of processors, nodes and GPUs in a TRES list, by their names there.

    If the list is cut off with +, its last entry cannot be trusted and is dropped.
    """
    entries = text.split(",")
    if text.endswith("+"):
        entries.pop()
    pairs = (entry.strip().partition("=") for entry in entries)
    return {name: count(amount) for name, _, amount in pairs if _COUNTED.fullmatch(name)}


def tres_counts(table: Table, column: str, resource: str) -> Floats:
    """Return each row's count of one resource, such as `cpu`, from a column of TRES lists. NaN where it is absent."""
    return each_cell(table, column, lambda cell: parse_tres(cell).get(resource, nan))


def gpus_in(tres: Mapping[str, float]) -> float:
    """Return the number of GPUs in a parsed TRES list, or NaN if it names none.

    The untyped entry is the total and the typed ones are its parts, so they are summed only if it is absent.
    """
    typed = [amount for name, amount in tres.items() if name.startswith("gres/gpu:")]
    return tres.get("gres/gpu", sum(typed) if typed else nan)


def gpus_in_tres(text: str) -> float:
    """Return the number of GPUs in the text of a TRES list, or NaN if it names none."""
    return gpus_in(parse_tres(text))


def gpus_in_gres(text: str) -> float:
    """Return the number of GPUs in a GRES list such as `gpu:a100:2`, or NaN if it names none or is cut off."""
    # An entry without a count means one GPU. `unless_no_value` turns Slurm's numbers for "none" and "infinite" into
    # NaN.
    amounts = [unless_no_value(float(amount or 1)) for amount in _GRES_GPU.findall(text)]
    return sum(amounts) if amounts and not text.endswith("+") else nan

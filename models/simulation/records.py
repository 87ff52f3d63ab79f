"""Makes numpy arrays of the records that the controllers and the simulator declare as lists of field names.

The compiled simulator reads a row's fields as attributes, just as the node agent reads those of plain objects.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from pulseplan.models.control.layout import (
    CONTROL_STATE,
    PAST,
    PAST_PULSES,
    READING,
    THERMAL_ESTIMATE,
    Array,
    ControlConfig,
    Fields,
    Memory,
)


@cache
def dtype_of(fields: Fields) -> np.dtype[Any]:
    """Return the numpy dtype of a record, whose fields can be read as attributes."""
    kinds = ((fields.floats, "f8"), (fields.ints, "i8"), (fields.flags, "?"))
    columns = [(name, kind) for names, kind in kinds for name in names.split()]
    return np.dtype((np.record, np.dtype(columns, align=True)))


def records(fields: Fields, shape: int | tuple[int, ...], **columns: Any) -> Array:
    """Make an array of records with these columns, and zeros in the others."""
    array = np.zeros(shape, dtype_of(fields))
    for name, values in columns.items():
        array[name] = values
    return array


def ranges(name: str, sizes: Sequence[int]) -> dict[str, Any]:
    """Return the columns `first_NAME` and `end_NAME` for lists of these sizes that are laid end to end."""
    ends = np.cumsum(sizes, dtype=np.int64)
    return {f"first_{name}": ends - np.asarray(sizes, np.int64), f"end_{name}": ends}


def new_memory(config: ControlConfig, runs: int) -> Memory:
    """Make the controllers' blank state, with a leading axis for `runs` simulated executions of the plan.

    Each job has its controller's state, and the last PAST_PULSES pulses that the learned policy chose. Each allocation,
    which is one job's use of one node, has an estimate of the node's temperatures and the latest sensor readings.
    """
    jobs, allocations = (runs, len(config.jobs)), (runs, len(config.allocations))
    return Memory(
        records(CONTROL_STATE, jobs),
        records(PAST, (*jobs, PAST_PULSES)),
        records(THERMAL_ESTIMATE, allocations),
        records(READING, allocations),
    )

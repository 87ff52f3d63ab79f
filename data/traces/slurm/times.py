"""Check the times in Slurm's output, which follow the SLURM_TIME_FORMAT of whoever saved it."""

import re

import numpy as np

from pulseplan.data.tables import Table
from pulseplan.data.traces.slurm.fields import RELATIVE_TIME
from pulseplan.data.traces.values.columns import UNKNOWN

SAVE_AGAIN = "save the output again with SLURM_TIME_FORMAT unset, or set to %s"

# This matches a time of day in a cell with no four digits in a row. RELATIVE_TIME matches the forms that
# SLURM_TIME_FORMAT=relative prints.
_WITHOUT_YEAR = r"(?!.*\d{4}).*\d:\d\d.*"
_INCOMPLETE = re.compile(f"{RELATIVE_TIME}|{_WITHOUT_YEAR}")


def refuse_incomplete_times(table: Table, *names: str) -> None:
    """Raise an error at a time such as 09:15:00, Tomorr 09:15 or 6 Jun 2024, in those of these columns that exist."""
    for name in filter(table.__contains__, names):
        cells = table.text(name, blank="")
        # UNKNOWN holds the cells that mean that there is no value, which are no error.
        incomplete = set(filter(_INCOMPLETE.fullmatch, set(cells) - UNKNOWN))
        table.refuse(
            np.array([cell in incomplete for cell in cells], np.bool_),
            name,
            "lacks its date or its time of day, as with SLURM_TIME_FORMAT=relative",
            SAVE_AGAIN,
        )

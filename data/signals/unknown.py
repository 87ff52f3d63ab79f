"""Mark in a signals table the rows in which a *rate*, a price or a carbon intensity, has no figure.

While a series is imported, NaN stands for "no figure from here until the next row". A table has no blank cells, so
there the value before is *held*, and the column `no_figures` names the signal.
"""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pulseplan.data.signals.gaps import Series, end_of
from pulseplan.data.tables import Table
from pulseplan.models.arrays import Bools
from pulseplan.models.held_rates import RATES

NO_FIGURES = "no_figures"  # the column that names, in each row, the rates that are only held there


def rows_without_figures(table: Table) -> dict[str, Bools]:
    """Return, for each rate that the column `no_figures` names anywhere, the rows in which it does so."""
    if NO_FIGURES not in table:
        return {}
    cells = [set(re.findall(r"[^\s,;]+", cell.casefold())) for cell in table.text(NO_FIGURES, blank="")]
    is_wrong = np.array([not cell.issubset(RATES) for cell in cells], dtype=bool)
    table.refuse(is_wrong, NO_FIGURES, "is not the name of a rate", f"write {' or '.join(RATES)}, both, or nothing")
    rows = {name: np.array([name in cell for cell in cells], dtype=bool) for name in RATES if name in table}
    return {name: own for name, own in rows.items() if own.any()}


def add_no_figures_column(frame: pd.DataFrame, is_held: Mapping[str, "pd.Series[bool]"]) -> pd.DataFrame:
    """Return a table, indexed by ascending time, with a new column `no_figures`. It is left out if it would be empty.

    `is_held` says for each rate, as a step function of time, whether it lacks a figure. A row is added wherever that
    changes, except at the very end if the spacing of the rows already implies it.
    """
    frame = frame.drop(columns=NO_FIGURES, errors="ignore")
    times = frame.index
    ends = set()  # the times after the last row at which a rate's figures end for good
    for steps in is_held.values():
        changes = steps.index[steps != steps.shift()]
        if steps.iloc[-1] and changes[-1] > frame.index[-1]:
            ends.add(changes[-1])
            changes = changes[:-1]
        times = times.union(changes[changes > times[0]])
    # `end_of` is the end that the spacing of the rows implies. If any rate ends at another time, all the ends get rows.
    if ends - {end_of(times)}:
        times = times.union(pd.DatetimeIndex(sorted(ends)))
    held_by_rate = pd.DataFrame(
        {name: is_held[name].reindex(times, method="ffill") for name in RATES if name in is_held}
    )
    if not held_by_rate.any(axis=None):
        return frame
    frame = frame.reindex(times, method="ffill")
    frame[NO_FIGURES] = [" ".join(held_by_rate.columns[row]) for row in held_by_rate.to_numpy(bool)]
    return frame


def figures_of(frame: pd.DataFrame, signal: str) -> Series:
    """Return a column of a table as a series, with NaN in the rows in which `no_figures` names it."""
    if NO_FIGURES not in frame:
        return frame[signal]
    return frame[signal].mask(frame[NO_FIGURES].str.contains(signal, case=False))

"""Turning a packing into a schedule: real nodes, and pulses within the thermal limits."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pulseplan.models.arrays import Ints
from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.layout import NONE, Array, Placements
from pulseplan.solvers.evolution.model import WindowModel
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.windows.layout import PICK
from pulseplan.solvers.windows.node_assignment import PERIOD, Windows, assign_nodes


def place_on_nodes(model: WindowModel, genes: Array, give_up: Callable[[], bool], priorities=None) -> tuple[Placements, Ints]:
    """Return the placements of a packing, and the segments whose windows found no nodes that keep the limits."""
    instance, problem = model.instance, model.instance.problem
    picks = np.zeros(len(genes), PICK)
    for name in ("mode", "start", "end"):
        picks[name] = genes[name]
    picks["entry"] = model.entries_of(genes)
    period_of, periods, period_starts = _periods(model, genes)
    present = np.flatnonzero(genes["mode"] != NONE)
    by_start = present[np.lexsort((genes["start"][present], period_of[present], period_starts[present], -(priorities if priorities is not None else 0*period_starts)[present]))]
    by_size = present[np.argsort(-model.arrays.segments["size"][present], kind="stable")]
    windows = Windows(picks, period_of, periods, by_start, by_size, np.zeros(len(genes), np.bool_))
    placed = instance.new_placements()
    work = (instance.new_profile(), placed, memory.copy_placements(placed), memory.new_scratch(problem))
    run_on_threads([partial(assign_nodes, problem, *work, model.table, windows)], 1, give_up)
    return placed, np.flatnonzero(windows.has_failed)


def _periods(model: WindowModel, genes: Array) -> tuple[Ints, Array, Ints]:
    """Join the overlapping windows on each host into periods.

    Returns each segment's period or NONE, the PERIOD records, and the start of each segment's period or else its own.
    """
    hosted = np.flatnonzero(genes["host"] != NONE)
    hosted = hosted[np.lexsort((genes["start"][hosted], genes["host"][hosted]))]
    own = genes[hosted]
    offset = own["host"].astype(np.int64) * (model.instance.problem.slots + 1)  # lays the hosts end to end in time
    is_first = np.ones(len(own), np.bool_)
    is_first[1:] = (offset + own["start"])[1:] >= np.maximum.accumulate(offset + own["end"])[:-1]
    period_of, starts = np.full(len(genes), NONE), genes["start"].astype(np.int64)
    period_of[hosted] = is_first.cumsum() - 1
    starts[hosted] = own["start"][is_first][period_of[hosted]]
    periods = np.zeros(is_first.sum(), PERIOD)
    periods["node"] = NONE
    power_entries = model.arrays.modes["power_at"][own["mode"]] + 2 * model.window_numbers(genes)[1][hosted]
    power_entries += own["end"] == model.arrays.segments["due_end"][hosted]
    np.maximum.at(periods["load_w"], period_of[hosted], model.load_w[power_entries])
    np.maximum.at(periods["end"], period_of[hosted], own["end"])
    return period_of, periods, starts

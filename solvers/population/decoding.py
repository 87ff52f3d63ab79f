"""Turning a packing into a schedule: real nodes, and pulses within the thermal limits.

A packing has one *gene* for each segment: its mode, its window and, if it shares a node, its host. A *period* is an
unbroken time in which a host is on, so all its segments must get the same nodes. A window's `start` is its first
slot, and its `end` is the slot after its last.

`give_up()` is true once the work must be cut short. The mode of a missing segment is NONE, and a segment `is_placeable`
if it has any window at all. A segment *fails* if its window finds no nodes that keep the limits.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Ints
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements
from pulseplan.solvers.kernels.windows.layout import PICK
from pulseplan.solvers.kernels.windows.node_assignment import PERIOD, PackedWindows, assign_nodes
from pulseplan.solvers.population.model import WindowModel
from pulseplan.solvers.population.params import DECODING
from pulseplan.solvers.problem import memory
from pulseplan.solvers.problem.instance import Solution
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.search.feasibility.search import FeasibilitySearch, has_avoidable_faults
from pulseplan.solvers.search.local_search import completed


class Decoded(NamedTuple):
    """A packing's schedule, and the segments whose windows are to blame if it differs from the packing."""

    solution: Solution
    failed: Ints


def decode(model: WindowModel, genes: Array, give_up: Callable[[], bool]) -> Decoded | None:
    """Give a packing's windows nodes and pulses. Returns None if `give_up()` came before the first schedule was done.

    A segment that needs cool nodes may find only warm ones left. Segments that fail therefore choose their nodes sooner
    in the next attempt (squeaky wheel optimisation). What an attempt leaves out is inserted greedily, late if need be.
    If the packing is complete and yet a segment ends up late, a round of the feasibility search tries to make room.
    """
    best = None
    priorities = np.zeros(len(genes), np.int64)
    blamed = np.zeros(0, np.int64)
    # With many segments missing anyway, a few failures hardly matter, so one attempt is enough.
    missing_count = ((genes["mode"] == NONE) & model.is_placeable).sum()
    for attempt in range(1 if missing_count > DECODING.few_missing else DECODING.attempts):
        placed, failed = place_on_nodes(model, genes, priorities, give_up)
        # `completed` inserts the segments that were left out. An *island* is a schedule with its resource profile.
        island = completed(model.instance, placed, np.random.default_rng(0), give_up)
        if give_up():
            break
        if best is None or island.score() < best.score:
            best = Solution(island.score(), island.placed)
        if len(failed) == 0:
            return Decoded(best, failed)
        if attempt == 0:
            blamed = failed
        elif len(failed) > len(blamed):
            break  # more failed than at first: segments that choose early leave idle times that no others fit into
        priorities[failed] += 1
    if best is None:
        return None
    if missing_count == 0 and has_avoidable_faults(model.instance, best) and not give_up():
        search = FeasibilitySearch(model.instance, best, np.random.default_rng(0), spares_value=True)
        search.run_round(give_up)
        best = search.best
    return Decoded(best, blamed)


def place_on_nodes(
    model: WindowModel, genes: Array, priorities: Ints, give_up: Callable[[], bool]
) -> tuple[Placements, Ints]:
    """Return the placements of a packing, and the segments whose windows found no nodes that keep the limits.

    Segments choose their nodes in order of their `priorities`, highest first, and then of start.
    """
    instance, problem = model.instance, model.instance.problem
    # A *pick* is a segment's mode and window. Its `entry` is that window's index in the table of all windows,
    # `model.table`, where `assign_nodes` looks up the pace that suits it.
    picks = np.zeros(len(genes), PICK)
    for name in ("mode", "start", "end"):
        picks[name] = genes[name]
    picks["entry"] = model.entries_of(genes)
    period_of, periods, period_starts = _periods(model, genes)
    for period in np.unique(period_of[(priorities > 0) & (period_of != NONE)]):  # a period's segments share a priority
        priorities = np.where(period_of == period, priorities[period_of == period].max(), priorities)
    numbers = np.flatnonzero(genes["mode"] != NONE)  # the segments that have a window
    # The last key ranks first. Sorting by the start of the period, and then by period, keeps its segments together.
    keys = (genes["start"][numbers], period_of[numbers], period_starts[numbers], -priorities[numbers])
    by_start = numbers[np.lexsort(keys)]
    # Once the nodes are given, a last pass chooses the pulses again, so that segments use the headroom that is left.
    # It takes them by `size`, which is a segment's typical cost, largest first.
    by_size = numbers[np.argsort(-model.arrays.segments["size"][numbers], kind="stable")]
    # The last array is `has_failed`, by segment, which `assign_nodes` fills in.
    windows = PackedWindows(picks, period_of, periods, by_start, by_size, np.zeros(len(genes), np.bool_))
    placed = instance.new_placements()
    # `assign_nodes` writes the schedule into the resource profile and `placed`. The copy is where it saves a segment's
    # pulses while it tries others, and the scratch is its working memory.
    work = (instance.new_profile(), placed, memory.copy_placements(placed), memory.new_scratch(problem))
    # It runs on one other thread, so that this one can watch `give_up()` and halt it.
    run_on_threads([partial(assign_nodes, problem, *work, model.table, windows)], 1, give_up)
    return placed, np.flatnonzero(windows.has_failed)


def _periods(model: WindowModel, genes: Array) -> tuple[Ints, Array, Ints]:
    """Join the overlapping windows on each host into periods.

    Returns each segment's period or NONE, the PERIOD records, and the start of each segment's period or else its own.
    The first segment of a period to be placed chooses the nodes for all of them. So a record has the period's `end`,
    until which those nodes must be vacant, and `load_w`, the highest watts of a GPU among its segments, which they must
    be cool enough for. Its `holder` will be a segment that has been given the nodes.
    """
    hosted = np.flatnonzero(genes["host"] != NONE)
    hosted = hosted[np.lexsort((genes["start"][hosted], genes["host"][hosted]))]
    hosted_genes = genes[hosted]
    # The offset lays the hosts end to end in time.
    offset = hosted_genes["host"].astype(np.int64) * (model.instance.problem.slots + 1)
    # A window opens a period if all earlier ones on its host have ended by its start.
    is_first = np.ones(len(hosted_genes), np.bool_)
    is_first[1:] = (offset + hosted_genes["start"])[1:] >= np.maximum.accumulate(offset + hosted_genes["end"])[:-1]
    period_of = np.full(len(genes), NONE)
    starts = genes["start"].astype(np.int64)
    period_of[hosted] = is_first.cumsum() - 1
    starts[hosted] = hosted_genes["start"][is_first][period_of[hosted]]
    periods = np.zeros(is_first.sum(), PERIOD)
    periods["holder"] = NONE  # no segment has chosen the period's nodes yet
    # `model.load_w` has the least watts of a GPU that a window needs. From a mode's `power_at` on it has two for each
    # length of window, and the second is for one that ends at the due time (`due_end`), and so may have to run faster.
    # `window_numbers` gives each window's index among its segment's starts, and among its mode's lengths.
    _, length_indices = model.window_numbers(genes)
    power_entries = model.arrays.modes["power_at"][hosted_genes["mode"]] + 2 * length_indices[hosted]
    power_entries += hosted_genes["end"] == model.arrays.segments["due_end"][hosted]
    np.maximum.at(periods["load_w"], period_of[hosted], model.load_w[power_entries])
    np.maximum.at(periods["end"], period_of[hosted], hosted_genes["end"])
    return period_of, periods, starts

"""Cuts that let only whole jobs into a slot: those that run in it must fit into their pool together.

A price on GPUs alone lets a wide job be spread thinly over many starts, beside jobs with which it could never run. Here
each mode has a price of its own in each slot, and the bound takes off only what the best set of modes that really fit
would pay, which is a knapsack problem. This Lagrangian decomposition implies all clique and cover inequalities.

A *measure* gives the modes of one pool a size, and the pool a capacity. The first counts GPUs. Where jobs share nodes,
more of them count the GPUs that a job leaves unusable, as when no two jobs of three GPUs fit on a node of four.

In `table.ranges`, a segment may use `slots` slots from its `first_start`. A mode's `priced_units` are its GPUs in all,
or 0 if a coarse table does not know of any slot in which it runs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.bounds.cuts.interface import expanded, sums_before
from pulseplan.solvers.bounds.params import CUTS
from pulseplan.solvers.bounds.pools import Pools, usable_units
from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.windows.knapsack import Knapsacks, pack
from pulseplan.solvers.kernels.windows.layout import Surcharges, Table
from pulseplan.solvers.problem.instance import Instance


class _Measure(NamedTuple):
    """Sizes for modes, such that those which run in a slot never add up to more than its capacity."""

    modes: Ints
    sizes: Ints  # of those modes
    capacity: Ints  # [slot]
    counts_gpus: bool


class PackingCuts:
    """A knapsack for each measure and slot, whose items are the modes that may run then. Each item has a price."""

    def __init__(self, instance: Instance, pools: Pools, table: Table, unit_cost: float) -> None:
        """`unit_cost` is the typical cost of a GPU for a slot."""
        tabulated = table.tabulated_modes
        spans = table.ranges[tabulated["segment"]]  # [mode]
        measures = list(_affordable(_measures(instance, pools, table), spans))
        slots = instance.problem.slots

        def joined(arrays: list[Ints]) -> Ints:
            return np.concatenate([np.zeros(0, np.int64), *arrays])

        measure_of, _ = expanded(np.array([len(each.modes) for each in measures], np.int64))
        modes, sizes = joined([each.modes for each in measures]), joined([each.sizes for each in measures])
        entry, offset = expanded(spans["slots"][modes])
        knapsack = measure_of[entry] * slots + spans["first_start"][modes[entry]] + offset
        order = np.argsort(knapsack, kind="stable")
        entry, offset, knapsack = entry[order], offset[order], knapsack[order]
        capacities = joined([each.capacity for each in measures])
        first_items = np.searchsorted(knapsack, np.arange(len(capacities) + 1))
        most_items = int(np.diff(first_items).max(initial=0))
        best = np.zeros((most_items + 1, capacities.max(initial=0) + 1))
        self._knapsacks = Knapsacks(capacities, first_items, sizes[entry], best, np.zeros(most_items, np.int64))

        # The rest is by item.
        self._modes, self._slots = modes[entry], knapsack % slots
        self._segments, self._units = tabulated["segment"][self._modes], tabulated["units"][self._modes]
        self._pools = instance.problem.modes["pool"][self._modes]
        self._counts_gpus: Bools = np.array([each.counts_gpus for each in measures], bool)[measure_of[entry]]
        self._cells, self._cell_count = tabulated["cells_at"][self._modes] + offset, int(spans["slots"].sum())
        self._is_packed = np.zeros(len(entry), bool)
        self.scale: Floats = unit_cost * self._units

    def take_over(self, capacity_price: Floats) -> tuple[Floats, Floats]:
        """Return item prices that replace the [pool, slot] prices of GPUs, and those prices that stay.

        The windows then cost the same as before, and the bound is no lower.
        """
        prices = self._counts_gpus * self._units * capacity_price[self._pools, self._slots]
        kept = capacity_price.copy()
        kept[np.unique(self._pools[self._counts_gpus])] = 0
        return prices, kept

    def charge(self, prices: Floats, surcharges: Surcharges) -> tuple[Surcharges, float]:
        """Charge each mode for the slots in which it runs. No schedule pays more than the best packings."""
        running = sums_before(self._cells, prices, self._cell_count)
        return surcharges._replace(running_before=running), pack(self._knapsacks, prices, self._is_packed)

    def excess(self, picks: Array) -> Floats:
        """Return 1 for an item that runs but is not packed, and -1 for one that is packed but does not run."""
        runs = picks["mode"][self._segments] == self._modes
        runs &= (picks["start"][self._segments] <= self._slots) & (self._slots < picks["end"][self._segments])
        return np.asarray(np.subtract(runs, self._is_packed, dtype=np.float64))


def _measures(instance: Instance, pools: Pools, table: Table) -> Iterator[_Measure]:
    """Yield each pool's measures, with that of its GPUs first."""
    all_modes, priced_units = instance.problem.modes, table.tabulated_modes["priced_units"]
    usable = usable_units(instance, pools).astype(np.int64)
    for pool, node_units in enumerate(pools.units_per_node.tolist()):
        modes = np.flatnonzero((all_modes["pool"] == pool) & (priced_units > 0))
        if not len(modes):
            continue
        yield _reduced(modes, priced_units[modes], usable[pool], counts_gpus=True)
        widths = all_modes["width"][modes]
        units = priced_units[modes] // widths  # on each node
        # A threshold is a job's size, or for a job of over half a node the least size that does not fit beside it.
        for threshold in np.unique(np.minimum(units, node_units - units + 1)).tolist():
            if 2 * threshold > node_units + 1 or threshold < 2:
                continue
            sizes, node_size = _rounded_sizes(units, node_units, threshold), 2 * (node_units // threshold)
            if (sizes * node_units > units * node_size).any():  # or else no job counts for more than by its GPUs
                yield _reduced(modes, widths * sizes, node_size * instance.nodes_up[pool], counts_gpus=False)


def _rounded_sizes(units: Ints, node_units: int, threshold: int) -> Ints:
    """Return sizes such that jobs which fit on one node add up to at most `2 * (node_units // threshold)`.

    This is the dual-feasible function of Carlier, Clautiaux and Moukrim (2007). It counts half places for jobs of the
    size `threshold`. A job of under half a node has those that it covers, and a larger one all that it does not leave.
    """
    places = node_units // threshold
    large = 2 * (places - (node_units - units) // threshold)
    return np.select([2 * units < node_units, 2 * units == node_units], [2 * (units // threshold), places], large)


def _reduced(modes: Ints, sizes: Ints, capacity: Ints, counts_gpus: bool) -> _Measure:
    """Return the measure in the least whole numbers, and without the modes that have no size."""
    divisor = np.gcd.reduce(sizes)
    return _Measure(modes[sizes > 0], sizes[sizes > 0] // divisor, capacity.clip(0) // divisor, counts_gpus)


def _affordable(measures: Iterator[_Measure], spans: Array) -> Iterator[_Measure]:
    """Yield the measures that fit into the budgets for one step. `spans` has the range of each mode's segment."""
    items, work = 0, 0
    for measure in measures:
        own_items = int(spans["slots"][measure.modes].sum())
        own_work = own_items * int(measure.capacity.max())
        if items + own_items <= CUTS.most_cuts and work + own_work <= CUTS.most_packing_work:
            items, work = items + own_items, work + own_work
            yield measure

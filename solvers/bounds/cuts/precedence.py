"""Cuts for the parents that the Lagrangian subproblem leaves out, since it keeps only one for each segment.

For each such parent and each slot, the child has not started by that slot or the parent has ended before it. This is
the time-indexed form of precedence (Christofides, Alvarez-Valdes and Tamarit, 1987), which is much stronger than one
constraint on the two times.

In `table.ranges`, a segment may use `slots` slots from its `first_start`, and `parent` is the one that it keeps.
"""

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.bounds.cuts.interface import expanded, sums_before
from pulseplan.solvers.kernels.core.records import Array, Problem
from pulseplan.solvers.kernels.windows.layout import Surcharges, Table


class PrecedenceCuts:
    """One cut for each parent that is left out, and each slot that both it and its child may use."""

    def __init__(self, problem: Problem, table: Table, unit_cost: float, most_cuts: int) -> None:
        """`unit_cost` is the typical cost of a GPU for a slot. The parents beyond `most_cuts` get none."""
        segments, ranges = problem.segments, table.ranges
        # `relatives` lists a segment's parents from `first_parent` up to `first_child`.
        children, position = expanded(segments["first_child"] - segments["first_parent"])
        parents = problem.relatives[segments["first_parent"][children] + position]
        first = np.maximum(ranges["first_start"][parents], ranges["first_start"][children])
        counts = (np.minimum(ranges["end"][parents], ranges["end"][children]) - first).clip(0)
        counts[parents == ranges["parent"][children]] = 0
        pair, offset = expanded(counts * (counts.cumsum() <= most_cuts))
        self._parents, self._children, self._slots = parents[pair], children[pair], first[pair] + offset
        cell_of_slot_0 = ranges["cells_at"] - ranges["first_start"]
        self._parent_cells = cell_of_slot_0[self._parents] + self._slots
        self._child_cells = cell_of_slot_0[self._children] + self._slots
        self._cell_count = int(ranges["slots"].sum())
        # Of the two segments, the smaller is the one to give way.
        units = table.tabulated_modes["units"][segments["first_mode"]]
        self.scale: Floats = unit_cost * np.minimum(units[self._parents], units[self._children])

    def charge(self, prices: Floats, surcharges: Surcharges) -> tuple[Surcharges, float]:
        """Charge each cut to a child that has started and to a parent that has not ended. At most one of them pays."""
        started = sums_before(self._child_cells, prices, self._cell_count)
        unfinished = sums_before(self._parent_cells, prices, self._cell_count)
        return surcharges._replace(started_before=started, unfinished_before=unfinished), float(prices.sum())

    def excess(self, picks: Array) -> Floats:
        """Return 1 where both the child and the parent pay, and -1 where neither does."""
        has_started = picks["start"][self._children] <= self._slots
        is_unfinished = picks["end"][self._parents] > self._slots
        return np.asarray(has_started - 1.0 + is_unfinished)

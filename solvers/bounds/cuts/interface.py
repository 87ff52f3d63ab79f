"""What the Lagrangian relaxation needs of a family of cuts, and the numbering of slots that the families share.

A *cut* is a constraint that every schedule under the bound keeps. The relaxation does not enforce it, but adds
*surcharges* to the windows that count against it, at a dual price, and takes the price of its limit off the bound.

A *pick* is the window that a segment chose. A *cell* is one slot in the range of one segment, or of one mode. Cells are
numbered from that record's `cells_at` on.
"""

from typing import Protocol

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.windows.layout import Surcharges


class Cuts(Protocol):
    """A family of cuts. The bound holds at any dual prices for them that are not negative."""

    scale: Floats  # a typical size for each dual price, to which its steps are proportional

    def charge(self, prices: Floats, surcharges: Surcharges) -> tuple[Surcharges, float]:
        """Return the surcharges with this family's set, and the most that they cost a schedule which keeps the cuts."""

    def excess(self, picks: Array) -> Floats:
        """Return by how much the picks break each cut: the subgradient at the prices that were last charged."""


def expanded(counts: Ints) -> tuple[Ints, Ints]:
    """Lay groups of these sizes end to end, and return each element's group and its position in that group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (counts.cumsum() - counts)[group]


def sums_before(cells: Ints, prices: Floats, cell_count: int) -> Floats:
    """Charge each price to its cell, and return the sum over the cells before each one, and finally over all."""
    sums = np.zeros(cell_count + 1)
    np.cumsum(np.bincount(cells, prices, cell_count), out=sums[1:])
    return sums

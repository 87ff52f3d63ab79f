"""A budget of computation for explaining lateness.

Unlike a time limit, it gives the same findings on any machine, unless time runs out first.
"""

from pulseplan.solvers.explain.params import LATENESS
from pulseplan.solvers.runtime.interface import Stop


class WorkBudget:
    """A budget counted in array elements (cells) processed. It is also spent once `stop` is true."""

    def __init__(self, cells: float, stop: Stop) -> None:
        self._cells_left = cells
        self._stop = stop

    def spend(self, cells: int) -> bool:
        """Charge for work on this many cells and return True, or return False if the budget does not cover it."""
        if self.is_spent or cells > self._cells_left:
            return False
        # Each piece of work is also charged a fixed number of cells, for the overhead of its numpy calls.
        self._cells_left -= cells + LATENESS.cells_per_call
        return True

    @property
    def is_spent(self) -> bool:
        """Whether the cells or the time are used up."""
        return self._cells_left <= 0 or self._stop()

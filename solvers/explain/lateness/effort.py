"""A budget of computation, which gives the same findings on any machine unless time runs out first."""

from pulseplan.solvers.runtime.interface import Stop

_CELLS_PER_CALL = 3000  # the overhead of a few numpy calls, in cells


class WorkBudget:
    """A budget counted in array elements (cells) processed. It is also spent once `stop` is true."""

    def __init__(self, cells: float, stop: Stop) -> None:
        self._cells_left, self._stop = cells, stop

    def spend(self, cells: int) -> bool:
        """Charge for work on this many cells and return True, or return False if the budget does not cover it."""
        if self.is_spent or cells > self._cells_left:
            return False
        self._cells_left -= cells + _CELLS_PER_CALL
        return True

    @property
    def is_spent(self) -> bool:
        return self._cells_left <= 0 or self._stop()

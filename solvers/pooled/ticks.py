"""An integer time scale on which every makespan is exact."""

import numpy as np

from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.pooled.reduction import Reduction


class Ticks:
    """The numbering of the instants at which a job can finish.

    A job's *tail* is how far into its last slot it finishes. Each slot has one *tick* for each distinct tail.
    """

    def __init__(self, reduction: Reduction) -> None:
        self._slot_s = reduction.campaign.slot_s
        self._tails_s = np.unique(np.where(reduction.usable, reduction.tail_s, self._slot_s))
        self.per_slot = len(self._tails_s)
        # [job, group]: the finish of a job that starts in slot 0.
        self.length = (reduction.slots - 1) * self.per_slot + np.searchsorted(self._tails_s, reduction.tail_s)

    def seconds(self, tick: int) -> float:
        """Return the time of a tick."""
        slot, rank = divmod(tick, self.per_slot)
        return slot * self._slot_s + float(self._tails_s[rank])

    def last_by(self, due_s: float) -> int:
        """Return the last tick at or before `due_s`, which is negative if there is none."""
        slot, into_s = divmod(due_s + TOLERANCE, self._slot_s)
        return int(slot * self.per_slot + np.searchsorted(self._tails_s, into_s, side="right") - 1)

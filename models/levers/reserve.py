"""The part of a site's wall time limit that a plan leaves free, for a job that outruns its estimate."""

import math
from typing import NamedTuple


class Reserve(NamedTuple):
    """How much of the wall time limit a job must leave free, in case it outruns its estimate.

    It binds only the segment that takes the job to its end. Earlier segments are told when to stop.
    """

    allowance: float  # the multiple of its estimate that the job's wall time covers
    baseline_s: float = math.inf  # the whole job at the pace of top-clock backfilling, which is always allowed
    share: float = 1.0  # the share of the job's work that is in its last segment

    def longest_s(self, limit_s: float, multiple: float = 1.0) -> float:
        """Return the longest run that may be planned under a site's wall time limit.

        The whole job is `multiple` times this run's work, and the run must absorb the overrun of all of it. So a run
        planned to take `t` needs the wall time `t + (allowance - 1) * multiple * t`, which is solved for `t`.
        """
        covered_s = coverable_s(limit_s) / (1 + (self.allowance - 1) * multiple)
        return min(max(covered_s, self.baseline_s / multiple), limit_s) if limit_s < math.inf else limit_s


def coverable_s(limit_s: float) -> float:
    """Return the longest wall time that a limit allows, in whole minutes as Slurm counts it."""
    return limit_s // 60 * 60 if 60 <= limit_s < math.inf else limit_s

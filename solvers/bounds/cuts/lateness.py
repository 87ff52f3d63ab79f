"""Cuts that take the place of deadlines, for a bound that holds for schedules with late jobs too.

Any job may then be late, but the late ones together must stay within an *allowance*. A pick's `lateness` is the least
by which its window is late, in slots.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.windows.layout import Surcharges
from pulseplan.solvers.problem.instance import Instance


class Allowance(NamedTuple):
    """How late the schedules may be for which a bound is to hold."""

    late_weight: float  # the most weight that late jobs have
    weighted_lateness_s: float = math.inf  # the most that each one's lateness times its weight adds up to


def with_soft_deadlines(instance: Instance) -> Instance:
    """Return a copy in which deadlines do not restrict the windows. Each segment keeps its `deadline` as a figure."""
    problem = instance.problem
    segments = problem.segments.copy()
    has_fixed_start = problem.modes["last_start"][segments["first_mode"]] < problem.slots
    last_finish = np.where(has_fixed_start, segments["earliest"] + segments["most_slots"], problem.slots)
    segments["due"] = last_finish.clip(max=problem.slots)
    softened = copy(instance)
    softened.problem = problem._replace(segments=segments)
    return softened


class LatenessCuts:
    """Two cuts: on the weight of the late jobs, and on their weighted lateness."""

    def __init__(self, instance: Instance, allowance: Allowance, job_cost: float) -> None:
        """`job_cost` is the typical cost of a job."""
        segments = instance.problem.segments
        self._weights = segments["weight"]
        lateness = allowance.weighted_lateness_s / instance.campaign.slot_s
        # An unlimited lateness gets a scale of 0, so that its price stays 0.
        is_limited = lateness < math.inf
        self._limits = np.array([allowance.late_weight, lateness if is_limited else 0.0])
        per_weight = job_cost / self._weights.mean()
        self.scale: Floats = per_weight * np.array([1, is_limited / segments["least_length"].mean().clip(1)])

    def charge(self, prices: Floats, surcharges: Surcharges) -> tuple[Surcharges, float]:
        """Charge late windows by their job's weight, and by their lateness."""
        late_price, lateness_price = prices.tolist()
        return surcharges._replace(late_price=late_price, lateness_price=lateness_price), float(prices @ self._limits)

    def excess(self, picks: Array) -> Floats:
        """Return how far the picks are beyond the allowance."""
        lateness = picks["lateness"]
        return np.asarray([self._weights @ (lateness > 0), self._weights @ lateness] - self._limits)

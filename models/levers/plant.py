"""Fans, the supply air's range, and links between sites."""

import math
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.limits import MAX_SLOTS
from pulseplan.models.signal import Signal


class Fan(NamedTuple):
    """One fan level of a node type: what it draws, and how much it lowers the sink's thermal resistance."""

    power_w: float  # on top of the host's
    resistance_share: float  # of a node's r_k_per_w


RESTING_FAN = Fan(0.0, 1.0)


class SupplyRange(NamedTuple):
    """The range within which a plan may set a site's supply air temperature, and how fast it may change it."""

    low_c: float
    high_c: float
    ramp_k_per_h: float  # inf if there is no limit
    usual_c: float  # the set point where a plan has none
    initial_c: float  # the set point just before the campaign's start
    offset_k: float = 0.0  # how much warmer than its set point the air is. The nodes' inlet offsets include it

    def step_k(self, slot_s: float) -> float:
        """Return the most by which the supply temperature may change from one slot to the next."""
        return self.ramp_k_per_h * slot_s / 3600

    def ramp_c(self, target_c: float, slot_s: float, slots: int) -> Floats:
        """Return the set point of each slot as it moves from the initial one to the target, as fast as allowed."""
        reach_k = self.step_k(slot_s) * np.arange(1, slots + 1)
        return np.asarray(self.initial_c + np.clip(target_c - self.initial_c, -reach_k, reach_k))

    def unplanned_c(self, slot_s: float) -> Signal:
        """Return the supply that holds where a plan sets none: it returns from the initial set point to the usual."""
        steps = math.ceil(abs(self.usual_c - self.initial_c) / self.step_k(slot_s))
        # The last step lands on the usual set point, so the ramp gives only those before it. Without a limit on the
        # ramp, `steps` is 0 and the usual set point holds from the start.
        values_c = np.append(self.ramp_c(self.usual_c, slot_s, min(steps - 1, MAX_SLOTS)), self.usual_c)
        return Signal(np.arange(len(values_c), dtype=np.float64) * slot_s, values_c)


class Link(NamedTuple):
    """A network link between two sites. Transfers in both directions share its bandwidth."""

    sites: tuple[int, int]
    bandwidth_gb_per_s: float


def chiller_w_per_w(supply_c: Floats) -> Floats:
    """Return the cooling power for each watt of heat, 1 / CoP, on the default curve of supply temperature."""
    return np.asarray(1 / (0.0068 * supply_c**2 + 0.0008 * supply_c + 0.458))

"""Fans, the supply air's range, and links between sites."""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats


class Fan(NamedTuple):
    power_w: float  # on top of the host's
    resistance_share: float  # of a node's r_k_per_w


RESTING_FAN = Fan(0.0, 1.0)


class SupplyRange(NamedTuple):
    low_c: float
    high_c: float
    ramp_k_per_h: float  # inf if there is no limit

    def step_k(self, slot_s: float) -> float:
        return self.ramp_k_per_h * slot_s / 3600


class Link(NamedTuple):
    """Transfers in both directions share it."""

    sites: tuple[int, int]
    bandwidth_gb_per_s: float


def chiller_w_per_w(supply_c: Floats) -> Floats:
    """1 / CoP on the default curve."""
    return np.asarray(1 / (0.0068 * supply_c**2 + 0.0008 * supply_c + 0.458))

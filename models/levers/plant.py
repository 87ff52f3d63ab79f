"""Fans, the supply air's range, and links between sites."""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats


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

    def step_k(self, slot_s: float) -> float:
        """Return the most by which the supply temperature may change from one slot to the next."""
        return self.ramp_k_per_h * slot_s / 3600


class Link(NamedTuple):
    """A network link between two sites. Transfers in both directions share its bandwidth."""

    sites: tuple[int, int]
    bandwidth_gb_per_s: float


def chiller_w_per_w(supply_c: Floats) -> Floats:
    """Return the cooling power for each watt of heat, 1 / CoP, on the default curve of supply temperature."""
    return np.asarray(1 / (0.0068 * supply_c**2 + 0.0008 * supply_c + 0.458))

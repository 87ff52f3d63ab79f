"""The assumed constants of hardware wear."""

from typing import NamedTuple

BOLTZMANN_EV_PER_K = 8.617333262e-5
ZERO_C_K = 273.15
CYCLE_RESOLUTION_K = 0.1  # temperatures are rounded to this, or most cycles would be ripple from other nodes' exhaust


class WearModel(NamedTuple):
    """The assumed constants of thermal ageing (Arrhenius) and of thermal cycling (Coffin-Manson)."""

    activation_ev: float = 0.7
    reference_c: float = 70.0
    life_h: float = 50_000.0  # a node's lifetime at reference_c
    cycle_k: float = 40.0
    cycle_exponent: float = 2.5
    life_cycles: float = 20_000.0  # how many cycles with a range of cycle_k a node survives

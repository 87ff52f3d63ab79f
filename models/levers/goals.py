"""A weighted objective, and the assumed constants of hardware wear."""

from typing import NamedTuple

BOLTZMANN_EV_PER_K, ZERO_C_K = 8.617333262e-5, 273.15
CYCLE_RESOLUTION_K = 0.1  # without it the ripple from other nodes' exhaust would be most of the counting


class Weights(NamedTuple):
    """What one unit of each figure adds to the value."""

    energy_kwh: float = 0.0
    cost: float = 0.0
    carbon_kg: float = 0.0
    makespan_s: float = 0.0
    completion_s: float = 0.0  # the sum of the jobs' finishes
    peak_power_kw: float = 0.0
    peak_temperature_c: float = 0.0
    wear: float = 0.0  # node lives


class WearModel(NamedTuple):
    activation_ev: float = 0.7
    reference_c: float = 70.0
    life_h: float = 50_000.0  # at reference_c
    cycle_k: float = 40.0
    cycle_exponent: float = 2.5
    life_cycles: float = 20_000.0  # of cycle_k

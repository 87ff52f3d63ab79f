"""Look-ups in the time series that a controller is given: budgets of watts, supply air and the cost of power.

A series has one value for each slot. `tuning` is the controllers' settings, with the first slot's time and the length
of a slot.
"""

from __future__ import annotations

from .layout import Array, ControlConfig, Record

_ROUNDING_S = 1e-6  # keeps a time on a slot boundary from falling into the wrong slot


def _slot_at(tuning: Record, time_s: float, slots: int) -> int:
    """The slot that holds a time. The first and the last slot stand for all time beyond them."""
    return int(min(max((time_s - tuning.series_from_s) / tuning.slot_s, 0.0), slots - 1.0))


def lowest(tuning: Record, series: Array, from_s: float, length_s: float) -> float:
    """Return a series' least value in the `length_s` from `from_s`. The end is excluded, unless the length is 0."""
    first = _slot_at(tuning, from_s + _ROUNDING_S, len(series))
    found = series[first]
    for slot in range(first, _slot_at(tuning, from_s + length_s - _ROUNDING_S, len(series)) + 1):
        found = min(found, series[slot])
    return float(found)


def highest(tuning: Record, series: Array, from_s: float, length_s: float) -> float:
    """Return a series' greatest value in the `length_s` from `from_s`. The end is excluded, unless the length is 0."""
    first = _slot_at(tuning, from_s + _ROUNDING_S, len(series))
    found = series[first]
    for slot in range(first, _slot_at(tuning, from_s + length_s - _ROUNDING_S, len(series)) + 1):
        found = max(found, series[slot])
    return float(found)


def cost_until(config: ControlConfig, site: int, time_s: float) -> float:
    """Return what one watt in a site has cost by this time. The first and the last price hold beyond the table."""
    # `before[slot]` is what one watt has cost by the start of that slot, with one more entry for the end of the last.
    tuning, before = config.tuning[0], config.tariff_before[site]
    slot = _slot_at(tuning, time_s, len(before) - 1)
    share = (time_s - tuning.series_from_s) / tuning.slot_s - slot
    return float(before[slot] + (before[slot + 1] - before[slot]) * share)

"""Handles a price or a carbon intensity whose data ends before the horizon, so that its last value is held.

Replay charges the hours without data at that value. Nobody knows that it will be the real one, so the search sees them
as more expensive than any known hour, and they earn no saving.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.signal import Signal
from pulseplan.models.tariffs import rate_weights

_SURCHARGE = 0.05  # of the highest rate, so that a known hour wins even if it is the most expensive one


class HeldRate(NamedTuple):
    """A site's signal that is part of the value, and ends before the horizon."""

    site: int
    signal: str  # price_per_kwh or carbon_g_per_kwh
    first_slot: int  # the first slot that its data does not cover in full
    last: float  # the value that holds from then on
    highest: float  # the highest value that the signal is known to take during the campaign, in any site
    weight: float  # what one kWh adds to the value for each unit of the signal


def known_until_s(signal: Signal) -> float:
    """Return the time at which a signal's data ends.

    The last row lasts as long as the one before it, but no longer than the median step, since a long last step may be
    a hole. A lone row is a constant, and lasts for ever.
    """
    steps_s = np.diff(signal.times_s)
    return float(signal.times_s[-1] + min(steps_s[-1], np.median(steps_s))) if len(steps_s) else math.inf


def held_rates(campaign: Campaign) -> list[HeldRate]:
    """List the signals that are part of the campaign's value and end before its horizon."""
    held = []
    for name, weight in rate_weights(campaign).items():
        signals = {index: own for index, site in enumerate(campaign.cluster.sites) if (own := getattr(site, name))}
        short = {site: own for site, own in signals.items() if known_until_s(own) < campaign.horizon_s - TOLERANCE}
        if not short:
            continue
        highest = max(_highest(own, campaign.horizon_s) for own in signals.values())
        for site, own in short.items():
            first_slot = max(math.floor((known_until_s(own) + TOLERANCE) / campaign.slot_s), 0)
            held.append(HeldRate(site, name, first_slot, float(own.values[-1]), highest, weight))
    return held


def with_cautious_rates(campaign: Campaign) -> Campaign:
    """Return the campaign that a search is to see, in which hours without data cost more than any known hour."""
    sites = list(campaign.cluster.sites)
    for rate in held_rates(campaign):
        own, from_s = getattr(sites[rate.site], rate.signal), rate.first_slot * campaign.slot_s
        surcharged = rate.highest + _SURCHARGE * (abs(rate.highest) or 1.0)
        is_known = own.times_s < from_s
        # A second row at the horizon makes the new signal cover the campaign, so it is never raised twice.
        cautious = Signal(
            np.append(own.times_s[is_known], [from_s, campaign.horizon_s]),
            np.append(own.values[is_known], [surcharged] * 2),
        )
        change: dict[str, Any] = {rate.signal: cautious}
        sites[rate.site] = replace(sites[rate.site], **change)
    return replace(campaign, cluster=replace(campaign.cluster, sites=tuple(sites)))


def _highest(signal: Signal, horizon_s: float) -> float:
    """The highest value that the signal takes between time 0 and the horizon."""
    first = np.searchsorted(signal.times_s, 0, side="right") - 1
    return float(signal.values[first : np.searchsorted(signal.times_s, horizon_s)].max())

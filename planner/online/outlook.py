"""What power is expected to cost at a site: by its prices and carbon intensities so far, and a forecast beyond them."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.signals.forecast import forecast
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.held_rates import known_until_s
from pulseplan.models.signal import Signal
from pulseplan.models.tariffs import JOULES_PER_KWH, rate_weights

DAY_S = 86_400.0
_HISTORY_S = 28 * DAY_S  # all that a forecast uses


class Outlook(NamedTuple):
    """The running total of what one watt of node power adds to the objective, cooling included."""

    times_s: Floats
    cost_so_far: Floats
    typical_cost_per_s: float  # the mean size of a watt's cost, whatever its sign

    def cost_per_s(self, edges_s: Floats) -> Floats:
        """Return a watt's mean cost between each two edges."""
        totals = np.interp(edges_s, self.times_s, self.cost_so_far)
        return (totals[1:] - totals[:-1]) / (edges_s[1:] - edges_s[:-1])


def outlook_of(campaign: Campaign, site_index: int, from_s: float, until_s: float) -> Outlook:
    """Return a site's outlook for a period, which may lie beyond the campaign's horizon."""
    site = campaign.cluster.sites[site_index]
    rates = [
        (weight, _extended(campaign, signal, until_s))
        for name, weight in rate_weights(campaign).items()
        if (signal := getattr(site, name))
    ]
    changes_s = np.concatenate([[from_s, until_s], (site.cop or site.supply_c).times_s, *(s.times_s for _, s in rates)])
    times_s = np.unique(changes_s.clip(from_s, until_s))
    starts_s, lengths_s = times_s[:-1], np.diff(times_s)
    # An objective without any rate, such as the makespan, is served by saving energy.
    per_kwh = np.full(len(starts_s), campaign.objective_weights.energy_kwh if rates else 1.0)
    for weight, signal in rates:
        per_kwh += weight * signal.given_at(starts_s)
    costs = per_kwh * (1 + site.cooling_w_per_w(starts_s)) * lengths_s / JOULES_PER_KWH
    return Outlook(times_s, np.append(0.0, costs.cumsum()), float(np.abs(costs).sum() / (until_s - from_s)))


def _extended(campaign: Campaign, signal: Signal, until_s: float) -> Signal:
    """Return a rate with its typical week after its last row. With under a day of rows, the last one holds."""
    end_s = known_until_s(signal)
    if end_s >= until_s or end_s - signal.times_s[0] < DAY_S:
        return signal
    first = min(max(int(signal.times_s.searchsorted(end_s - _HISTORY_S)) - 1, 0), len(signal.times_s) - 2)
    start = pd.Timestamp(campaign.start)
    history = pd.Series(signal.values[first:], start + pd.to_timedelta(signal.times_s[first:], unit="s"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PulseplanWarning)  # that less than a week gives only a typical day
        ahead = forecast(history, start + pd.Timedelta(seconds=until_s), campaign.zone, "the signals")
    ahead_s = (pd.DatetimeIndex(ahead.index) - start).total_seconds()
    return Signal(np.append(signal.times_s, ahead_s), np.append(signal.values, ahead))

"""What energy adds to a campaign's value."""

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import Site
from pulseplan.models.levers.goals import Weights

JOULES_PER_KWH = 3.6e6
_WEIGHTS = {"energy": Weights(energy_kwh=1.0), "cost": Weights(cost=1.0), "carbon": Weights(carbon_kg=1.0)}


def weights_of(campaign: Campaign) -> Weights:
    """Express the campaign's objective, whichever it is, as the weights of a weighted sum."""
    if campaign.objective == "makespan":
        return Weights(makespan_s=1.0)
    return _WEIGHTS.get(campaign.objective, campaign.weights)


def rate_weights(campaign: Campaign) -> dict[str, float]:
    """Name the signals that are part of the value, each with what one kWh adds to it for a unit of the signal."""
    weights = weights_of(campaign)
    by_signal = {"price_per_kwh": weights.cost, "carbon_g_per_kwh": weights.carbon_kg / 1000}
    return {name: weight for name, weight in by_signal.items() if weight}


def weighted_price(campaign: Campaign, site: Site) -> Floats:
    """Return what one kWh of a site's facility energy adds to the value, in each slot."""
    price = np.full(campaign.slots, float(weights_of(campaign).energy_kwh))
    for name, weight in rate_weights(campaign).items():
        if signal := getattr(site, name):
            price += weight * signal.at(campaign.slot_starts_s)
    return price


def slot_kwh_per_w(campaign: Campaign, site: Site, supply_c: Floats | None = None) -> Floats:
    """Return the facility energy, cooling included, that one watt of node power takes in each slot.

    `supply_c` is a planned supply temperature for each slot, which takes the place of the site's own.
    """
    return (1 + site.cooling_w_per_w(campaign.slot_starts_s, supply_c)) * campaign.slot_s / JOULES_PER_KWH

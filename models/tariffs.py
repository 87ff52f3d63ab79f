"""What energy adds to the objective's value, in each site and slot.

A *rate* is a price or a carbon intensity, for a kWh. A *tariff* is what one watt of node power adds to the value in one
slot, with its cooling, under the objective's weights.
"""

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import Site

JOULES_PER_KWH = 3.6e6


def rate_weights(campaign: Campaign) -> dict[str, float]:
    """Name the signals that are part of the value, each with what one kWh adds to it for a unit of the signal."""
    weights = campaign.objective_weights
    by_signal = {"price_per_kwh": weights.cost, "carbon_g_per_kwh": weights.carbon_kg / 1000}
    return {name: weight for name, weight in by_signal.items() if weight}


def weighted_price(campaign: Campaign, site: Site) -> Floats:
    """Return what one kWh of a site's facility energy adds to the value, in each slot."""
    price = np.full(campaign.slots, float(campaign.objective_weights.energy_kwh))
    for name, weight in rate_weights(campaign).items():
        if signal := getattr(site, name):
            price += weight * signal.at(campaign.slot_starts_s)
    return price


def slot_kwh_per_w(campaign: Campaign, site: Site, supply_c: Floats | None = None) -> Floats:
    """Return the facility energy, cooling included, that one watt of node power takes in each slot.

    `supply_c` is a planned supply temperature for each slot, which takes the place of the site's own.
    """
    return (1 + site.cooling_w_per_w(campaign.slot_starts_s, supply_c)) * campaign.slot_s / JOULES_PER_KWH


def tariff_of(campaign: Campaign) -> Floats:
    """Return what one watt of node power adds to the value in one slot, cooling included, by [site, slot].

    The makespan does not depend on power. Its tariff is that of energy, so that solvers break ties by energy.
    """
    rows = []
    for site in campaign.cluster.sites:
        price = 1.0 if campaign.objective == "makespan" else weighted_price(campaign, site)
        rows.append(slot_kwh_per_w(campaign, site) * price)
    return np.array(rows)

"""Facts that hold in every valid schedule of a campaign with levers, for use in bounds."""

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign


def is_monotone(campaign: Campaign) -> bool:
    """Return whether a job only ever adds power and heat, so that leaving it out keeps a schedule valid."""
    cluster, nodes = campaign.cluster, campaign.cluster.nodes
    idle_w = {
        each.name: nodes.gpu_idle_w[nodes.type == index].max(initial=0) for index, each in enumerate(cluster.node_types)
    }
    curves = [(name, curve) for own in campaign.apps.values() for name, curve in own.items()]
    return bool(
        all(each.gpu_w.min() >= idle_w[name] for name, curve in curves for each in curve.strategies.values())
        and all(site.recirculation_k_per_w.min() >= 0 for site in cluster.sites)
        and (nodes.host_w >= nodes.host_idle_w).all()
    )


def idle_rises_k(campaign: Campaign, index: int) -> Floats:
    """Return how far each inlet of site `index` is above the supply in the empty cluster, without background load."""
    nodes, here = campaign.cluster.nodes, campaign.cluster.nodes_in(index)
    warming_k = campaign.cluster.sites[index].recirculation_k_per_w @ np.bincount(nodes.rack[here], nodes.idle_w[here])
    return np.asarray(warming_k[nodes.rack[here]] + nodes.inlet_offset_c[here])


def initial_dies_c(campaign: Campaign) -> Floats:
    """Return the die temperature of each node as the campaign begins, before any job runs."""
    nodes, inlets_c = campaign.cluster.nodes, []
    for index, site in enumerate(campaign.cluster.sites):
        others_k = campaign.background[index].warming_k(site.recirculation_k_per_w)[0]
        own_k = idle_rises_k(campaign, index) + others_k[nodes.rack[campaign.cluster.nodes_in(index)]]
        inlets_c.append(site.supply_c.at(np.zeros(1)) + own_k)
    own_k = (nodes.r_k_per_w + nodes.r_fast_k_per_w) * nodes.gpu_idle_w + nodes.initial_heat_k
    return np.asarray(np.concatenate(inlets_c) + own_k)


def warmest_supply_c(campaign: Campaign, index: int) -> float:
    """Return the warmest supply in the range of site `index` that its idle inlets allow, without background load."""
    site = campaign.cluster.sites[index]
    assert site.supply_range
    return float(min(site.supply_range.high_c, site.inlet_limit_c - idle_rises_k(campaign, index).max()))

"""The MILPs' linear model of each site: what a watt above idle costs, what it warms, and which limits can bind."""

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.tariffs import slot_kwh_per_w, weighted_price


class SiteModel:
    """The cost, power and heat coefficients of one site, and the limits that some schedule could break.

    Watts and kelvins count from the empty cluster. Node arrays cover the whole cluster, and only the entries marked in
    `here` belong to this site.
    """

    def __init__(self, campaign: Campaign, index: int) -> None:
        cluster = campaign.cluster
        nodes = campaign.cluster.nodes
        site = campaign.cluster.sites[index]
        self._campaign = campaign
        self.here: Bools = nodes.site == index
        # By node: its rack within this site. Other sites' nodes get 0, so that all can index an array by rack.
        self.rack = np.where(self.here, nodes.rack, 0)
        self.warming_k_per_w = site.recirculation_k_per_w  # [rack that is warmed, rack that draws the power]
        background = campaign.background[index]
        supply_c = site.supply_c.at(campaign.slot_starts_s)[:, None]
        air_c = supply_c + background.warming_k(self.warming_k_per_w) if site.background else supply_c
        # [slot, rack]: the supply air, as the background load warms it.
        self.supply_c: Floats = np.broadcast_to(air_c, (campaign.slots, len(site.racks)))
        self.value_per_w = _value_per_w(campaign, index)  # [slot]: what a watt adds to the objective
        self.cap_headroom_w = physics.empty_headroom_w(campaign, index)  # [slot]
        self.above_supply_k = np.zeros(len(nodes))  # of each inlet, with every node idle
        self.above_supply_k[self.here] = physics.inlet_rise_k(cluster, index, nodes.idle_w)
        worst_k = np.full(len(site.racks), -np.inf)
        np.maximum.at(worst_k, self.rack[self.here], self.above_supply_k[self.here])
        self.air_limit_c: Floats = site.inlet_limit_c - worst_k  # [rack]: the limit of supply air plus warming

        least_gpu_w, most_gpu_w = _gpu_range_w(campaign, index)
        # `host_extra_w` is what a busy host draws above an idle one, and may be negative.
        least_node_w = nodes.host_extra_w.clip(max=0) + nodes.gpus * least_gpu_w
        most_node_w = nodes.host_extra_w.clip(min=0) + nodes.gpus * most_gpu_w
        # By rack, what jobs can add. The least is at most 0.
        self.least_w = physics.rack_w(cluster, index, least_node_w)
        self.most_w = physics.rack_w(cluster, index, most_node_w)
        self.least_warming_k, self.most_warming_k = physics.warming_range_k(cluster, index, least_node_w, most_node_w)
        self.only_warms = not (self.least_w.any() or (self.warming_k_per_w < 0).any())  # no job ever relieves a limit

        # Whether each limit can bind at all, with every node at full power: `die_binds` by node, `inlet_binds` by rack.
        warmest_c = air_c.max(axis=0) + self.most_warming_k  # [rack]
        # `initial_heat_k` is how much warmer than in the empty cluster a node's sink starts, and may be negative.
        hottest_c = warmest_c[self.rack] + self.above_supply_k + nodes.initial_heat_k.clip(0)
        hottest_c += physics.die_rise_k(nodes, nodes.gpu_idle_w + most_gpu_w)
        self.die_binds: Bools = self.here & (hottest_c > nodes.limit_c + TOLERANCE)
        self.inlet_binds: Bools = warmest_c > self.air_limit_c + TOLERANCE
        self.heat_binds = bool(self.die_binds.any() or self.inlet_binds.any())
        self.cap_binds: Bools = self.most_w.sum() > self.cap_headroom_w + TOLERANCE  # [slot]
        self._empty_sinks_c: dict[int, Floats] = {}

    def empty_steady_c(self, node: int) -> Floats:
        """Return the steady-state temperature of the node's sink in each slot of the empty cluster."""
        nodes = self._campaign.cluster.nodes
        # `r_k_per_w` is the thermal resistance from the sink to the inlet air.
        return self.supply_c[:, self.rack[node]] + float(
            self.above_supply_k[node] + nodes.r_k_per_w[node] * nodes.gpu_idle_w[node]
        )

    def empty_sink_c(self, node: int) -> Floats:
        """Return the temperature of the node's sink at the start of each slot of the empty cluster."""
        if node not in self._empty_sinks_c:
            nodes = self._campaign.cluster.nodes
            steady_c = self.empty_steady_c(node)
            decay = physics.sink_decay(self._campaign.slot_s, nodes.tau_s[node])
            start_c = steady_c[0] + nodes.initial_heat_k[node]
            self._empty_sinks_c[node] = physics.sink_series_c(start_c, steady_c[:-1], decay)
        return self._empty_sinks_c[node]


def site_models_of(campaign: Campaign) -> list[SiteModel]:
    """Return the model of each site, in the cluster's order."""
    return [SiteModel(campaign, index) for index in range(len(campaign.cluster.sites))]


def _value_per_w(campaign: Campaign, index: int) -> Floats:
    """Return, for each slot, what one watt drawn throughout adds to the objective, with its cooling."""
    site = campaign.cluster.sites[index]
    return slot_kwh_per_w(campaign, site) * weighted_price(campaign, site)


def _gpu_range_w(campaign: Campaign, index: int) -> tuple[Floats, Floats]:
    """Return the least and the most that one GPU of each node can draw above idle."""
    cluster = campaign.cluster
    apps = [campaign.apps[app] for app in set(campaign.jobs.app)]
    least_w, most_w = np.zeros((2, len(cluster.nodes)))
    for (site, node_type), members in cluster.pools.items():
        name = cluster.node_types[node_type].name
        # An app's `curves` are by the name of the node type, so these are all the watts that any job can draw here.
        if site == index and (watts := [w for curves in apps if name in curves for w in curves[name].gpu_w]):
            least_w[members] = (min(watts) - cluster.nodes.gpu_idle_w[members]).clip(max=0)
            most_w[members] = (max(watts) - cluster.nodes.gpu_idle_w[members]).clip(min=0)
    return least_w, most_w

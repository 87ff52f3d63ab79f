"""Turn a campaign's levers back into the keys of a campaign file."""

import math
from typing import Any

from pulseplan.data.campaigns.schema import VariantSection
from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import NodeType, Site
from pulseplan.models.jobs import AppCurve


def campaign_keys(campaign: Campaign) -> dict[str, Any]:
    """Return the top-level keys for the campaign's links, weights and wear model, where it has them."""
    sites = campaign.cluster.sites
    keys: dict[str, Any] = {}
    if campaign.cluster.links:
        keys["links"] = [
            {"sites": [sites[end].name for end in link.sites], "bandwidth_gb_per_s": link.bandwidth_gb_per_s}
            for link in campaign.cluster.links
        ]
    if campaign.objective == "weighted":
        keys["weights"] = {name: weight for name, weight in campaign.weights._asdict().items() if weight}
    if campaign.wear:
        keys["wear"] = campaign.wear._asdict()
    return keys


def type_keys(node_type: NodeType, r_k_per_w: float) -> dict[str, Any]:
    """Return a node type's keys for cores, bandwidth and fans. `r_k_per_w` is its resistance with the fans at rest."""
    keys: dict[str, Any] = {}
    if node_type.cores:
        keys |= {"cores": node_type.cores, "mips": node_type.mips, "cpu_w": node_type.cpu_w}
    if node_type.bandwidth_gb_per_s < math.inf:
        keys["bandwidth_gb_per_s"] = node_type.bandwidth_gb_per_s
    # Fan level 0 is the fans at rest, which the file does not list.
    if raised := node_type.fans[1:]:
        keys["fans"] = [{"power_w": fan.power_w, "r_k_per_w": fan.resistance_share * r_k_per_w} for fan in raised]
    return keys


def app_keys(curve: AppCurve) -> dict[str, Any]:
    """Return the keys of an app on one node type: its figures at each clock, and its variants."""
    # The fields of `VariantSection` are the figures that have a value for each clock, such as `speed` and `gpu_w`.
    keys = {name: own.tolist() for name in VariantSection.model_fields if (own := getattr(curve, name)) is not None}
    if curve.variants:
        keys |= {"switch_s": curve.switch_s, "variants": {name: app_keys(own) for name, own in curve.variants.items()}}
    return keys


def site_keys(site: Site) -> dict[str, Any]:
    """Return a site's keys for its storage and its supply range, where it has them."""
    keys: dict[str, Any] = {"storage_gb": site.storage_gb} if site.storage_gb < math.inf else {}
    if free := site.supply_range:
        keys |= {"supply_c": free.usual_c, "supply_range_c": [free.low_c, free.high_c]}
        if free.ramp_k_per_h < math.inf:
            keys["supply_ramp_k_per_h"] = free.ramp_k_per_h
        if free.initial_c != free.usual_c:
            keys["initial_supply_c"] = free.initial_c
        if free.offset_k:
            keys["supply_offset_k"] = free.offset_k
    return keys

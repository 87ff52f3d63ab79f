"""Replays one site over the horizon, for its time series, its peak temperatures and its violations.

An *interval* lies between two consecutive events: slot boundaries, and the instants at which a job starts or stops. A
*stay* is one pulse on one node, and a *stretch* is a node's consecutive intervals with the same stays.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay.heat import heat_blocks
from pulseplan.models.replay.load import SiteLoad
from pulseplan.models.replay.site_rules import OverheatEpisodes, cap_violations, capacity_violations
from pulseplan.models.replay.violation import Violation
from pulseplan.models.signal import Signal


class SiteReplay(NamedTuple):
    """What replay found in one site."""

    load: SiteLoad
    series: Mapping[str, Floats]  # the columns of Replay.series
    cooling_w_per_w: Floats  # in each interval
    stay_peak_c: Floats  # the peak die temperature during each stay
    violations: list[Violation]


def replay_site(campaign: Campaign, load: SiteLoad, job_starts_s: Floats) -> SiteReplay:
    """Step one site through the horizon, and check the limits that its jobs share.

    `job_starts_s` is each job's start, which decides who is blamed for an overfull node.
    """
    # `load.slot` is each interval's slot, so the series below have one entry an interval.
    site = load.site
    limit_c = campaign.cluster.nodes.limit_c[load.nodes]
    site_w, hottest_die_c, headroom_k, hottest_inlet_c = np.empty((4, len(load.slot)))
    stretch_peak_c = np.full(len(load.stretches.node), -np.inf)
    dies = OverheatEpisodes(campaign, load, "die_temperature")
    inlets = OverheatEpisodes(campaign, load, "inlet_temperature")
    # A block is some consecutive intervals, with arrays by [interval, node of the site]. A die's peak in an interval is
    # at one of its ends.
    for block in heat_blocks(campaign, load):
        now = block.intervals
        peak_c = np.maximum(block.die_start_c, block.die_end_c)
        np.maximum.at(stretch_peak_c, block.stretch.ravel(), peak_c.ravel())
        site_w[now] = block.site_w
        hottest_die_c[now] = peak_c.max(axis=1)
        headroom_k[now] = (limit_c - peak_c).min(axis=1)
        hottest_inlet_c[now] = block.inlet_c.max(axis=1)
        if headroom_k[now].min() < -TOLERANCE:
            dies.add_block(block, block.die_start_c, block.die_end_c)
        if hottest_inlet_c[now].max() > site.inlet_limit_c + TOLERANCE:
            inlets.add_block(block, block.inlet_c, block.inlet_c)

    def read(signal: Signal | None) -> Floats:
        return load.per_interval(signal.at(campaign.slot_starts_s)) if signal else np.full(len(load.slot), np.nan)

    cooling_w_per_w = load.per_interval(site.cooling_w_per_w(campaign.slot_starts_s, load.supply_c))
    series = {
        "start_s": load.events_s[:-1],
        "end_s": load.events_s[1:],
        "node_power_w": site_w,
        "facility_power_w": site_w * (1 + cooling_w_per_w),
        "power_cap_w": read(site.power_cap_w),
        "price_per_kwh": read(site.price_per_kwh),
        "carbon_g_per_kwh": read(site.carbon_g_per_kwh),
        "supply_c": load.per_interval(load.supply_c),
        "hottest_die_c": hottest_die_c,
        "headroom_k": headroom_k,
        "hottest_inlet_c": hottest_inlet_c,
        # In each interval, the sum over the stays that cover it.
        "busy_gpus": load.stay_intervals.spread_sum(load.stays.gpus),
    }
    violations = [
        *capacity_violations(campaign, load, job_starts_s),
        *cap_violations(campaign, load, site_w, series["power_cap_w"]),
        *dies.violations(),
        *inlets.violations(),
    ]
    # A stay's peak is the highest of those of the stretches that it covers.
    return SiteReplay(load, series, cooling_w_per_w, load.stay_stretches.max_of(stretch_peak_c), violations)


def slot_peaks_c(campaign: Campaign, load: SiteLoad, columns: list[int]) -> Floats:
    """Return the peak die temperature by [slot, node], for the nodes at the positions `columns` in the site."""
    peaks_c = np.full((campaign.slots, len(columns)), -np.inf)
    wanted = np.array(columns)
    for block in heat_blocks(campaign, load):
        slots, firsts = np.unique(load.slot[block.intervals], return_index=True)
        peak_c = np.maximum(block.die_start_c, block.die_end_c).take(wanted, axis=1)
        peaks_c[slots] = np.maximum(peaks_c[slots], np.maximum.reduceat(peak_c, firsts, axis=0))
    return peaks_c

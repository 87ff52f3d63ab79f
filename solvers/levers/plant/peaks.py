"""The peak temperatures and GPU power of a replayed site in each slot.

Replay works in intervals between events, of which a slot can hold several. Fans are set by whole slots, and so
take the worst of each.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.replay.heat import heat_blocks
from pulseplan.models.replay.load import SiteLoad


class Peaks(NamedTuple):
    """Each node's highest inlet temperature, GPU power and die temperature, by [slot, node of the site]."""

    inlet_c: Floats
    hottest_w: Floats
    die_c: Floats
    is_busy: Bools
    first_sink_c: Floats  # [node]


def peaks_of(campaign: Campaign, load: SiteLoad) -> Peaks:
    """Return the peaks of one site's replayed load, and its sink temperatures at the start."""
    nodes = campaign.cluster.nodes
    stretches = load.stretches  # the times in which a node's load is constant
    peaks = np.full((4, campaign.slots, load.nodes.stop - load.nodes.start), -np.inf)
    for block in heat_blocks(campaign, load):  # the temperatures of some intervals at a time
        # `load.slot` is the slot of each interval. `firsts` is the block's first row in each of its slots, so
        # `reduceat` below takes the maximum over a slot. A slot may go on in the next block.
        slots, firsts = np.unique(load.slot[block.intervals], return_index=True)
        # A block's arrays are [interval, node]. A die is hottest at one of the ends of an interval.
        die_c = np.maximum(block.die_start_c, block.die_end_c)
        figures = [block.inlet_c, stretches.hottest_w[block.stretch], die_c, stretches.hottest_stay[block.stretch]]
        peaks[:, slots] = np.maximum(peaks[:, slots], np.maximum.reduceat(np.array(figures), firsts, axis=1))
    # Every block has the same resting die temperatures, so the last one serves. They are those just before the horizon,
    # when a die is above its sink by the rise from its idle watts.
    sink_c = block.resting_die_c - (nodes.r_fast_k_per_w * nodes.gpu_idle_w)[load.nodes]
    inlet_c, hottest_w, die_c, hottest_stay = peaks  # the last is the index of a pulse on the node, or negative
    return Peaks(inlet_c, hottest_w, die_c, hottest_stay >= 0, sink_c)

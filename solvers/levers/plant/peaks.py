"""The peak temperatures and GPU power of a replayed site in each slot."""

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
    nodes, stretches = campaign.cluster.nodes, load.stretches
    peaks = np.full((4, campaign.slots, load.nodes.stop - load.nodes.start), -np.inf)
    for block in heat_blocks(campaign, load):
        slots, firsts = np.unique(load.slot[block.intervals], return_index=True)
        die_c = np.maximum(block.die_start_c, block.die_end_c)
        figures = [block.inlet_c, stretches.hottest_w[block.stretch], die_c, stretches.hottest_stay[block.stretch]]
        peaks[:, slots] = np.maximum(peaks[:, slots], np.maximum.reduceat(np.array(figures), firsts, axis=1))
    sink_c = block.resting_die_c - (nodes.r_fast_k_per_w * nodes.gpu_idle_w)[load.nodes]
    return Peaks(peaks[0], peaks[1], peaks[2], peaks[3] >= 0, sink_c)

"""Each job's options: a set of nodes, with the clocks and the windows that are possible there."""

import math
from dataclasses import dataclass

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.milp.view.pools import Fit, NodeCounts, alike_jobs, node_counts, spans_of
from pulseplan.solvers.milp.view.rooms import SiteModel
from pulseplan.solvers.milp.whole.windows import Windows, find_windows


@dataclass(frozen=True, eq=False)
class Option:
    """One way to place a job in the full model: a mode and a number of nodes from each group, with its windows."""

    jobs: tuple[int, ...]  # one job, or several that are interchangeable
    fit: Fit
    seats: NodeCounts
    node_w: Floats  # [seat, level] above idle; without the host if the job can share a node
    # The tables below begin at this slot.
    earliest: int
    reach: Floats  # [slot, level]: how much of the slot the job can use, whatever the other jobs do to help
    slot_cost: Floats  # [slot, level]
    windows: Windows


def options_of(
    campaign: Campaign, rooms: list[SiteModel], fits: list[list[Fit]], finish_by_s: Floats
) -> dict[tuple[int, ...], list[Option]]:
    """Return the options of each set of interchangeable jobs. An empty list proves that those cannot finish in time."""
    earliest, latest = spans_of(campaign, fits, finish_by_s)
    options = {}
    for jobs in alike_jobs(campaign, fits):
        job = jobs[0]
        slots = range(earliest[job], max(math.ceil(latest[job]), earliest[job]))
        in_time = (latest[job] - np.array(slots))[:, None].clip(0, 1)
        found = [
            _option(campaign, rooms[fit.pool.site], jobs, fit, seats, slots, in_time)
            for fit in (fits[job] if slots else [])
            for seats in node_counts(fit.pool, int(campaign.jobs.nodes[job]))
        ]
        options[jobs] = [option for option in found if option.windows.each]
    return options


def _option(
    campaign: Campaign,
    room: SiteModel,
    jobs: tuple[int, ...],
    fit: Fit,
    seats: NodeCounts,
    slots: range,
    in_time: Floats,
) -> Option:
    nodes = campaign.cluster.nodes
    where, counts = np.array(seats).T
    gpus, idle_w = campaign.jobs.gpus_per_node[jobs[0]], nodes.gpu_idle_w[where, None]
    with_host_w = physics.added_node_w(gpus, fit.gpu_w, idle_w, nodes.host_extra_w[where, None])
    node_w = physics.added_node_w(gpus, fit.gpu_w, idle_w, 0.0) if fit.shares else with_host_w
    during = slice(slots.start, slots.stop)
    reach = np.minimum(in_time, _usable_share(campaign, room, fit, seats, counts[:, None] * with_host_w, during))
    slot_cost = room.value_per_w[during, None] * (counts @ node_w)
    windows = find_windows(fit.work_slots, fit.speed, slot_cost, reach, TOLERANCE / campaign.slot_s)
    return Option(jobs, fit, seats, node_w, slots.start, reach, slot_cost, windows)


def _usable_share(
    campaign: Campaign, room: SiteModel, fit: Fit, seats: NodeCounts, seat_w: Floats, during: slice
) -> Floats:
    """Return, by [slot, level], the share of a slot after which a limit must break, even from the coolest sink."""
    nodes, where = campaign.cluster.nodes, [node for node, _ in seats]
    warming_k = room.warming_k_per_w[:, room.rack[where]].clip(min=0) @ seat_w.clip(min=0)  # [rack, level]
    spare_c = (room.inlet_room_c - room.least_warming_k)[:, None] - warming_k
    allowed = (room.supply_c[during, :, None] <= spare_c + TOLERANCE).all(axis=1)
    for first, end in (span for node in where for span in campaign.down_slots.get(node, ())):
        allowed[max(first - during.start, 0) : max(end - during.start, 0)] = False
    allowed &= seat_w.sum(axis=0) + room.least_w.sum() <= room.cap_room_w[during, None] + TOLERANCE
    share: Floats = allowed.astype(np.float64)
    for node in (node for node in where if room.die_binds[node]):
        rack, hottest_w = room.rack[node], fit.gpu_w.clip(min=nodes.gpu_idle_w[node])
        limit_c = nodes.limit_c[node] + TOLERANCE - nodes.r_fast_k_per_w[node] * hottest_w - room.least_warming_k[rack]
        start_c = room.empty_sink_c(node)[during, None]
        rise_k = warming_k[rack] + nodes.r_k_per_w[node] * (hottest_w - nodes.gpu_idle_w[node])
        steady_c = room.empty_steady_c(node)[during, None] + rise_k
        lasts_s = physics.time_to_limit(start_c, steady_c, limit_c, nodes.tau_s[node])
        share = np.minimum(share, lasts_s / campaign.slot_s)
    return share

"""What the window model counts: each pool's GPUs and hosts, each site's power and storage, and the links.

In the *window model*, each segment only chooses a mode and a window, and nodes are only counted. The genetic algorithm
`ga` and the ant colony `aco` search it. Each limit is a row of whole numbers, by slot. A *unit* of a pool is one GPU. A
*claim* is what a mode takes of a storage or a link. A *host* is a node, or a set of nodes, that segments of one width
share.

`table` has the least cost of every window of every mode. It comes from the lower bound's `relaxation`. Its `ranges`
have a row for each segment, whose starts are `stride` slots apart from `first_start` on. A segment must finish by
`due`, and its `end` is that rounded up. Its `tabulated_modes` have a row for each of `problem.modes`, in the same
order. A mode has a number of `lengths`, one stride apart, of which the shortest is `least + 1` strides.
`table.spare_w[site, slot]` is the watts that the cap leaves for jobs.

`pools.units` is the units that each mode takes, and `pools.sizes` the nodes of each pool. A mode takes `gpus` GPUs on
each of `width` nodes. It `shares` if it leaves room on them for other segments. Its operating points run from
`first_point` up to `end_point` in order of power, and a point's `load_w` is the watts of one GPU. `gpu_idle_w` is what
an idle GPU draws, and `host_extra_w` what the rest of a node, besides its GPUs, draws above idle while anything runs
on it.
"""

import math
from typing import NamedTuple

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.bounds.pools import Pools
from pulseplan.solvers.bounds.relaxation import Relaxation
from pulseplan.solvers.kernels.core.records import GPUS, NONE, Array, Problem
from pulseplan.solvers.kernels.packing.layout import CLAIM, MOST_HOSTS
from pulseplan.solvers.kernels.windows.layout import Table
from pulseplan.solvers.problem.instance import Instance

_FULL = 2**28  # the most that a row of watts, storage or a link holds, in whole numbers


class Capacities(NamedTuple):
    """The limits in whole numbers, and what the modes take of them."""

    capacity: Array  # [row, slot]: of each pool, each power cap, each storage and each link
    power: Array  # the watts of `window_power_w`, in the same order, scaled like the rows of the power caps
    claims: Array  # CLAIM, for each of `problem.claims`: its row of `capacity`, and its amount on that row's scale
    power_rows: Ints  # [site]: its row of `capacity`, or NONE if its cap cannot bind


def capacities(instance: Instance, relaxation: Relaxation, power_w: Floats) -> Capacities:
    """Return the limits that can bind. `power_w` is from `window_power_w`.

    Demands are rounded down, so that an exact fit stays one. Real nodes are checked exactly later.
    """
    problem, table = instance.problem, relaxation.table
    rows = list(relaxation.capacity)  # by [pool, slot]: the usable GPUs of the nodes that are up
    # `power_w` has two entries for each length of each mode, and `unit_w` is those watts for each GPU of the mode.
    # `most_w` is all GPUs at the most watts that any window draws for one. A cap above that cannot bind.
    unit_w = power_w / np.repeat(relaxation.pools.units, 2 * table.tabulated_modes["lengths"])
    most_w = max(float(unit_w.max() * relaxation.pools.capacity.sum()), 1.0)
    power_rows = np.full(len(table.spare_w), NONE)
    for site in np.flatnonzero(table.spare_w.min(axis=1) < most_w):
        power_rows[site] = len(rows)
        rows.append(np.floor(table.spare_w[site].clip(0, most_w) * _FULL / most_w))
    claims = np.zeros(len(problem.claims), CLAIM)
    claims["transfer_slots"] = problem.claims["slots"]  # 0 for storage
    sites = instance.campaign.cluster.sites
    for row in np.unique(problem.claims["row"]):
        own = problem.claims["row"] == row
        # The problem's rows are the sites' power, then their storage, then the links, which are claimed in shares.
        stock = sites[row - len(sites)].storage_gb if row < 2 * len(sites) else 1.0
        claims["row"][own] = len(rows)
        # A claim above the whole stock never fits, so clipping it only keeps it within 32 bits.
        claims["amount"][own] = np.floor(_FULL * (problem.claims["amount"][own] / max(stock, 1e-300)).clip(max=2))
        rows.append(np.full(problem.slots, _FULL))
    return Capacities(np.array(rows, np.int32), np.floor(power_w * _FULL / most_w).astype(np.int32), claims, power_rows)


def window_power_w(problem: Problem, table: Table) -> tuple[Floats, Floats, Ints]:
    """Return what each length of window draws at the lowest-power point fast enough to do all the work in it.

    The first array has the watts above idle of the whole segment, and the second those of one GPU. The third says where
    each mode's entries start in them. Each length has two entries: the second is for a window that ends at the due
    time, which can fall inside its last slot.
    """
    counts = 2 * table.tabulated_modes["lengths"]
    power_at = counts.cumsum() - counts
    mode_number = np.repeat(np.arange(len(counts)), counts)
    length_index, ends_at_due = np.divmod(np.arange(len(mode_number)) - power_at[mode_number], 2)
    modes = problem.modes
    ranges = table.ranges
    segment = table.tabulated_modes["segment"][mode_number]
    slots = (table.tabulated_modes["least"][mode_number] + length_index + 1) * ranges["stride"][segment]
    # `work` is in slots at speed 1. A window that ends at the due time loses the part of its last slot after that.
    needed_speed = modes["work"][mode_number] / (slots - ends_at_due * (ranges["end"] - ranges["due"])[segment] + 1e-9)
    point = modes["first_point"][mode_number]
    last = modes["end_point"][mode_number] - 1
    slow_entries = np.arange(len(point))  # the entries whose point may still be too slow
    while len(slow_entries):
        can_rise = point[slow_entries] < last[slow_entries]
        slow_entries = slow_entries[
            can_rise & (problem.points["speed"][point[slow_entries]] < needed_speed[slow_entries])
        ]
        point[slow_entries] += 1
    pools = problem.pools[modes["pool"]]
    load_w = problem.points["load_w"][point]
    # A mode's *curve* has the figures that it has in common with like modes, such as the part of a node that it takes.
    host_w = table.curves["host_share"][table.tabulated_modes["curve"]] * pools["host_extra_w"].clip(0)
    node_w = physics.added_node_w(
        modes["gpus"][mode_number], load_w, pools["gpu_idle_w"][mode_number], host_w[mode_number]
    )
    return (modes["width"][mode_number] * node_w).clip(0), load_w, power_at


def host_shares(problem: Problem) -> Floats:
    """Return the share of a node that each mode takes: the largest of its shares of the GPUs, cores and bandwidth."""
    pools = problem.pools[problem.modes["pool"]]
    gpus = problem.nodes["capacity"][pools["first_node"], GPUS]
    capacity = np.column_stack([gpus, pools["cores"], pools["bandwidth"]]).clip(1)
    # A mode's `need` is its row of `problem.needs`: the GPUs, cores and bandwidth that it takes on each of its nodes.
    return np.where(problem.modes["shares"], (problem.needs[problem.modes["need"]] / capacity).max(axis=1), 1.0)


def hosts_of_modes(problem: Problem, table: Table, pools: Pools) -> tuple[Ints, Ints]:
    """Return each mode's first host and its number of hosts, which is 0 if it cannot share.

    Hosts are numbered in one sequence over all pools and widths, and those of a mode are consecutive.

    Modes of one width in one pool have the same hosts. There are enough hosts for each to be only half full, even if
    every segment ran from its earliest start to its due time. That count is limited to what the pool's nodes can form.

    When the search places a segment, it may compare only a sample of the hosts if there are more than MOST_HOSTS. The
    count is then raised by half, so that a sample is likely to include hosts on which nothing runs yet.
    """
    modes = problem.modes
    shares = host_shares(problem)
    first_hosts = np.zeros(len(modes), np.int64)
    counts = np.zeros(len(modes), np.int64)
    first_host = 0
    for pool, width in sorted(set(modes[["pool", "width"]][modes["shares"]].tolist())):
        own = np.flatnonzero(modes["shares"] & (modes["pool"] == pool) & (modes["width"] == width))
        # A segment may have several of these modes. It is counted once, by the first, whose position is `one_each`.
        segments, one_each = np.unique(table.tabulated_modes["segment"][own], return_index=True)
        ranges = table.ranges[segments]
        hosts = np.minimum(2 * shares[own[one_each]], 1)
        # Each segment wants twice its share of a host throughout its range. The running sum's peak is the count.
        changes = np.bincount(ranges["first_start"], hosts, problem.slots + 1)
        changes -= np.bincount(ranges["end"], hosts, problem.slots + 1)
        count = max(min(math.ceil(changes.cumsum().max()), pools.sizes[pool] // width), 1)
        if count > MOST_HOSTS:
            count += count // 2
        first_hosts[own] = first_host
        counts[own] = count
        first_host += count
    return first_hosts, counts

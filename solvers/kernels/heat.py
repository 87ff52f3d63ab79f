"""Temperatures in the ledger.

The model is linear, so a die is the sum of the rack's air, lagged by the sink, and what the node's own GPUs add.
Within a slot it moves one way, so checking each boundary against the hotter of its two slots is exact. Each rack keeps
the air that its weakest node can stand, and so a new segment is checked against racks, not against every node.
"""

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import (
    CEILING_C,
    GPU_K_PER_W,
    HOST_K,
    IDLE_K,
    INLET_C,
    INLET_CEILING_C,
    LAGGED_C,
    LEAST_DECAY,
    MOST_DECAY,
    NONE,
    TOLERATED,
    WEAKEST,
    Array,
    Problem,
    Record,
    ResourceProfile,
)


@kernel
def _node_ceiling_c(figures: Record, sink_k: float, heat_w: float, heat_before_w: float) -> float:
    return float(figures.idle_ceiling_c - sink_k - figures.r_fast_k_per_w * max(heat_w, heat_before_w))


@kernel
def _find_weakest(
    cells: Array, air: Array, nodes: Array, racks: Array, members: Array, rack: int, boundary: int
) -> None:
    lowest_c, weakest = racks[rack].idle_ceiling_c, NONE
    for member in range(racks[rack].first_member, racks[rack].end_member):
        node = members[member]
        cell, before = cells[node, boundary], cells[node, max(boundary - 1, 0)]
        ceiling_c = _node_ceiling_c(nodes[node], cell.sink_k, cell.heat_w, before.heat_w)
        if ceiling_c < lowest_c:
            lowest_c, weakest = ceiling_c, node
    air[boundary, CEILING_C, rack], air[boundary, WEAKEST, rack] = lowest_c, weakest


@kernel
def last_boundary(problem: Problem, end: int) -> int:
    """The last boundary at which a change that ends at `end` is still felt."""
    return min(end + problem.memory_slots, problem.slots)


@kernel
def settle_node(
    cells: Array, air: Array, nodes: Array, racks: Array, members: Array, node: int, start: int, last: int
) -> None:
    """Follow a change of the node's heat from `start` on into its sink and its rack's ceiling."""
    figures = nodes[node]
    rack, decay = figures.rack, figures.decay
    gain_k_per_w = (1 - decay) * figures.r_k_per_w
    sink_k, heat_before_w = cells[node, start].sink_k, cells[node, max(start - 1, 0)].heat_w
    for boundary in range(start, last + 1):
        cell, rack_ceiling_c = cells[node, boundary], air[boundary, CEILING_C, rack]
        cell.sink_k, heat_w = sink_k, cell.heat_w
        ceiling_c = _node_ceiling_c(figures, sink_k, heat_w, heat_before_w)
        sink_k, heat_before_w = decay * sink_k + gain_k_per_w * heat_w, heat_w
        if ceiling_c < rack_ceiling_c:
            air[boundary, CEILING_C, rack], air[boundary, WEAKEST, rack] = ceiling_c, node
        elif air[boundary, WEAKEST, rack] == node and ceiling_c > rack_ceiling_c:
            _find_weakest(cells, air, nodes, racks, members, rack, boundary)


@kernel
def settle_air(air: Array, rack_rows: Array, pool: Record, start: int, last: int) -> None:
    """Follow a change of the inlets from `start` on. With several time constants in a rack this is an upper bound."""
    first, end = pool.first_rack, pool.end_rack
    least_decay, most_decay = rack_rows[LEAST_DECAY][first:end], rack_rows[MOST_DECAY][first:end]
    for slot in range(start, last):
        inlet_c, lagged_c = air[slot, INLET_C][first:end], air[slot, LAGGED_C][first:end]
        next_c = air[slot + 1, LAGGED_C][first:end]
        for rack in range(len(inlet_c)):
            excess_k = lagged_c[rack] - inlet_c[rack]
            next_c[rack] = inlet_c[rack] + max(excess_k * most_decay[rack], excess_k * least_decay[rack])


@kernel
def measure_footprint(problem: Problem, footprint: Array, nodes: Array, nodes_at: int, mode: Record) -> None:
    """How the segment's GPUs and hosts warm each rack of its site."""
    gpu_k_per_w, idle_k, host_k = footprint[GPU_K_PER_W], footprint[IDLE_K], footprint[HOST_K]
    for rack in range(len(idle_k)):
        gpu_k_per_w[rack] = idle_k[rack] = host_k[rack] = 0.0
    gpus = mode.gpus
    for index in range(nodes_at, nodes_at + mode.width):
        figures = problem.nodes[nodes[index]]
        k_per_w, idle_w, host_w = (
            problem.warming_k_per_w[figures.rack],
            figures.gpu_idle_w,
            max(figures.host_extra_w, 0.0),
        )
        for rack in range(len(k_per_w)):
            gpu_k_per_w[rack] += k_per_w[rack] * gpus
            idle_k[rack] += k_per_w[rack] * gpus * idle_w
            host_k[rack] += k_per_w[rack] * host_w


@kernel
def _passes(values: Array, limits: Array) -> bool:
    passes = False
    for index in range(len(values)):
        passes |= values[index] > limits[index] + TOLERATED
    return passes


@kernel
def first_breach(problem: Problem, profile: ResourceProfile, assignment: Record) -> int:
    """The first boundary at which a limit is broken while the placed segment is felt, or NONE."""
    pool, air = problem.pools[problem.modes[assignment.mode].pool], profile.air
    first, end = pool.first_rack, pool.end_rack
    for boundary in range(assignment.start, last_boundary(problem, assignment.end) + 1):
        if _passes(air[boundary, LAGGED_C][first:end], air[boundary, CEILING_C][first:end]):
            return boundary
        if boundary < assignment.end and (
            profile.spare[pool.site, boundary] < -TOLERATED
            or _passes(air[boundary, INLET_C][first:end], problem.rack_rows[INLET_CEILING_C][first:end])
        ):
            return boundary
    return NONE

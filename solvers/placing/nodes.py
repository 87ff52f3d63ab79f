"""Choosing a segment's nodes among those that are free."""

import math

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import (
    BY_INDEX,
    CEILING_C,
    CHOSEN,
    COOLING,
    FREE,
    HOST_K,
    INLET_C,
    INLET_CEILING_C,
    LEAST_WATTS,
    NONE,
    SPREAD,
    VACANT,
    WEAKEST,
    Array,
    Placements,
    Problem,
    Record,
    ResourceProfile,
    Scratch,
)
from pulseplan.solvers.kernels.bits import (
    ALL_BITS,
    NO_BITS,
    bit_of,
    fill_row,
    have_in_common,
    highest_bit,
    lowest_bit,
    narrow,
)
from pulseplan.solvers.placing.rules import state_index

_SPREAD_CANDIDATES = 64


@kernel
def find_free(fits: Array, masks: Array, mode: Record, pool: Record, start: int, end: int) -> int:
    """Set the FREE row to the nodes with room from `start` for as long as there are enough, and return how long.

    The result is at most `end`. The row is meaningless if it is `start`.
    """
    free = masks[FREE]
    fill_row(masks, FREE, pool.end_word - pool.first_word, ALL_BITS)
    for slot in range(start, end):
        room = fits[mode.need, slot][pool.first_word : pool.end_word]
        if not have_in_common(free, room, room, mode.width):
            return slot
        narrow(free, room)
    return end


@kernel
def chosen_until(fits: Array, masks: Array, mode: Record, pool: Record, start: int, end: int) -> int:
    """The first slot from `start` in which one of the CHOSEN nodes has no room, or `end`."""
    for slot in range(start, end):
        room, missing = fits[mode.need, slot][pool.first_word : pool.end_word], NO_BITS
        for word in range(len(room)):
            missing |= masks[CHOSEN, word] & ~room[word]
        if missing:
            return slot
    return end


@kernel
def choose_nodes(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    number: int,
    load_w: float,
    warm_slot: int,
) -> None:
    """Take the segment's nodes from the FREE row, and mark them in the CHOSEN row.

    First come nodes that leave the least gap, then any that can stand `load_w` in `warm_slot`, each weakest first so
    that cool nodes stay free for segments that need them, and last the coolest of the rest.
    """
    assignment, params, masks = placed.assignments[number], scratch.params[0], scratch.masks
    mode = problem.modes[assignment.mode]
    pool = problem.pools[mode.pool]
    words, air = pool.end_word - pool.first_word, profile.air[warm_slot, INLET_C]
    fill_row(masks, CHOSEN, words, NO_BITS)
    load_w -= mode.off_die_w
    if params.greed != NONE or params.rule == BY_INDEX:
        _choose_greedily(problem, profile, placed, scratch, number, load_w, warm_slot)
        return
    if params.clock_mhz > 0 and params.best_fit:
        _choose_as_listed(problem, profile.fits, placed, scratch, number)
        return
    taken = 0 if params.rack == NONE else _choose_in_rack(problem, placed, scratch, number)
    for tier in range(0 if params.best_fit else 1, 3 if taken < mode.width else 0):
        coolest_first = tier == 2 or params.margin_k == math.inf
        for turn in range(words):
            word = turn if coolest_first else words - 1 - turn
            left = masks[FREE, word] & ~masks[CHOSEN, word]
            if tier == 0:
                left &= ~_loose_nodes(
                    profile.fits, mode, assignment, pool.first_word + word, params.earliest, params.limit
                )
            if left and not coolest_first:
                coolest = problem.nodes[pool.first_node + 64 * word + lowest_bit(left)]
                if _headroom_k(coolest, air, load_w) < params.margin_k:
                    continue  # the others in this word will hardly do better
            while left:
                index = 64 * word + (lowest_bit(left) if coolest_first else highest_bit(left))
                left &= ~bit_of(index)
                if coolest_first or _headroom_k(problem.nodes[pool.first_node + index], air, load_w) >= params.margin_k:
                    masks[CHOSEN, word] |= bit_of(index)
                    placed.nodes[problem.segments[number].nodes_at + taken] = pool.first_node + index
                    taken += 1
                    if taken == mode.width:
                        return


@kernel
def _choose_in_rack(problem: Problem, placed: Placements, scratch: Scratch, number: int) -> int:
    """Take as many nodes as the wished rack has free, coolest first, and return how many."""
    rack, masks = problem.racks[scratch.params[0].rack], scratch.masks
    mode = problem.modes[placed.assignments[number].mode]
    pool = problem.pools[mode.pool]
    taken = 0
    for member in range(rack.first_member, rack.end_member):
        node = problem.rack_members[member]
        index = node - pool.first_node
        if taken < mode.width and pool.first_node <= node < pool.end_node and masks[FREE, index >> 6] & bit_of(index):
            masks[CHOSEN, index >> 6] |= bit_of(index)
            placed.nodes[problem.segments[number].nodes_at + taken] = node
            taken += 1
    return taken


@kernel
def _choose_greedily(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    number: int,
    load_w: float,
    warm_slot: int,
) -> None:
    """Take the best free node by `params.greed`, again and again.

    That costs width times nodes, so past the coolest few only one node in each word is looked at for heat.
    """
    masks, exhaust_k, air, greed = scratch.masks, scratch.footprint[HOST_K], profile.air, scratch.params[0].greed
    mode = problem.modes[placed.assignments[number].mode]
    pool = problem.pools[mode.pool]
    for rack in range(pool.end_rack - pool.first_rack):
        exhaust_k[rack] = 0.0
    for taken in range(mode.width):
        best, best_merit, best_w = 0, -math.inf, 0.0
        word, left, tried = -1, NO_BITS, 0
        while True:
            while not left and word + 1 < pool.end_word - pool.first_word:
                word += 1
                left = masks[FREE, word] & ~masks[CHOSEN, word]
            if not left:
                break
            index, tried = 64 * word + lowest_bit(left), tried + 1
            is_thorough = tried < _SPREAD_CANDIDATES or (greed != SPREAD and greed != COOLING)
            left = left & ~bit_of(index) if is_thorough else NO_BITS
            figures = problem.nodes[pool.first_node + index]
            power_w = mode.gpus * (load_w - figures.gpu_idle_w) + figures.host_extra_w
            rack = figures.rack - pool.first_rack
            inlet_c = air[warm_slot, INLET_C, figures.rack] + exhaust_k[rack]
            inlet_c += power_w * problem.warming_k_per_w[figures.rack, rack]
            ceiling_c = min(
                problem.rack_rows[INLET_CEILING_C, figures.rack], air[warm_slot + 1, CEILING_C, figures.rack]
            )
            merit = -power_w if greed == LEAST_WATTS else min(ceiling_c, _air_ceiling_c(figures, load_w)) - inlet_c
            if greed == COOLING:
                merit = _room_left_k(problem, air, warm_slot, pool, exhaust_k, figures.rack, power_w, merit)
            elif greed == NONE:
                merit = -state_index(problem, profile, pool.first_node + index, warm_slot, exhaust_k[rack])
            if merit > best_merit:
                best, best_merit, best_w = index, merit, power_w
        masks[CHOSEN, best >> 6] |= bit_of(best)
        placed.nodes[problem.segments[number].nodes_at + taken] = pool.first_node + best
        for rack in range(pool.end_rack - pool.first_rack):
            exhaust_k[rack] += best_w * problem.warming_k_per_w[problem.nodes[pool.first_node + best].rack, rack]


@kernel
def _room_left_k(
    problem: Problem, air: Array, slot: int, pool: Record, exhaust_k: Array, source: int, power_w: float, least_k: float
) -> float:
    """The least headroom in the site once a rack draws so much more, less the mean warming, for later jobs' sake."""
    warming_k = 0.0
    for rack in range(pool.first_rack, pool.end_rack):
        rise_k = power_w * problem.warming_k_per_w[source, rack - pool.first_rack]
        ceiling_c = problem.rack_rows[INLET_CEILING_C, rack]
        if air[slot + 1, WEAKEST, rack] != NONE:
            ceiling_c = min(ceiling_c, air[slot + 1, CEILING_C, rack])
        least_k = min(least_k, ceiling_c - air[slot, INLET_C, rack] - exhaust_k[rack - pool.first_rack] - rise_k)
        warming_k += rise_k
    return float(least_k - warming_k / (pool.end_rack - pool.first_rack))


@kernel
def _air_ceiling_c(figures: Record, load_w: float) -> float:
    """The warmest air in which the node can run at `load_w` for ever."""
    return float(figures.idle_ceiling_c - (figures.r_k_per_w + figures.r_fast_k_per_w) * (load_w - figures.gpu_idle_w))


@kernel
def _headroom_k(figures: Record, inlet_c: Array, load_w: float) -> float:
    return float(_air_ceiling_c(figures, load_w) - inlet_c[figures.rack])


@kernel
def _choose_as_listed(problem: Problem, fits: Array, placed: Placements, scratch: Scratch, number: int) -> None:
    """Take the first free nodes in the campaign's order, as a batch system does.

    A reservation first takes those that only just come free, which leaves the others for backfilling.
    """
    assignment, masks = placed.assignments[number], scratch.masks
    mode = problem.modes[assignment.mode]
    pool = problem.pools[mode.pool]
    taken = 0
    for tier in range(0 if assignment.start > scratch.params[0].earliest else 1, 2):
        for place in range(pool.first_node, pool.end_node):
            index = problem.nodes[place].listed - pool.first_node
            word = index >> 6
            left = masks[FREE, word] & ~masks[CHOSEN, word]
            if tier == 0:
                left &= ~fits[mode.need, assignment.start - 1, pool.first_word + word]
            if left & bit_of(index):
                masks[CHOSEN, word] |= bit_of(index)
                placed.nodes[problem.segments[number].nodes_at + taken] = pool.first_node + index
                taken += 1
                if taken == mode.width:
                    return


@kernel
def _loose_nodes(fits: Array, mode: Record, assignment: Record, word: int, earliest: int, limit: int) -> Record:
    """The nodes on which the segment would touch no other. It looks no further than it may move."""
    if mode.shares:
        return fits[VACANT, assignment.start, word]
    loose = fits[VACANT, max(assignment.start - 1, earliest), word]
    return loose & fits[VACANT, min(assignment.end, limit - 1), word]

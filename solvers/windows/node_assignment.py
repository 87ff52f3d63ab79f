"""Assigning real nodes and pulses to the windows of a packing.

In order of start, a segment on whole nodes always finds enough of them free. In a first pass each runs no hotter than
its window needs, so that it leaves power and cool air for those to come. In a second pass each takes what headroom is
left.
"""

import math

from pulseplan.solvers.compiled.jit import entry_point, kernel
from pulseplan.solvers.compiled.layout import (
    CHOSEN,
    FULLEST_C,
    INLET_C,
    NONE,
    SPREAD,
    Array,
    Placements,
    Problem,
    Record,
    ResourceProfile,
    Scratch,
)
from pulseplan.solvers.kernels.bits import NO_BITS, bit_of, fill_row
from pulseplan.solvers.kernels.precedence import ready_slot
from pulseplan.solvers.kernels.profile import INSERT, REMOVE, copy_placement, update_profile
from pulseplan.solvers.placing.fitting import FAILED, fit
from pulseplan.solvers.placing.nodes import choose_nodes, chosen_until, find_free
from pulseplan.solvers.placing.place import reset_params
from pulseplan.solvers.placing.windows import point_at_pace
from pulseplan.solvers.windows.layout import Table

_EFFORT = 200  # branches that the exact search for pulses may try
_CAUTION = 0.6  # the share of a full hall's exhaust that later segments are expected to add
_WARM_NODES, _COOL_NODES, _ANY_POINT, _BOLDER, _SPREAD_OUT = range(5)  # the attempts for one segment


@kernel
def coolest_point(points: Array, mode: Record, span: Record, start: int, end: int) -> int:
    """Return the lowest-power point that does the work within the window by itself, or else the highest-power one."""
    slots = min(float(end), span.due) - start + 1e-9
    point: int = mode.first_point
    while point < mode.end_point - 1 and points[point].speed * slots < mode.work:
        point += 1
    return point


@entry_point
def assign_nodes(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    saved: Placements,
    scratch: Scratch,
    table: Table,
    picks: Array,
    by_start: Array,
    by_size: Array,
    halt: Array,
) -> None:
    """Place the segments in their picked windows, writing into `placed` and `profile`.

    The first pass takes them in the order `by_start`, and leaves out those that find no nodes or lack a parent. The
    second reshapes their pulses in the order `by_size`. `saved` is working memory.
    """
    for number in by_start:
        if not halt[0] and ready_slot(problem.segments[number], problem.relatives, placed.assignments) != NONE:
            _assign_segment(problem, profile, placed, scratch, table, picks[number], number)
    for number in by_size:
        if not halt[0] and placed.assignments[number].mode != NONE:
            _reshape_pulses(
                problem,
                profile,
                placed,
                saved,
                scratch,
                min(float(picks[number].end), table.ranges[number].due),
                number,
            )


@kernel
def _assign_segment(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    table: Table,
    pick: Record,
    number: int,
) -> None:
    """Place one segment in its window, with less caution at each attempt. If all fail, it stays unplaced."""
    mode = problem.modes[pick.mode]
    span = table.ranges[number]
    params = scratch.params[0]
    assignment = placed.assignments[number]
    pool, curve = problem.pools[mode.pool], table.offers[pick.mode].curve
    end = find_free(
        profile.fits,
        scratch.masks,
        mode,
        pool,
        pick.start,
        min(pick.end, pick.start + problem.segments[number].most_slots),
    )
    if end == pick.start:
        return
    coolest = coolest_point(problem.points, mode, span, pick.start, end)
    least_tariff, pace = math.inf, table.paces[curve, table.pace_of[pick.entry]] / mode.gpus
    for slot in range(pick.start, end):
        least_tariff = min(least_tariff, problem.tariff[pool.site, slot])
    hottest = max(point_at_pace(problem.points, mode.first_point, mode.end_point, least_tariff, pace), coolest)
    rack, warm_slot = problem.nodes[pool.first_node].rack, pick.start
    for slot in range(pick.start, end):
        warm_slot = slot if profile.air[slot, FULLEST_C, rack] > profile.air[warm_slot, FULLEST_C, rack] else warm_slot
    rise_k = 0.0
    for rack in range(pool.first_rack, pool.end_rack):
        rise_k = max(rise_k, profile.air[warm_slot, FULLEST_C, rack] - profile.air[warm_slot, INLET_C, rack])
    for attempt in range(_SPREAD_OUT + 1):
        reset_params(params, 0, problem.slots, span.due)
        params.best_fit = mode.shares and attempt == _WARM_NODES
        params.margin_k = _CAUTION * rise_k if attempt == _WARM_NODES else math.inf
        params.most_w = problem.points[coolest].load_w if attempt < _ANY_POINT else math.inf
        params.caution = _CAUTION if attempt <= _ANY_POINT else _CAUTION / 2 if attempt == _BOLDER else 0.0
        params.node_criterion = SPREAD if attempt == _SPREAD_OUT else NONE
        assignment.mode = pick.mode
        assignment.start = pick.start
        assignment.end = end
        choose_nodes(problem, profile, placed, scratch, number, problem.points[hottest].load_w, warm_slot)
        if fit(problem, profile, placed, scratch, number, min(float(end), span.due), False) != FAILED:
            return


@kernel
def _reshape_pulses(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    saved: Placements,
    scratch: Scratch,
    until: float,
    number: int,
) -> None:
    """Shape the pulses again with every point allowed, as far as the nodes are still free, and keep them if no
    costlier.
    """
    segment, assignment = problem.segments[number], placed.assignments[number]
    copy_placement(problem, placed, saved, number)
    before = -update_profile(problem, profile, placed, scratch, number, REMOVE)
    mode = problem.modes[assignment.mode]
    pool = problem.pools[mode.pool]
    fill_row(scratch.masks, CHOSEN, pool.end_word - pool.first_word, NO_BITS)
    for position in range(segment.nodes_at, segment.nodes_at + mode.width):
        index = placed.nodes[position] - pool.first_node
        scratch.masks[CHOSEN, index >> 6] |= bit_of(index)
    end = chosen_until(
        profile.fits,
        scratch.masks,
        mode,
        pool,
        assignment.end,
        min(math.ceil(until), assignment.start + segment.most_slots),
    )
    reset_params(scratch.params[0], assignment.start, end, until)
    scratch.params[0].effort = _EFFORT
    after = fit(problem, profile, placed, scratch, number, min(float(end), until), False)
    if after > before:
        if after != FAILED:
            update_profile(problem, profile, placed, scratch, number, REMOVE)
        copy_placement(problem, saved, placed, number)
        update_profile(problem, profile, placed, scratch, number, INSERT)

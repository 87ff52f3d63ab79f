"""The ruin step: choosing the segments that one move of the local search removes.

A move stays inside one *region* of time, whose segments are its *members*. It is built around a *first* segment and a
*focus*, the slots that this segment has or might want. A move `repairs` if the first segment is a *fault*, which is one
that is missing (its mode is NONE) or late. It `evicts` if it clears nodes for it. `saved` is the schedule before the
move.

A segment is late after its `deadline`. Its `due` time can be earlier, since it also leaves its descendants time to meet
theirs. `least_length` is its run time at top speed, in slots. Its nodes lie in `saved.nodes` from its `nodes_at` on.

`region.penalties` says how many times each segment's fault counts. Each starts at 1, and gains `penalty_increment`
whenever its repair fails. That increment is above 0 only in the first part of a search. `region.move[0]` is the move
under way, and its `may_have_faults` is cleared once no member is found to repair.
"""

import math

from pulseplan.solvers.kernels.core.draws import below, chance, uniform
from pulseplan.solvers.kernels.core.heap import drop_first, push
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, Record
from pulseplan.solvers.kernels.moves.region import MOST_REMOVED, Region
from pulseplan.solvers.runtime.jit import inlined_kernel, kernel

_MOST_SAMPLED = 10  # segments in a move, drawn on a log scale up to this; only clearing nodes removes more

# Choosing the first segment. Here and below, the comment on a chance names the event.
_REPAIR_CHANCE = 0.7  # the first segment is a fault, while penalties rise
_REPAIR_CHANCE_AFTERWARDS = 0.2  # the first segment is a fault, once penalties have stopped rising
_LAST_FINISH_CHANCE = 0.3  # for the makespan, a first segment that is no repair is the last to finish
_MOST_RIVALS = 4  # any other first segment is the largest of up to this many random members

# Where lateness has a price, each segment weighs only its own, and would leave its descendants to pay. So some moves
# plan as if it ranked first.
_AVOID_CHARGES_CHANCE = 0.6

# The focus.
_OWN_WINDOW_CHANCE = 0.4  # the focus is the first segment's own window
_EARLIER_CHANCE = 0.5  # the focus starts no later than the first segment does, if that has very many starts
_MOST_EXTRA_LENGTH = 0.4  # a focus is longer than the segment's least length by up to this share

# The other segments.
_RELATIVES_CHANCE = 0.5  # the move removes parents and children too
_RELATIVE_CHANCE = 0.7  # in such a move, any one parent or child is removed
_EVICT_CHANCE, _REPAIR_EVICT_CHANCE = 0.25, 0.7  # nodes are cleared: in an ordinary move, and in a repair
_BAND_CHANCE = 0.3  # the segments near the focus are taken only from a *band* of consecutively numbered nodes
_OWN_BAND_CHANCE = 0.5  # such a band lies around the first segment's nodes

# The cost of clearing a node, to which a segment in the way adds about 1 if it has no slack.
_LEAST_URGENCY = 0.2  # what a segment in the way adds however much slack it has
_MOST_WARMTH_COST = 3  # the most that the pool's warmest node costs for being warm
_TIE_BREAK_COST = 0.01
_CLEARED = -1.0  # in place of the cost, marks a node that was chosen


@kernel
def choose_removed(problem: Problem, saved: Placements, region: Region) -> None:
    """Choose the segments of the next move, and note them in `region.removed` and `region.move`.

    It picks the first segment, then the focus, and then some of that segment's parents and children, and others that
    run in the focus. The schedule is not changed.
    """
    move, stream = region.move[0], region.stream
    first = _choose_first(problem, saved.assignments, region)
    segment, assignment = problem.segments[first], saved.assignments[first]
    move.first = first
    move.count = 0
    move.avoids_charges = problem.prices_lateness and chance(stream, _AVOID_CHARGES_CHANCE)
    _mark_removed(region, first)
    focus_slots = math.ceil(segment.least_length * (1 + _MOST_EXTRA_LENGTH * uniform(stream)))
    move.evicts = chance(stream, _REPAIR_EVICT_CHANCE if move.repairs else _EVICT_CHANCE)
    if assignment.mode != NONE and not move.evicts and chance(stream, _OWN_WINDOW_CHANCE):
        move.focus_start, move.focus_end = assignment.start, assignment.end
    else:
        earliest = max(segment.earliest, region.start)
        latest = int(min(due_in(move, segment, segment.due), float(region.end)) - segment.least_length)
        # `lookahead_slots` is how many starts one search for a window compares.
        if assignment.mode != NONE and latest - earliest > problem.lookahead_slots and chance(stream, _EARLIER_CHANCE):
            latest = min(latest, assignment.start)
        move.focus_start = earliest + below(stream, max(latest - earliest, 0) + 1)
        move.focus_end = move.focus_start + focus_slots
    wanted_count = int(_MOST_SAMPLED ** uniform(stream) + uniform(stream))  # the second draw rounds at random
    has_relatives = segment.end_child > segment.first_parent  # `problem.relatives` lists its parents, then its children
    if has_relatives and chance(stream, _RELATIVES_CHANCE):
        _remove_relatives(problem, saved.assignments, region, wanted_count)
    if move.evicts:
        _clear_nodes(problem, saved, region)
    if move.count < wanted_count:
        _remove_overlapping(problem, saved, region, wanted_count)
    for index in range(1, move.count):  # insertion sort: ascending numbers put parents first
        while index > 0 and region.removed[index - 1] > region.removed[index]:
            region.removed[index - 1], region.removed[index] = region.removed[index], region.removed[index - 1]
            index -= 1


@kernel
def due_in(move: Record, segment: Record, due: float) -> float:
    """Return the finish that a segment aims for in this move: `due`, or sooner if the move avoids charges."""
    return float(min(due, segment.free_due) if move.avoids_charges else due)


@kernel
def _mark_removed(region: Region, number: int) -> None:
    """Add a segment to the move's list, and set the flag by which others see at once that it is on that list."""
    region.time_windows[number].removed = True
    region.removed[region.move[0].count] = number
    region.move[0].count += 1


@kernel
def size_of(problem: Problem, number: int) -> float:
    """Return the segment's work times its GPUs in its fastest mode, in GPU-slots."""
    mode = problem.modes[problem.segments[number].first_mode]
    return float(mode.work * mode.width * mode.gpus)


@kernel
def _choose_first(problem: Problem, assignments: Array, region: Region) -> int:
    """Choose the first segment: often one that is missing, late or last, and otherwise any, favouring large ones."""
    members = region.members
    stream = region.stream
    move = region.move[0]
    first = members[below(stream, len(members))]
    move.repairs = False
    penalties_rise = region.penalty_increment > 0 and not problem.prices_lateness  # a price is not raised
    if move.may_have_faults and chance(stream, _REPAIR_CHANCE if penalties_rise else _REPAIR_CHANCE_AFTERWARDS):
        seen = 0  # for a reservoir sample of one
        for number in members:
            if _can_repair(problem.segments[number], assignments[number], problem.epsilon, penalties_rise):
                seen += 1
                first = number if below(stream, seen) == 0 else first
        move.may_have_faults = move.repairs = seen > 0
    elif problem.minimises_makespan and chance(stream, _LAST_FINISH_CHANCE):
        for number in members:
            first = number if assignments[number].finish > assignments[first].finish else first
    else:
        for _ in range(below(stream, _MOST_RIVALS)):
            rival = members[below(stream, len(members))]
            first = rival if size_of(problem, rival) > size_of(problem, first) else first
    return int(first)


@kernel
def _can_repair(segment: Record, assignment: Record, epsilon: float, wholly: bool) -> bool:
    """Return whether a segment is missing, or is late and could finish sooner: with `wholly`, by its deadline."""
    soonest = segment.earliest + segment.least_length
    if assignment.mode == NONE:
        return True
    deadline = min(segment.deadline, segment.late_after)
    if wholly and soonest > deadline + epsilon:
        return False
    return bool(assignment.finish > max(deadline, soonest) + epsilon)


@kernel
def _is_member(assignment: Record, region: Region) -> bool:
    """Return whether a segment is missing or lies wholly inside the region."""
    return bool(assignment.mode == NONE or (assignment.start >= region.start and assignment.end <= region.end))


@kernel
def _remove_relatives(problem: Problem, assignments: Array, region: Region, wanted_count: int) -> None:
    """Remove segments along the precedences from the first one, since a chain can only move together."""
    move = region.move[0]
    index = 0
    while index < move.count:
        segment = problem.segments[region.removed[index]]
        index += 1
        relatives = segment.end_child - segment.first_parent
        offset = below(region.stream, relatives)
        for turn in range(relatives):
            relative = problem.relatives[segment.first_parent + (offset + turn) % relatives]
            if move.count >= wanted_count:
                return
            is_inside = _is_member(assignments[relative], region)
            if is_inside and not region.time_windows[relative].removed and chance(region.stream, _RELATIVE_CHANCE):
                _mark_removed(region, relative)


@kernel
def _clear_nodes(problem: Problem, saved: Placements, region: Region) -> None:
    """Empty as many nodes as the first segment needs during the focus, choosing those with the least in the way.

    A random sample rarely does that for a wide segment, since narrow ones are scattered over all the nodes.
    """
    move = region.move[0]
    clearing_cost = region.clearing_cost
    segment = problem.segments[move.first]
    mode = problem.modes[segment.first_mode + below(region.stream, segment.end_mode - segment.first_mode)]
    pool = problem.pools[mode.pool]
    _draw_clearing_costs(problem, saved, region, pool)

    # Keep the cheapest nodes in a heap, with the costliest of them on top.
    size = 0
    for node in range(pool.first_node, pool.end_node):
        if size < mode.width:
            size = push(region.order, size, -clearing_cost[node], node)
        elif -clearing_cost[node] > region.order[0].key:
            size = push(region.order, drop_first(region.order, size), -clearing_cost[node], node)
    for index in range(size):
        clearing_cost[region.order[index].number] = _CLEARED

    for number in region.members:
        assignment = saved.assignments[number]
        if _overlaps(assignment, move.focus_start, move.focus_end) and not region.time_windows[number].removed:
            if move.count == MOST_REMOVED or problem.modes[assignment.mode].pool != mode.pool:
                continue
            nodes_at = problem.segments[number].nodes_at
            for index in range(nodes_at, nodes_at + problem.modes[assignment.mode].width):
                if clearing_cost[saved.nodes[index]] < 0:  # marked as _CLEARED
                    _mark_removed(region, number)
                    break


@inlined_kernel
def _draw_clearing_costs(problem: Problem, saved: Placements, region: Region, pool: Record) -> None:
    """Give each of the pool's nodes a noisy cost for the segments that it holds during the focus, and its warmth."""
    move = region.move[0]
    stream = region.stream
    clearing_cost = region.clearing_cost
    warmth = _MOST_WARMTH_COST * uniform(stream) ** 2 / (pool.end_node - pool.first_node)
    for node in range(pool.first_node, pool.end_node):  # nodes are numbered coolest first
        clearing_cost[node] = warmth * (node - pool.first_node) + _TIE_BREAK_COST * uniform(stream)
    for number in region.members:
        assignment = saved.assignments[number]
        if _overlaps(assignment, move.focus_start, move.focus_end) and not region.time_windows[number].removed:
            other = problem.segments[number]
            # Near 0 with much slack, and 1 with none. The penalty protects segments that were hard to place.
            urgency = other.least_length / max(min(other.due, other.free_due) - other.earliest, other.least_length)
            cost = region.penalties[number] * (_LEAST_URGENCY + urgency) * (0.5 + uniform(stream))
            for index in range(other.nodes_at, other.nodes_at + problem.modes[assignment.mode].width):
                clearing_cost[saved.nodes[index]] += cost


@kernel
def _overlaps(assignment: Record, start: int, end: int) -> bool:
    return bool(assignment.start < end and assignment.end > start and assignment.mode != NONE)


@kernel
def _remove_overlapping(problem: Problem, saved: Placements, region: Region, wanted_count: int) -> None:
    """Remove a reservoir sample of the segments that run in or near the focus, at times only on a band of nodes."""
    move, stream = region.move[0], region.stream
    # Up to twice the focus's length on each side, but mostly far less. The band's radius is drawn likewise.
    padding = int((move.focus_end - move.focus_start + 1) * 2 * uniform(stream) ** 2 + 0.5)
    start, end = move.focus_start - padding, move.focus_end + padding
    first_node, end_node = 0, len(problem.nodes)
    if chance(stream, _BAND_CHANCE):
        width = problem.modes[problem.segments[move.first].first_mode].width
        centre = below(stream, end_node)
        if saved.assignments[move.first].mode != NONE and chance(stream, _OWN_BAND_CHANCE):
            centre = saved.nodes[problem.segments[move.first].nodes_at]
        radius = int((width + 1) * 2 * uniform(stream) ** 2)
        first_node, end_node = centre - radius, centre + radius + 1
    kept = move.count  # the segments chosen so far stay, and are not part of the sample
    seen = 0
    for number in region.members:
        assignment = saved.assignments[number]
        if not _overlaps(assignment, start, end) or region.time_windows[number].removed:
            continue
        other_width = problem.modes[assignment.mode].width
        if not _touches(saved.nodes, problem.segments[number].nodes_at, other_width, first_node, end_node):
            continue
        seen += 1
        if move.count < wanted_count:
            _mark_removed(region, number)
            continue
        # The sample is full. This segment replaces a random member, with the chance (wanted_count - kept) / seen.
        index = kept + below(stream, seen)
        if index < wanted_count:
            region.time_windows[region.removed[index]].removed = False
            region.removed[index] = number
            region.time_windows[number].removed = True


@kernel
def _touches(nodes: Array, nodes_at: int, width: int, first_node: int, end_node: int) -> bool:
    """Return whether any of a segment's nodes is in the band from `first_node` to `end_node`."""
    for index in range(nodes_at, nodes_at + width):  # noqa: SIM110 - kernels have no generators
        if first_node <= nodes[index] < end_node:
            return True
    return False

"""The ruin step: choosing the segments that one move of the local search removes."""

import math

from pulseplan.solvers.kernels.core.draws import below, chance, uniform
from pulseplan.solvers.kernels.core.heap import drop_first, push
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, Record
from pulseplan.solvers.kernels.moves.region import MOST_REMOVED, Region
from pulseplan.solvers.runtime.jit import kernel

_MOST_SAMPLED = 10  # segments in a move, drawn on a log scale up to this; only clearing nodes removes more


@kernel
def choose_removed(problem: Problem, saved: Placements, region: Region) -> None:
    """Choose the segments of the next move, and note them in `region.removed` and `region.move`.

    It picks a first segment, then a focus (a stretch of time that this segment has or might want), and then some of its
    relatives and others that run in the focus. The schedule is not changed.
    """
    move, stream = region.move[0], region.stream
    first = _choose_first(problem, saved.assignments, region)
    segment, assignment = problem.segments[first], saved.assignments[first]
    move.first, move.count = first, 0
    _mark_removed(region, first)
    length = math.ceil(segment.least_length * (1 + 0.4 * uniform(stream)))
    move.evicts = chance(stream, 0.7 if move.repairs else 0.25)
    if assignment.mode != NONE and not move.evicts and chance(stream, 0.4):
        move.focus_start, move.focus_end = assignment.start, assignment.end
    else:
        earliest = max(segment.earliest, region.start)
        latest = int(min(segment.due, float(region.end)) - segment.least_length)
        if assignment.mode != NONE and latest - earliest > problem.lookahead_slots and chance(stream, 0.5):
            latest = min(latest, assignment.start)
        move.focus_start = earliest + below(stream, max(latest - earliest, 0) + 1)
        move.focus_end = move.focus_start + length
    wanted = int(_MOST_SAMPLED ** uniform(stream) + uniform(stream))
    if segment.end_child > segment.first_parent and chance(stream, 0.5):
        _remove_relatives(problem, saved.assignments, region, wanted)
    if move.evicts:
        _clear_nodes(problem, saved, region)
    if move.count < wanted:
        _remove_overlapping(problem, saved, region, wanted)
    for index in range(1, move.count):  # insertion sort: ascending numbers put parents first
        while index > 0 and region.removed[index - 1] > region.removed[index]:
            region.removed[index - 1], region.removed[index] = region.removed[index], region.removed[index - 1]
            index -= 1


@kernel
def _mark_removed(region: Region, number: int) -> None:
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
    """Choose the segment to build a move around: often one that is missing, late or last; otherwise any, favouring
    large ones.
    """
    members, stream, move = region.members, region.stream, region.move[0]
    first = members[below(stream, len(members))]
    move.repairs = False
    if move.has_faults and chance(stream, 0.7 if region.penalty_increment > 0 else 0.2):
        seen = 0
        for number in members:
            if _can_repair(
                problem.segments[number], assignments[number], problem.epsilon, region.penalty_increment > 0
            ):
                seen += 1
                first = number if below(stream, seen) == 0 else first
        move.has_faults = move.repairs = seen > 0
    elif problem.minimises_makespan and chance(stream, 0.3):
        for number in members:
            first = number if assignments[number].finish > assignments[first].finish else first
    else:
        for _ in range(below(stream, 4)):
            rival = members[below(stream, len(members))]
            first = rival if size_of(problem, rival) > size_of(problem, first) else first
    return int(first)


@kernel
def _can_repair(segment: Record, assignment: Record, epsilon: float, wholly: bool) -> bool:
    """Return whether a segment is missing, or is late and could be on time.

    Unless `wholly`, being less late counts too.
    """
    soonest = segment.earliest + segment.least_length
    if assignment.mode == NONE:
        return True
    if wholly and soonest > segment.deadline + epsilon:
        return False
    return bool(assignment.finish > max(segment.deadline, soonest) + epsilon)


@kernel
def _is_member(assignment: Record, region: Region) -> bool:
    return bool(assignment.mode == NONE or (assignment.start >= region.start and assignment.end <= region.end))


@kernel
def _remove_relatives(problem: Problem, assignments: Array, region: Region, wanted: int) -> None:
    """Remove segments along the precedences from the first one, since a chain can only move together."""
    move, index = region.move[0], 0
    while index < move.count:
        segment = problem.segments[region.removed[index]]
        index += 1
        relatives = segment.end_child - segment.first_parent
        offset = below(region.stream, relatives)
        for turn in range(relatives):
            relative = problem.relatives[segment.first_parent + (offset + turn) % relatives]
            if move.count >= wanted:
                return
            is_free = _is_member(assignments[relative], region)
            if is_free and not region.time_windows[relative].removed and chance(region.stream, 0.7):
                _mark_removed(region, relative)


@kernel
def _clear_nodes(problem: Problem, saved: Placements, region: Region) -> None:
    """Empty as many nodes as the first segment needs during the focus, choosing those with the least in the way.

    A random sample rarely does that for a wide segment, since narrow ones are scattered over all the nodes.
    """
    move = region.move[0]
    stream = region.stream
    clearing_cost = region.clearing_cost
    segment = problem.segments[move.first]
    mode = problem.modes[segment.first_mode + below(stream, segment.end_mode - segment.first_mode)]
    pool = problem.pools[mode.pool]
    warmth = 3 * uniform(stream) ** 2 / (pool.end_node - pool.first_node)
    for node in range(pool.first_node, pool.end_node):
        clearing_cost[node] = warmth * (node - pool.first_node) + 0.01 * uniform(stream)
    for number in region.members:
        if (
            _overlaps(saved.assignments[number], move.focus_start, move.focus_end)
            and not region.time_windows[number].removed
        ):
            other, width = problem.segments[number], problem.modes[saved.assignments[number].mode].width
            urgency = other.least_length / max(other.due - other.earliest, other.least_length)
            weight = region.penalties[number] * (0.2 + urgency) * (0.5 + uniform(stream))
            for index in range(other.nodes_at, other.nodes_at + width):
                clearing_cost[saved.nodes[index]] += weight
    size = 0
    for node in range(pool.first_node, pool.end_node):  # keep the cheapest to clear, with the costliest on top
        if size < mode.width or -clearing_cost[node] > region.order[0].key:
            size = push(
                region.order, size if size < mode.width else drop_first(region.order, size), -clearing_cost[node], node
            )
    for index in range(size):
        clearing_cost[region.order[index].number] = -1.0
    for number in region.members:
        assignment = saved.assignments[number]
        if _overlaps(assignment, move.focus_start, move.focus_end) and not region.time_windows[number].removed:
            if move.count == MOST_REMOVED or problem.modes[assignment.mode].pool != mode.pool:
                continue
            nodes_at = problem.segments[number].nodes_at
            for index in range(nodes_at, nodes_at + problem.modes[saved.assignments[number].mode].width):
                if clearing_cost[saved.nodes[index]] < 0:
                    _mark_removed(region, number)
                    break


@kernel
def _overlaps(assignment: Record, start: int, end: int) -> bool:
    return bool(assignment.start < end and assignment.end > start and assignment.mode != NONE)


@kernel
def _remove_overlapping(problem: Problem, saved: Placements, region: Region, wanted: int) -> None:
    """Remove a reservoir sample of the segments that run in or near the focus, at times only on a band of nodes."""
    move, stream = region.move[0], region.stream
    padding = int((move.focus_end - move.focus_start + 1) * 2 * uniform(stream) ** 2 + 0.5)
    start, end = move.focus_start - padding, move.focus_end + padding
    first_node, end_node = 0, len(problem.nodes)
    if chance(stream, 0.3):
        width = problem.modes[problem.segments[move.first].first_mode].width
        centre = below(stream, end_node)
        if saved.assignments[move.first].mode != NONE and chance(stream, 0.5):
            centre = saved.nodes[problem.segments[move.first].nodes_at]
        radius = int((width + 1) * 2 * uniform(stream) ** 2)
        first_node, end_node = centre - radius, centre + radius + 1
    kept, seen = move.count, 0
    for number in region.members:
        assignment = saved.assignments[number]
        if not _overlaps(assignment, start, end) or region.time_windows[number].removed:
            continue
        if not _touches(
            saved.nodes, problem.segments[number].nodes_at, problem.modes[assignment.mode].width, first_node, end_node
        ):
            continue
        seen += 1
        if move.count < wanted:
            _mark_removed(region, number)
            continue
        index = kept + below(stream, seen)
        if index < wanted:
            region.time_windows[region.removed[index]].removed = False
            region.removed[index] = number
            region.time_windows[number].removed = True


@kernel
def _touches(nodes: Array, nodes_at: int, width: int, first_node: int, end_node: int) -> bool:
    for index in range(nodes_at, nodes_at + width):  # noqa: SIM110 - kernels have no generators
        if first_node <= nodes[index] < end_node:
            return True
    return False

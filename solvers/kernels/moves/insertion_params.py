"""The recreate step's random choices: the order of the removed segments, their biases, and their time windows.

Each segment would take its own cheapest window, which may crowd out the rest, so the order and the biases are drawn at
random.
"""

import math

from pulseplan.solvers.kernels.core.draws import below, chance, uniform
from pulseplan.solvers.kernels.core.heap import push
from pulseplan.solvers.kernels.core.records import COOLING, LEAST_WATTS, NONE, SPREAD, Array, Problem, Record
from pulseplan.solvers.kernels.moves.region import BEFORE, Region
from pulseplan.solvers.kernels.moves.removal import size_of
from pulseplan.solvers.kernels.placing.place import EARLY_ON_TIES, reset_params
from pulseplan.solvers.runtime.jit import kernel

# The largest values that are drawn for the fields of INSERTION_PARAMS.
_MOST_CAPACITY_PRICE_W = 100.0
_MOST_REPAIR_CAPACITY_PRICE_W = 3000.0  # in a move that repairs a fault, where short windows matter more than cost
_MOST_DELAY_PENALTY_W = 2.0
_MOST_MARGIN_K = 8.0
_SEARCH_EFFORT, _TIDYING_EFFORT = 50, 5000  # branches for exact pulses: while annealing, and at temperature 0


@kernel
def draw_order(problem: Problem, region: Region) -> None:
    """Queue the removed segments in `region.order` by size, by urgency or at random, and draw their shared biases."""
    move, stream = region.move[0], region.stream
    move.capacity_price = 0.0
    move.delay_penalty = EARLY_ON_TIES
    move.host_weight = 1.0
    if region.temperature > 0:
        if move.repairs and chance(stream, 0.5):
            move.capacity_price = _MOST_REPAIR_CAPACITY_PRICE_W * uniform(stream)
        elif chance(stream, 0.3):
            move.capacity_price = _MOST_CAPACITY_PRICE_W * uniform(stream) ** 2
        most_delay_penalty_w = _MOST_DELAY_PENALTY_W * uniform(stream) if chance(stream, 0.3) else EARLY_ON_TIES
        move.delay_penalty = most_delay_penalty_w * (2 * uniform(stream) - 0.9)
        if chance(stream, 0.6):
            move.host_weight = uniform(stream)
    rule, first_leads = uniform(stream), move.evicts or chance(stream, 0.5)
    for index in range(move.count):
        number = region.removed[index]
        segment, key = problem.segments[number], 0.5 + uniform(stream)
        if segment.is_running or (first_leads and number == move.first):
            key = -math.inf
        elif rule < 0.5:
            key *= -size_of(problem, number)
        elif rule < 0.7:
            key *= (segment.due - segment.earliest) / segment.least_length
        push(region.order, index, key, number)


@kernel
def draw_params(
    problem: Problem, assignments: Array, saved_assignments: Array, params: Record, region: Region, number: int
) -> None:
    """Fill `params` for reinserting one removed segment: the starts that its relatives allow, and random biases.

    `assignments` is the schedule in the middle of the move, and `saved_assignments` the one before it.
    """
    segment = problem.segments[number]
    move = region.move[0]
    stream = region.stream
    bounds = region.time_windows[number]
    explores = region.temperature > 0
    is_first = number == move.first
    was_placed = saved_assignments[number].mode != NONE
    if segment.first_parent == segment.end_child:
        bounds.earliest = max(segment.earliest, region.start)
        bounds.limit = region.end
        bounds.due = segment.due
    else:
        _bound_by_parents(problem, assignments, saved_assignments, region)
        _bound_by_children(problem, assignments, saved_assignments, region)
    reset_params(params, bounds.earliest, bounds.limit, bounds.due)
    latest = int(min(bounds.due, float(bounds.limit)) - segment.least_length + problem.epsilon)
    if region.scores[BEFORE].unplaced + region.scores[BEFORE].late == 0 or (move.evicts and is_first and was_placed):
        # The move is lost if this segment is late, so a late place is not worth the search.
        params.last_resort = int(min(segment.deadline, float(bounds.limit)) - segment.least_length + problem.epsilon)
    if explores and is_first and chance(stream, 0.2):
        # Forcing it into the focus is how a segment gets to a worse window that makes room for others.
        params.first_start = max(min(move.focus_start, latest), bounds.earliest)
        latest = min(latest, params.first_start + below(stream, 3))
    elif explores and latest - bounds.earliest > problem.lookahead_slots:
        near = saved_assignments[number].start if was_placed and not is_first else move.focus_start
        params.first_start = max(min(near - below(stream, problem.lookahead_slots), latest), bounds.earliest)
    params.last_start = min(latest, params.first_start + problem.lookahead_slots)
    params.pace, params.jitter = -1.0, uniform(stream)
    params.capacity_price = move.capacity_price
    params.delay_penalty = move.delay_penalty
    params.host_weight = move.host_weight
    params.effort = _SEARCH_EFFORT if explores else _TIDYING_EFFORT
    params.may_extend = move.capacity_price == 0
    params.sprint = chance(stream, 0.5)
    params.best_fit = chance(stream, 0.6)
    if explores and chance(stream, 0.4):
        params.margin_k = _MOST_MARGIN_K * uniform(stream)
    if problem.pools[problem.modes[segment.first_mode].pool].uneven and chance(stream, 0.5):
        params.node_criterion = LEAST_WATTS
    elif explores and chance(stream, 0.05):
        params.node_criterion = SPREAD
    if problem.spreads:
        params.node_criterion = COOLING
    if problem.has_choices and explores and chance(stream, 0.25):
        params.mode = segment.first_mode + below(stream, segment.end_mode - segment.first_mode)


@kernel
def _bound_by_parents(problem: Problem, assignments: Array, saved_assignments: Array, region: Region) -> None:
    """Set each removed segment's earliest start: after its placed ancestors, with time for removed ones in between."""
    all_bounds = region.time_windows
    for index in range(region.move[0].count):
        segment, bounds = problem.segments[region.removed[index]], all_bounds[region.removed[index]]
        bounds.earliest = max(segment.earliest, region.start)
        for relative in range(segment.first_parent, segment.first_child):
            parent = problem.relatives[relative]
            assignment = assignments[parent] if all_bounds[parent].removed else saved_assignments[parent]
            if assignment.mode != NONE:
                bounds.earliest = max(bounds.earliest, assignment.end)
            elif all_bounds[parent].removed:
                length = min(problem.segments[parent].least_length - problem.epsilon, float(region.end))
                bounds.earliest = max(bounds.earliest, min(all_bounds[parent].earliest + math.ceil(length), region.end))


@kernel
def _bound_by_children(problem: Problem, assignments: Array, saved_assignments: Array, region: Region) -> None:
    """Set each removed segment's limit and due time: before its placed descendants, with time for unplaced ones."""
    all_bounds = region.time_windows
    for index in range(region.move[0].count - 1, -1, -1):
        segment, bounds = problem.segments[region.removed[index]], all_bounds[region.removed[index]]
        bounds.limit, bounds.due = region.end, min(segment.deadline, float(region.end))
        for relative in range(segment.first_child, segment.end_child):
            child = problem.relatives[relative]
            assignment = assignments[child] if all_bounds[child].removed else saved_assignments[child]
            length = problem.segments[child].least_length - problem.epsilon
            if assignment.mode != NONE:
                bounds.limit = min(bounds.limit, assignment.start)
            elif all_bounds[child].removed:
                bounds.limit = min(bounds.limit, max(all_bounds[child].limit - math.ceil(length), 0))
                bounds.due = min(bounds.due, float(math.floor(all_bounds[child].due - length)))
            else:
                bounds.due = min(bounds.due, segment.due)

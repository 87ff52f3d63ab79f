"""First-come, first-served scheduling with EASY or conservative backfilling, as a batch system does it.

It makes the baselines, the schedules of the simple solvers, and the searches' starts.

A segment's `number` indexes `problem.segments` and the schedule's `assignments`, where the mode NONE means that it is
not placed. A score's *value* is what the segments add to the objective.

`scratch.params[0]` is the record that tells `place_earliest` how to place the next segment. `arrivals` is a heap whose
keys are the slots in which segments become ready. `problem.relatives` lists a segment's parents from `first_parent`,
and then its children from `first_child` up to `end_child`.
"""

from pulseplan.solvers.kernels.core.heap import drop_first, push
from pulseplan.solvers.kernels.core.precedence import ready_slot
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, Record, ResourceProfile, Scratch
from pulseplan.solvers.kernels.core.score import write_score
from pulseplan.solvers.kernels.placing.earliest import place_earliest
from pulseplan.solvers.kernels.placing.fitting import FAILED
from pulseplan.solvers.kernels.placing.place import reset_params
from pulseplan.solvers.runtime.jit import entry_point, kernel

BACKFILL_DEPTH = 1000  # the most waiting segments that are passed over in one slot, as in a batch system


@entry_point
def backfill(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    arrivals: Array,
    queue: Array,
    top_level: int,
    conservative: bool,
    rule: int,
    halt: Array,
    scores: Array,
) -> None:
    """Schedule all unplaced segments by backfilling, and put the score in `scores[0]`, with the value that they add.

    Under EASY, a segment joins the queue once it is released and its parents have finished. The first that cannot start
    gets a reservation, and others may start before it where they do not disturb that. If `conservative`, all get one,
    in order of release. Under EASY, segments with a fixed start and no parents get their reservations before the queue
    is served.

    Segments run at the highest safe level up to `top_level`. `rule` is NONE for plain backfilling. BY_INDEX, for the
    solver `index`, ranks nodes by their load and heat. BY_THERMOSTAT, for the solver `pulse`, runs fast until a die is
    warm and then slowly until it is cool.

    `arrivals` is a heap and `queue` an array, each with room for every segment. Setting `halt[0]` ends the work early.
    """
    arrival_count = 0
    value = 0.0
    for number in range(len(problem.segments)):
        if placed.assignments[number].mode != NONE:
            continue
        segment = problem.segments[number]
        # A start that is not fixed has the horizon as its `last_start`.
        is_fixed = problem.modes[segment.first_mode].last_start < problem.slots
        has_parents = segment.first_child > segment.first_parent
        if not conservative and (has_parents or not is_fixed):
            arrival_count = _arrive_if_ready(problem, placed.assignments, arrivals, arrival_count, number)
            continue
        ready = ready_slot(segment, problem.relatives, placed.assignments)
        if ready != NONE and not halt[0]:
            _params_for(scratch.params[0], ready, problem.slots - 1, problem.slots, top_level, rule)
            added_value = place_earliest(problem, profile, placed, scratch, number)
            value += 0.0 if added_value == FAILED else added_value
    head = tail = 0  # the waiting segments are queue[head:tail]
    now = 0
    reserved_start = 0  # there is one reservation at a time, so no other is made before this slot
    while (arrival_count > 0 or head < tail) and now < problem.slots and not halt[0]:
        if head == tail:
            now = max(now, int(arrivals[0].key))
        while arrival_count > 0 and arrivals[0].key <= now:
            queue[tail] = arrivals[0].number
            tail += 1
            arrival_count = drop_first(arrivals, arrival_count)
        # `seen` is the next position to look at. The `waiting` segments that were passed over gather from `head` on.
        waiting, seen = 0, head
        while seen < tail and waiting < BACKFILL_DEPTH:
            number = queue[seen]
            seen += 1
            may_reserve = reserved_start <= now
            last_start = problem.slots - 1 if may_reserve else now
            _params_for(scratch.params[0], now, last_start, problem.slots, top_level, rule)
            added_value = place_earliest(problem, profile, placed, scratch, number)
            if added_value != FAILED:
                value += added_value
                reserved_start = max(reserved_start, placed.assignments[number].start)
                arrival_count = _release_children(problem, placed.assignments, arrivals, arrival_count, number)
            elif not may_reserve:  # if even a reservation failed, it fits nowhere and is left out
                queue[head + waiting] = number
                waiting += 1
        # Move the segments that still wait up against the part of the queue that was not looked at.
        for index in range(waiting - 1, -1, -1):
            queue[seen - waiting + index] = queue[head + index]
        head = seen - waiting
        now += 1
    write_score(problem, placed.assignments, value, scores[0])


@kernel
def _params_for(params: Record, earliest: int, last_start: int, slots: int, top_level: int, rule: int) -> None:
    """Ask for a start from `earliest` to `last_start`, trying nodes in the campaign's order first."""
    reset_params(params, earliest, slots, float(slots))  # the horizon is both its latest end and its due time
    params.last_resort = last_start  # the last start that `place_earliest` tries
    params.top_level = top_level
    params.best_fit = True  # with a top level, this asks for the campaign's order of nodes
    params.rule = rule


@kernel
def _release_children(problem: Problem, assignments: Array, arrivals: Array, arrival_count: int, number: int) -> int:
    """Push the children whose parents are now all placed onto `arrivals`, and return the heap's new size."""
    for relative in range(problem.segments[number].first_child, problem.segments[number].end_child):
        arrival_count = _arrive_if_ready(problem, assignments, arrivals, arrival_count, problem.relatives[relative])
    return arrival_count


@kernel
def _arrive_if_ready(problem: Problem, assignments: Array, arrivals: Array, arrival_count: int, number: int) -> int:
    """Push the segment onto `arrivals` if all its parents are placed, and return the heap's new size."""
    segment = problem.segments[number]
    ready = ready_slot(segment, problem.relatives, assignments)
    return arrival_count if ready == NONE else push(arrivals, arrival_count, float(ready), number)

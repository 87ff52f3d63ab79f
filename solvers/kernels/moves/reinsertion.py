"""Ruin-and-recreate local search: remove a few segments, reinsert them, and accept by simulated annealing.

A *fault* is a segment that is missing or late. A move is never accepted if it adds to the faults, each of which counts
by a penalty that grows while it resists repair. In a replan, a segment is also charged for leaving its place in the
*reference*, the earlier plan.

Between moves `placed` and `saved` are equal. Threads share them and the resource profile, each in its own *region* of
time. Regions lie so far apart that no heat carries over, and their members stay inside, so no thread's result depends
on another's.

A segment's `number` indexes `problem.segments` and the schedule's `assignments`, where the mode NONE means that it is
not placed. `region.removed` lists the `move.count` segments of a move, and each is also flagged as `removed` in
`region.time_windows`. A move is built around its `first` segment, and `repairs` if that is a fault. *Value* is what
segments add to the objective.

A score's `unplaced` counts the missing segments, and its `late` is the weight of the late ones. A segment `is_running`
if it has started already. Unless `region.may_move`, no segment may leave its place in the reference. `region.order` is
a heap of the segments that have yet to go back, and `draw_params` writes how to place each into `scratch.params[0]`.
"""

import math

from pulseplan.solvers.kernels.core.draws import chance, uniform
from pulseplan.solvers.kernels.core.heap import drop_first
from pulseplan.solvers.kernels.core.profile import INSERT, REMOVE, copy_placement, update_profile
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, Record, ResourceProfile, Scratch
from pulseplan.solvers.kernels.core.score import add_faults, clear_score, last_finish
from pulseplan.solvers.kernels.moves.insertion_params import draw_order, draw_params
from pulseplan.solvers.kernels.moves.region import AFTER, BEFORE, Region
from pulseplan.solvers.kernels.moves.removal import choose_removed
from pulseplan.solvers.kernels.placing.fitting import FAILED
from pulseplan.solvers.kernels.placing.place import place
from pulseplan.solvers.kernels.placing.reference import moving_cost, place_as_in_reference
from pulseplan.solvers.runtime.jit import entry_point, kernel

_NOISE = 1e-9  # smaller differences between scores are rounding error
# With a reference, the chances that a segment looks for a new place without first trying its earlier one.
_FIRST_EXPLORES_CHANCE, _OTHER_EXPLORES_CHANCE = 0.9, 0.2


@entry_point
def improve(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    saved: Placements,
    scratch: Scratch,
    region: Region,
    moves: int,
    halt: Array,
) -> tuple[int, float]:
    """Try up to `moves` moves in a region, changing `placed`, `saved` and `profile` in place.

    It ends early once `halt[0]` is set. Returns the number of moves tried, and the change in value.
    """
    move = region.move[0]
    change = 0.0
    move.may_have_faults = True  # `choose_removed` clears it once it finds no fault, and then stops looking
    for turn in range(moves):
        if halt[0]:
            return turn, change
        if region.temperature > 0:
            choose_removed(problem, saved, region)
        else:
            # At temperature 0 the search only tidies up: each segment of the region in turn moves alone.
            move.count = 1
            move.first = region.removed[0] = region.members[turn % len(region.members)]
            region.time_windows[move.first].removed = True
        change += _try_move(problem, profile, placed, saved, scratch, region)
    return moves, change


@kernel
def _try_move(
    problem: Problem, profile: ResourceProfile, placed: Placements, saved: Placements, scratch: Scratch, region: Region
) -> float:
    """Remove and reinsert the segments in `region.removed`. Return the change in value, or undo that and return 0."""
    move = region.move[0]
    before = region.scores[BEFORE]
    after = region.scores[AFTER]
    clear_score(before)
    clear_score(after)
    before_moving = after_moving = 0.0  # the charges for leaving the reference
    for index in range(move.count):
        number = region.removed[index]
        add_faults(
            before, problem.segments[number], placed.assignments[number], problem.epsilon, region.penalties[number]
        )
        before_moving += moving_cost(problem, placed, region.reference, number)
        before.value -= _take_out(problem, profile, placed, scratch, number)
    draw_order(problem, region)
    waiting_count = move.count
    while waiting_count > 0 and not _has_more_faults(after, before):
        number = region.order[0].number
        waiting_count = drop_first(region.order, waiting_count)
        draw_params(problem, placed.assignments, saved.assignments, scratch.params[0], region, number)
        added_value = _put_back(problem, profile, placed, scratch, region, number)
        if added_value == FAILED and problem.segments[number].is_running:
            after.unplaced = math.inf  # a job that has started cannot be left out, so the move is rejected
        after_moving += moving_cost(problem, placed, region.reference, number)
        after.value += 0.0 if added_value == FAILED else added_value
        add_faults(
            after, problem.segments[number], placed.assignments[number], problem.epsilon, region.penalties[number]
        )
    worsening = after.value - before.value
    if problem.minimises_makespan:
        worsening = _finish_worsening(placed.assignments, saved.assignments, region)
    worsening += after_moving - before_moving
    # The Metropolis rule, with a small allowance for rounding error. At temperature 0 only that allowance is left.
    allowed = 1e-12 * abs(before.value) - region.temperature * math.log(1 - uniform(region.stream))
    accepted = not _has_more_faults(after, before) and (_has_more_faults(before, after) or worsening <= allowed)
    if move.repairs and not accepted:
        region.penalties[move.first] += region.penalty_increment
    if accepted:
        for index in range(move.count):
            copy_placement(problem, placed, saved, region.removed[index])
    else:
        for index in range(move.count):
            _take_out(problem, profile, placed, scratch, region.removed[index])
        for index in range(move.count):
            number = region.removed[index]
            copy_placement(problem, saved, placed, number)
            if placed.assignments[number].mode != NONE:
                update_profile(problem, profile, placed, scratch, number, INSERT)
    for index in range(move.count):
        region.time_windows[region.removed[index]].removed = False
    return float(after.value - before.value + after_moving - before_moving) if accepted else 0.0


@kernel
def _put_back(
    problem: Problem, profile: ResourceProfile, placed: Placements, scratch: Scratch, region: Region, number: int
) -> float:
    """Reinsert one segment, and return the value added or FAILED.

    With a reference schedule, segments mostly try their earlier place first. The move's first segment mostly looks for
    a new place at once.
    """
    if len(region.reference.assignments):
        must_stay = problem.segments[number].is_running or not region.may_move
        probability = _FIRST_EXPLORES_CHANCE if number == region.move[0].first else _OTHER_EXPLORES_CHANCE
        explores = region.temperature > 0 and chance(region.stream, probability)
        if must_stay or not explores:
            added_value = place_as_in_reference(problem, profile, placed, scratch, region.reference, number)
            if added_value != FAILED or must_stay:
                return added_value
    return place(problem, profile, placed, scratch, number)


@kernel
def _take_out(problem: Problem, profile: ResourceProfile, placed: Placements, scratch: Scratch, number: int) -> float:
    """Remove a segment unless it is missing, and return the change in value."""
    if placed.assignments[number].mode == NONE:
        return 0.0
    value = update_profile(problem, profile, placed, scratch, number, REMOVE)
    placed.assignments[number].mode = NONE
    return value


@kernel
def _has_more_faults(score: Record, other: Record) -> bool:
    """Return whether `score` is worse than `other` by its missing segments, its late ones, or their lateness."""
    if abs(score.unplaced - other.unplaced) > _NOISE:
        return bool(score.unplaced > other.unplaced)
    if score.unplaced > 0:
        return False  # while something is missing, lateness must not stand in the way of making room for it
    if abs(score.late - other.late) > _NOISE:
        return bool(score.late > other.late)
    return bool(score.lateness > other.lateness + _NOISE)


@kernel
def _finish_worsening(assignments: Array, saved_assignments: Array, region: Region) -> float:
    """Return the change in makespan plus the change in the mean finish of all segments.

    Most moves leave the makespan alone, and the second term tells them apart.
    """
    later = 0.0
    for index in range(region.move[0].count):
        later += assignments[region.removed[index]].finish - saved_assignments[region.removed[index]].finish
    return last_finish(assignments) - last_finish(saved_assignments) + later / len(assignments)

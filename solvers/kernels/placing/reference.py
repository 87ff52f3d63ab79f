"""Putting a segment back where the reference schedule had it, and charging for one that moves.

The *reference* is the earlier plan in a replan. Its assignments have the earlier mode and start, but their `finish` is
the latest that a segment may choose there, and their `end` the latest that it can be forced to.

A segment's `number` indexes `problem.segments` and the schedule's `assignments`, where the mode NONE means that it is
not placed. A segment's nodes lie in `placed.nodes` from its `nodes_at` on, and its operating point for each slot in
`placed.points` from its `pulses_at` on. `profile.fits[mode.need, slot]` is the bit set of the nodes with room for a
mode, in words of 64 bits, and the row CHOSEN of `scratch.masks` is the set that the segment takes.

`scratch` is the thread's working memory, and `scratch.params[0]` its one record of settings for placing this segment.
By those settings it may start at `earliest`, must end by `limit`, and should finish by `due`. It runs for at most
`most_slots`. A mode's *claims* are what it takes of a site's storage and of the links that send its data, and
`profile.spare` has what is left of those. An assignment's `sent` is the boundary at which its transfers end.
"""

from pulseplan.solvers.kernels.core.bits import NO_BITS, bit_of, fill_row
from pulseplan.solvers.kernels.core.claims import allowed_until
from pulseplan.solvers.kernels.core.heat import first_breach
from pulseplan.solvers.kernels.core.profile import INSERT, REMOVE, left_on_node, update_profile
from pulseplan.solvers.kernels.core.records import (
    CHOSEN,
    NONE,
    Placements,
    Problem,
    ReferenceSchedule,
    ResourceProfile,
    Scratch,
)
from pulseplan.solvers.kernels.placing.fitting import FAILED, fit
from pulseplan.solvers.kernels.placing.nodes import chosen_until
from pulseplan.solvers.runtime.jit import kernel

KEEPS_PULSES = -1  # in place of a reference's `end`: the segment must keep the pulses that it has


@kernel
def place_as_in_reference(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    reference: ReferenceSchedule,
    number: int,
) -> float:
    """Insert the segment with the mode, start and nodes that it has in `reference`, and with new pulses.

    The pulses are the cheapest that meet the reference's finish or, failing that, the fastest. A segment that is marked
    with KEEPS_PULSES gets the pulses that it had before it was taken out. Returns the value added, or FAILED.
    """
    segment = problem.segments[number]
    earlier = reference.assignments[number]
    assignment = placed.assignments[number]
    params = scratch.params[0]
    if earlier.mode == NONE or earlier.start < params.earliest:
        return FAILED
    if earlier.end == KEEPS_PULSES:
        assignment.mode = earlier.mode
        return _insert_unchanged(problem, profile, placed, scratch, number)
    mode = problem.modes[earlier.mode]
    pool = problem.pools[mode.pool]
    fill_row(scratch.masks, CHOSEN, pool.end_word - pool.first_word, NO_BITS)
    for position in range(segment.nodes_at, segment.nodes_at + mode.width):
        placed.nodes[position] = reference.nodes[position]
        index = reference.nodes[position] - pool.first_node
        scratch.masks[CHOSEN, index >> 6] |= bit_of(index)  # the shift gives the node's word
    end = chosen_until(
        profile.fits,
        scratch.masks,
        mode,
        pool,
        earlier.start,
        min(earlier.end, params.limit, earlier.start + segment.most_slots),
    )
    # Attempt 0 asks for the cheapest pulses, and attempt 1 for the fastest. For the makespan, attempt 0 is skipped.
    for attempt in range(1 if problem.minimises_makespan else 0, 2):
        until = min(float(end), earlier.finish, params.due) if attempt == 0 else float(end)
        if until > earlier.start:
            assignment.mode, assignment.start = earlier.mode, earlier.start
            value = fit(problem, profile, placed, scratch, number, until, attempt == 1)
            if value != FAILED:
                return value
    return FAILED


@kernel
def _insert_unchanged(
    problem: Problem, profile: ResourceProfile, placed: Placements, scratch: Scratch, number: int
) -> float:
    """Insert the segment just as `placed` describes it. Returns the value added, or FAILED with it left unplaced."""
    assignment = placed.assignments[number]
    if has_room(problem, profile, placed, number):
        value = update_profile(problem, profile, placed, scratch, number, INSERT)
        if first_breach(problem, profile, assignment) == NONE:
            return value
        update_profile(problem, profile, placed, scratch, number, REMOVE)
    assignment.mode = NONE
    return FAILED


@kernel
def has_room(problem: Problem, profile: ResourceProfile, placed: Placements, number: int) -> bool:
    """Return whether the segment's nodes, bandwidth, storage and links are free, and its mode allows its times."""
    assignment, nodes_at = placed.assignments[number], problem.segments[number].nodes_at
    mode = problem.modes[assignment.mode]
    pool = problem.pools[mode.pool]
    for position in range(nodes_at, nodes_at + mode.width):
        index = placed.nodes[position] - pool.first_node
        for slot in range(assignment.start, assignment.end):
            if not profile.fits[mode.need, slot, pool.first_word + (index >> 6)] & bit_of(index):
                return False
            point = problem.points[placed.points[problem.segments[number].pulses_at + slot - assignment.start]]
            _, free_bandwidth = left_on_node(problem, profile, placed, pool, placed.nodes[position], slot)
            if point.bandwidth > free_bandwidth:
                return False
    if not mode.is_restricted:  # by a fixed start, a wall time limit, storage or transfers
        return True
    # The last argument is the boundary by which the transfers must end: no later than before, nor than the start. The
    # result is the latest finish that is allowed, or the start itself if the segment cannot run at all.
    until = allowed_until(
        problem.claims, profile.spare, mode, assignment, float(assignment.end), min(assignment.sent, assignment.start)
    )
    return bool(until > assignment.start and until >= assignment.finish - problem.epsilon)


@kernel
def moving_cost(problem: Problem, placed: Placements, reference: ReferenceSchedule, number: int) -> float:
    """Return the reference's change cost if the segment's start or nodes differ from it, and otherwise 0."""
    if (
        reference.change_cost == 0
        or reference.assignments[number].mode == NONE
        or placed.assignments[number].mode == NONE
    ):
        return 0.0
    earlier = reference.assignments[number]
    assignment = placed.assignments[number]
    nodes_at = problem.segments[number].nodes_at
    width = problem.modes[earlier.mode].width
    if problem.modes[assignment.mode].width != width or assignment.start != earlier.start:
        return reference.change_cost
    end = nodes_at + width
    for position in range(nodes_at, end):
        is_kept = placed.nodes[position] == reference.nodes[position]  # nodes mostly keep their order
        other = nodes_at
        while not is_kept and other < end:
            is_kept = placed.nodes[position] == reference.nodes[other]
            other += 1
        if not is_kept:
            return reference.change_cost
    return 0.0

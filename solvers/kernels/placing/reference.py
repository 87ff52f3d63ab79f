"""Putting a segment back where the reference schedule had it, and charging for one that moves."""

from pulseplan.solvers.kernels.core.bits import NO_BITS, bit_of, fill_row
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

    They are the cheapest that meet the reference's finish or, failing that, the fastest. Returns the value added, or
    FAILED.
    """
    segment = problem.segments[number]
    earlier = reference.assignments[number]
    assignment = placed.assignments[number]
    params = scratch.params[0]
    if earlier.mode == NONE or earlier.start < params.earliest:
        return FAILED
    mode = problem.modes[earlier.mode]
    pool = problem.pools[mode.pool]
    fill_row(scratch.masks, CHOSEN, pool.end_word - pool.first_word, NO_BITS)
    for position in range(segment.nodes_at, segment.nodes_at + mode.width):
        placed.nodes[position] = reference.nodes[position]
        index = reference.nodes[position] - pool.first_node
        scratch.masks[CHOSEN, index >> 6] |= bit_of(index)
    end = chosen_until(
        profile.fits,
        scratch.masks,
        mode,
        pool,
        earlier.start,
        min(earlier.end, params.limit, earlier.start + segment.most_slots),
    )
    for attempt in range(1 if problem.minimises_makespan else 0, 2):
        until = min(float(end), earlier.finish, params.due) if attempt == 0 else float(end)
        if until > earlier.start:
            assignment.mode, assignment.start = earlier.mode, earlier.start
            value = fit(problem, profile, placed, scratch, number, until, attempt == 1)
            if value != FAILED:
                return value
    return FAILED


@kernel
def moving_cost(problem: Problem, placed: Placements, reference: ReferenceSchedule, number: int) -> float:
    """Return the reference's change cost if the segment's mode, start or nodes differ from it, and otherwise 0."""
    if (
        reference.change_cost == 0
        or reference.assignments[number].mode == NONE
        or placed.assignments[number].mode == NONE
    ):
        return 0.0
    earlier = reference.assignments[number]
    assignment = placed.assignments[number]
    nodes_at = problem.segments[number].nodes_at
    if assignment.mode != earlier.mode or assignment.start != earlier.start:
        return reference.change_cost
    end = nodes_at + problem.modes[earlier.mode].width
    for position in range(nodes_at, end):
        is_kept = placed.nodes[position] == reference.nodes[position]  # the order seldom differs
        other = nodes_at
        while not is_kept and other < end:
            is_kept = placed.nodes[position] == reference.nodes[other]
            other += 1
        if not is_kept:
            return reference.change_cost
    return 0.0

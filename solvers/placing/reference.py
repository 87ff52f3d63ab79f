"""Putting a segment back where an earlier plan had it, with pulses shaped afresh."""

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import (
    CHOSEN,
    NONE,
    Placements,
    Problem,
    ReferenceSchedule,
    ResourceProfile,
    Scratch,
)
from pulseplan.solvers.kernels.bits import NO_BITS, bit_of, fill_row
from pulseplan.solvers.placing.fitting import FAILED, fit
from pulseplan.solvers.placing.nodes import chosen_until


@kernel
def place_as_in_reference(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    reference: ReferenceSchedule,
    number: int,
) -> float:
    """Book the earlier start and nodes: cheaply by the earlier finish, or else flat out. May be FAILED."""
    segment, was, assignment, params = (
        problem.segments[number],
        reference.assignments[number],
        placed.assignments[number],
        scratch.params[0],
    )
    if was.mode == NONE or was.start < params.earliest:
        return FAILED
    mode = problem.modes[was.mode]
    pool = problem.pools[mode.pool]
    fill_row(scratch.masks, CHOSEN, pool.end_word - pool.first_word, NO_BITS)
    for position in range(segment.nodes_at, segment.nodes_at + mode.width):
        placed.nodes[position] = reference.nodes[position]
        index = reference.nodes[position] - pool.first_node
        scratch.masks[CHOSEN, index >> 6] |= bit_of(index)
    end = chosen_until(
        profile.fits, scratch.masks, mode, pool, was.start, min(was.end, params.limit, was.start + segment.most_slots)
    )
    for attempt in range(1 if problem.by_finish else 0, 2):
        until = min(float(end), was.finish, params.due) if attempt == 0 else float(end)
        if until > was.start:
            assignment.mode, assignment.start = was.mode, was.start
            value = fit(problem, profile, placed, scratch, number, until, attempt == 1)
            if value != FAILED:
                return value
    return FAILED


@kernel
def moving_cost(problem: Problem, placed: Placements, reference: ReferenceSchedule, number: int) -> float:
    """What a segment is charged if it has another start or other nodes than before."""
    if (
        reference.change_cost == 0
        or reference.assignments[number].mode == NONE
        or placed.assignments[number].mode == NONE
    ):
        return 0.0
    was, assignment, nodes_at = (
        reference.assignments[number],
        placed.assignments[number],
        problem.segments[number].nodes_at,
    )
    if assignment.mode != was.mode or assignment.start != was.start:
        return reference.change_cost
    sums = squares = 0  # the order of the nodes does not matter, and other sets hardly agree in both
    for position in range(nodes_at, nodes_at + problem.modes[was.mode].width):
        node, before = int(placed.nodes[position]), int(reference.nodes[position])
        sums, squares = sums + node - before, squares + (node - before) * (node + before)
    return reference.change_cost if sums != 0 or squares != 0 else 0.0

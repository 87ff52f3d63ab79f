"""Loading an existing schedule into a resource profile, so that local search can start from it."""

from pulseplan.solvers.kernels.core.bits import bit_of
from pulseplan.solvers.kernels.core.claims import allowed_until
from pulseplan.solvers.kernels.core.heat import first_breach
from pulseplan.solvers.kernels.core.profile import INSERT, REMOVE, left_on_node, update_profile
from pulseplan.solvers.kernels.core.records import (
    NONE,
    Array,
    Placements,
    Problem,
    ReferenceSchedule,
    ResourceProfile,
    Scratch,
)
from pulseplan.solvers.kernels.core.score import write_score
from pulseplan.solvers.kernels.placing.reference import moving_cost
from pulseplan.solvers.runtime.jit import entry_point, kernel


@entry_point
def load(
    problem: Problem,
    profile: ResourceProfile,
    placed: Placements,
    scratch: Scratch,
    reference: ReferenceSchedule,
    scores: Array,
) -> None:
    """Insert every segment of `placed` into an empty profile, and put the score in `scores[0]`.

    A segment that finds its resources taken, or breaks a limit, is unplaced in `placed`. The value includes the charges
    for leaving `reference`.
    """
    value, count = 0.0, len(problem.segments)
    for turn in range(2 * count):  # running segments go in first
        number = turn % count
        assignment = placed.assignments[number]
        if assignment.mode == NONE or problem.segments[number].is_running != (turn < count):
            continue
        if not _has_room(problem, profile, placed, number):
            assignment.mode = NONE
            continue
        value += update_profile(problem, profile, placed, scratch, number, INSERT)
        if first_breach(problem, profile, assignment) != NONE:
            value += update_profile(problem, profile, placed, scratch, number, REMOVE)
            assignment.mode = NONE
        value += moving_cost(problem, placed, reference, number)
    write_score(problem, placed.assignments, value, scores[0])


@kernel
def _has_room(problem: Problem, profile: ResourceProfile, placed: Placements, number: int) -> bool:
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
            if point.bandwidth > left_on_node(problem, profile, placed, pool, placed.nodes[position], slot)[1]:
                return False
    if not mode.is_bound:
        return True
    until = allowed_until(
        problem.claims, profile.spare, mode, assignment, float(assignment.end), min(assignment.sent, assignment.start)
    )
    return bool(until > assignment.start and until >= assignment.finish - problem.epsilon)

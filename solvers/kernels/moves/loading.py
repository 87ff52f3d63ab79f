"""Loading an existing schedule into a resource profile, so that local search can start from it.

A segment whose mode is NONE is not placed. In a replan, the `reference` is the earlier plan, and a segment `is_running`
if it has started already. The score's *value* is what the segments add to the objective.
"""

from pulseplan.solvers.kernels.core.heat import first_breach
from pulseplan.solvers.kernels.core.profile import INSERT, REMOVE, update_profile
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
from pulseplan.solvers.kernels.placing.reference import has_room, moving_cost
from pulseplan.solvers.runtime.jit import entry_point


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

    A segment that finds its resources taken, or breaks a limit, gets the mode NONE in `placed`. The value includes the
    charges for leaving `reference`.
    """
    value, count = 0.0, len(problem.segments)
    for turn in range(2 * count):  # two passes: the first inserts the running segments, and the second the rest
        number = turn % count
        assignment = placed.assignments[number]
        if assignment.mode == NONE or problem.segments[number].is_running != (turn < count):
            continue
        if not has_room(problem, profile, placed, number):
            assignment.mode = NONE
            continue
        value += update_profile(problem, profile, placed, scratch, number, INSERT)
        # `first_breach` gives the first boundary at which a temperature limit or the power cap is broken, or NONE.
        if first_breach(problem, profile, assignment) != NONE:
            value += update_profile(problem, profile, placed, scratch, number, REMOVE)
            assignment.mode = NONE
        value += moving_cost(problem, placed, reference, number)  # 0 for a segment that was just taken out
    write_score(problem, placed.assignments, value, scores[0])

"""Computing the score by which the kernels rank schedules.

A score compares by its missing segments, then by the weight of the late ones, their weighted lateness, and last the
value. A *fault* is a segment that is missing or late. Lateness that has a price is no fault, but part of the value.

Times are in slots, and `epsilon` is the tolerance on them. An assignment whose mode is NONE is missing.

A score's `unplaced` counts the missing segments, `late` is the weight of the late ones, and `late_jobs` is their
number, priced or not. An assignment's `finish` is the instant at which its work is done.
"""

from pulseplan.solvers.kernels.core.records import NONE, Array, Problem, Record
from pulseplan.solvers.runtime.jit import kernel


@kernel
def clear_score(score: Record) -> None:
    """Set every field of a score to zero."""
    score.unplaced = score.late = score.lateness = score.value = score.late_jobs = 0.0


@kernel
def add_faults(score: Record, segment: Record, assignment: Record, epsilon: float, penalty: float) -> None:
    """Add a segment to the score if it is missing or late.

    The segment counts `penalty` times. The penalty is 1 for a true score, and local search raises it for a segment that
    it keeps failing to repair. Its lateness counts only once.
    """
    if assignment.mode == NONE:
        score.unplaced += penalty
    elif assignment.finish > segment.deadline + epsilon:
        score.late += penalty * segment.weight
        score.lateness += segment.weight * (assignment.finish - segment.deadline)
        score.late_jobs += 1
    elif assignment.finish > segment.late_after + epsilon:
        score.late_jobs += 1


@kernel
def lateness_cost(segment: Record, finish: float) -> float:
    """Return what the segment's lateness adds to the value at this finish. It is 0 unless lateness has a price."""
    return float(segment.late_cost * max(finish - segment.late_after, 0.0))


@kernel
def last_finish(assignments: Array) -> float:
    """Return the makespan of the placed segments, in slots."""
    finish = 0.0
    for number in range(len(assignments)):
        if assignments[number].mode != NONE:
            finish = max(finish, assignments[number].finish)
    return finish


@kernel
def write_score(problem: Problem, assignments: Array, placed_value: float, score: Record) -> None:
    """Write the score of a whole schedule. `placed_value` is what its placed segments add to the objective."""
    clear_score(score)
    for number in range(len(assignments)):
        add_faults(score, problem.segments[number], assignments[number], problem.epsilon, 1.0)
    score.value = last_finish(assignments) if problem.minimises_makespan else placed_value

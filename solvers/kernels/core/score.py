"""Computing the SCORE record by which schedules are ranked."""

from pulseplan.solvers.kernels.core.records import NONE, Array, Problem, Record
from pulseplan.solvers.runtime.jit import kernel


@kernel
def clear_score(score: Record) -> None:
    """Set every field of a score to zero."""
    score.unplaced = score.late = score.lateness = score.value = score.late_jobs = 0.0


@kernel
def add_faults(score: Record, segment: Record, assignment: Record, epsilon: float, penalty: float) -> None:
    """Add a segment to the score if it is missing or late. That counts `penalty` times, but its lateness only once."""
    if assignment.mode == NONE:
        score.unplaced += penalty
    elif assignment.finish > segment.deadline + epsilon:
        score.late += penalty * segment.weight
        score.lateness += segment.weight * (assignment.finish - segment.deadline)
        score.late_jobs += 1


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
    """Write the score of a whole schedule. `placed_value` is the sum of what `update_profile` returned for it."""
    clear_score(score)
    for number in range(len(assignments)):
        add_faults(score, problem.segments[number], assignments[number], problem.epsilon, 1.0)
    score.value = last_finish(assignments) if problem.minimises_makespan else placed_value

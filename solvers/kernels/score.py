"""A schedule's place in the ranking."""

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import NONE, Array, Problem, Record


@kernel
def clear_score(score: Record) -> None:
    score.unplaced = score.late = score.lateness = score.value = 0.0


@kernel
def add_faults(score: Record, segment: Record, assignment: Record, epsilon: float, weight: float) -> None:
    """Count a segment `weight` times if it is missing or late."""
    if assignment.mode == NONE:
        score.unplaced += weight
    elif assignment.finish > segment.deadline + epsilon:
        score.late += weight
        score.lateness += assignment.finish - segment.deadline


@kernel
def last_finish(assignments: Array) -> float:
    finish = 0.0
    for number in range(len(assignments)):
        if assignments[number].mode != NONE:
            finish = max(finish, assignments[number].finish)
    return finish


@kernel
def write_score(problem: Problem, assignments: Array, placed_value: float, score: Record) -> None:
    """Score a whole schedule, given the sum of what `update_profile` returned for it."""
    clear_score(score)
    for number in range(len(assignments)):
        add_faults(score, problem.segments[number], assignments[number], problem.epsilon, 1.0)
    score.value = last_finish(assignments) if problem.by_finish else placed_value

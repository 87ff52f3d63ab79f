"""How a search reports its best schedule so far, for the progress display and for checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.problem.instance import Instance, Score, Solution
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback
from pulseplan.solvers.search.state import State


class Population(NamedTuple):
    """A population search as a checkpoint needs it: the problem that it works on, and a way to get its state."""

    instance: Instance
    state: Callable[[], State]


@dataclass(frozen=True)
class SearchProgress(Progress):
    """A progress report that also offers what a checkpoint may save: the best schedule, and the population.

    Both are given as functions, so that they are built only if a checkpoint is due. A user's callback gets the plain
    `Progress`.
    """

    schedule: Callable[[], Schedule] | None = None
    population: Population | None = None


def value_of(instance: Instance, score: Score) -> float:
    """Return a score's value in the objective's unit, which for a makespan is seconds and not slots."""
    return score.value * (instance.campaign.slot_s if instance.problem.minimises_makespan else 1.0)


def report_solution(
    progress: ProgressCallback,
    stage: str,
    iteration: int,
    instance: Instance,
    solution: Solution | None,
    state: Callable[[], State] | None = None,
) -> None:
    """Report the best solution so far, if there is one, and a population's `state`, for a checkpoint to save."""
    value, late_jobs = _value_and_late(instance, solution.score) if solution else (None, None)
    schedule = partial(to_schedule, instance, solution.placed) if solution else None
    progress(
        SearchProgress(stage, iteration, value, late_jobs, schedule, Population(instance, state) if state else None)
    )


def report_score(
    progress: ProgressCallback, stage: str, iteration: int, instance: Instance, score: Score, state: Callable[[], State]
) -> None:
    """Report a population's best score, with `state` for a checkpoint once a genome has been scored."""
    # `unplaced` counts the missing segments, and is inf only in the score that stands for no genome yet.
    has_genomes = score.unplaced < float("inf")
    population = Population(instance, state) if has_genomes else None
    progress(SearchProgress(stage, iteration, *_value_and_late(instance, score), population=population))


def _value_and_late(instance: Instance, score: Score) -> tuple[float | None, int | None]:
    """Return the value and the number of late jobs, or None for both while a segment is missing."""
    return (None, None) if score.unplaced else (value_of(instance, score), int(score.late_jobs))

"""Telling the progress callback about the best schedule so far."""

from collections.abc import Callable
from dataclasses import dataclass

from pulseplan.solvers.compiled.instance import Instance, Score, Solution
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.interface import Progress, ProgressCallback


@dataclass(frozen=True)
class Report(Progress):
    """With what a checkpoint needs. A user's callback gets the plain progress."""

    solution: Solution | None = None
    state: Callable[[], State] | None = None


def value_of(instance: Instance, score: Score) -> float:
    """In the objective's unit."""
    return score.value * (instance.campaign.slot_s if instance.problem.by_finish else 1.0)


def report_solution(
    progress: ProgressCallback, stage: str, iteration: int, instance: Instance, solution: Solution
) -> None:
    progress(Report(stage, iteration, *_figures(instance, solution.score), solution=solution))


def report_score(
    progress: ProgressCallback, stage: str, iteration: int, instance: Instance, score: Score, state: Callable[[], State]
) -> None:
    has_genomes = score.unplaced < float("inf")
    progress(Report(stage, iteration, *_figures(instance, score), state=state if has_genomes else None))


def _figures(instance: Instance, score: Score) -> tuple[float | None, int | None]:
    return (None, None) if score.unplaced else (value_of(instance, score), int(score.late))

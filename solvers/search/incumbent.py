"""The incumbent: the best schedule of a campaign so far, with the lower bound that it is measured against."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, no_progress
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.reporting import Population, SearchProgress


class Saver(Protocol):
    """Where an incumbent saves its checkpoints."""

    def note(self, population: Population) -> None:
        """Remember the search's latest population, for the next checkpoint."""

    def save_if_due(self, best: Callable[[], Evaluated | None]) -> None:
        """Save a checkpoint with the plan that `best` returns, unless the last one is recent."""


class Incumbent:
    """Holds the best schedule that any stage of planning has found, and reports and saves the progress towards it.

    Attributes:
        campaign: The campaign on which schedules are replayed.
        certificate: What has been proved about the optimum.
        best: The schedule that ranks first, or None before the first update. It is invalid only if all were.
    """

    def __init__(
        self,
        campaign: Campaign,
        certificate: Certificate,
        progress: ProgressCallback = no_progress,
        saver: Saver | None = None,
    ) -> None:
        self.campaign = campaign
        self.certificate = certificate
        self.best: Evaluated | None = None
        self._progress = progress
        self._saver = saver

    @property
    def plan(self) -> Evaluated:
        """The best schedule, once there is one."""
        assert self.best
        return self.best

    @property
    def valid_plan(self) -> Evaluated | None:
        """The best schedule if it is valid, and otherwise None."""
        return self.best if self.best and self.best.replay.valid else None

    @property
    def on_time_value(self) -> float:
        """The value of the best schedule if it is on time, and otherwise inf."""
        return self.best.replay.value if self.best and self.best.is_on_time else math.inf

    @property
    def is_gap_closed(self) -> bool:
        """Whether the best schedule is on time, and so near the bound that the search may end."""
        return self.on_time_value < math.inf and self.certificate.is_met_by(self.on_time_value)

    def update(self, plan: Evaluated | Schedule, *, wins_ties: bool = False) -> bool:
        """Keep a plan if it ranks first, and return whether it does. A bare schedule is replayed for that."""
        if isinstance(plan, Schedule):
            plan = Evaluated.of(self.campaign, plan)
        if self.best is None or plan.rank() < self.best.rank() or (wins_ties and plan.rank() == self.best.rank()):
            self.best = plan
        return self.best is plan

    def report(self, progress: Progress) -> None:
        """Pass a search's report on, and save a checkpoint if one is due. This is the callback that solvers get."""
        if self._saver and isinstance(progress, SearchProgress):
            if progress.population:
                self._saver.note(progress.population)
            self._saver.save_if_due(partial(self._best_with, progress))
        self._progress(progress)

    def report_best(self, stage: str, iteration: int = 0) -> None:
        """Report the best schedule's figures, if it is valid, as the progress of a stage."""
        plan = self.valid_plan
        if plan is None:
            self.report(Progress(stage, iteration))
        else:
            self.report(
                SearchProgress(stage, iteration, plan.replay.value, plan.replay.late_jobs, lambda: plan.schedule)
            )

    def _best_with(self, report: SearchProgress) -> Evaluated | None:
        """Return the better of the best schedule and a report's.

        The report's is not kept, so that the moment at which a checkpoint is due cannot change the result.
        """
        plans = [self.best] if self.best else []
        if report.schedule:
            plans.append(Evaluated.of(self.campaign, report.schedule()))
        return min(plans, key=Evaluated.rank, default=None)

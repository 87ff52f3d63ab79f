"""Replanning near an earlier plan, at the settings of the levers that it uses or, if jobs need that, at easier ones."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.levers.context import PlanContext
from pulseplan.solvers.levers.finishing import finished
from pulseplan.solvers.levers.inference import lower_plan
from pulseplan.solvers.levers.lowering import Lowered, lower, lowered_defaults, most_permissive
from pulseplan.solvers.levers.settings import LeverSettings
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.replanning import StayNear

_FIRST_SHARE = 0.6  # of the time left, for settings after which others may have to be tried


@dataclass(frozen=True, eq=False)
class Replanner:
    """The solver of a replan.

    Attributes:
        earlier: The earlier plan on the new campaign's slots, with its tables. Each job in it is one segment.
        min_gain: The charge for moving a job, as a share of the mean job's value.
    """

    earlier: Schedule
    min_gain: float

    def solve(self, context: PlanContext, stop: Stop) -> None:
        """Plan near the earlier plan. Its settings change only to place a job, or to make one less late."""
        incumbent, given = context.incumbent, context.at_default
        candidates = self._settings_to_try(context.default)
        for settings in candidates:
            lowered = lower(incumbent.campaign, settings)
            search = StayNear(lowered.campaign, self.earlier, self.min_gain, given.threads, given.rng)
            stage = stop if settings is candidates[-1] else stop.stage(_FIRST_SHARE)
            plan = finished(lowered, search.improve(stage, given.progress)).plan
            if incumbent.best is None or plan.rank() < incumbent.best.rank()._replace(value=-math.inf):
                incumbent.update(plan)
            if incumbent.plan.is_on_time or stop():
                break
        if not incumbent.plan.replay.valid:  # a plan that moves every job is better than none
            backfilled = to_schedule(given.instance, given.backfiller.best_solution().placed)
            plan = Evaluated.of(incumbent.campaign, context.default.lift(backfilled))
            if plan.replay.valid:
                incumbent.update(plan)

    def places_all(self, campaign: Campaign, threads: int, rng: np.random.Generator, stop: Stop) -> bool:
        """Return whether a short search finds a place for every job inside the campaign's horizon."""
        candidates = self._settings_to_try(lowered_defaults(campaign)[0])
        for done, settings in enumerate(candidates):
            search = StayNear(lower(campaign, settings).campaign, self.earlier, self.min_gain, threads, rng)
            if search.places_all(stop.stage(1 / (len(candidates) - done))):
                return True
        return False

    def _settings_to_try(self, default: Lowered) -> list[LeverSettings]:
        """List the earlier plan's settings, those without limits on its peaks, and the most permissive, once each."""
        if default.is_identity:
            return [default.settings]
        campaign = default.original
        own = lower_plan(default, Evaluated.of(campaign, self.earlier))[1].settings
        unlimited = replace(own, makespan_s=math.inf, caps_w={}, limit_c=math.inf)
        candidates = [own]
        for settings in (unlimited, most_permissive(campaign, own)):
            if settings not in candidates:
                candidates.append(settings)
        return candidates

"""From a plan of the pieces to the best schedule of the whole campaign that it allows."""

import math
from typing import NamedTuple

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.levers.lowering import Lowered
from pulseplan.solvers.levers.plant.fans import least_fans
from pulseplan.solvers.levers.plant.supply import warmest_supply
from pulseplan.solvers.levers.settings import LeverSettings


class Found(NamedTuple):
    settings: LeverSettings
    pieces: Schedule
    plan: Evaluated


def standing(plan: Evaluated) -> tuple[int, int, int, float, float]:
    """The ranking, with invalid schedules by their number of violations."""
    _, slowed, late_jobs, lateness_s, value = plan.rank()
    return len(plan.replay.violations), slowed, late_jobs, lateness_s, math.inf if math.isnan(value) else value


def finished(lowered: Lowered, pieces: Schedule) -> Found:
    campaign, settings = lowered.whole, lowered.settings
    plan, limit_c = (
        Evaluated.of(campaign, lowered.lift(pieces)),
        campaign.cluster.nodes.limit_c.clip(max=settings.limit_c),
    )
    if plan.replay.valid and settings.fan_level:
        plan = min(
            Evaluated.of(campaign, least_fans(campaign, plan.replay, settings.fan_level, limit_c)), plan, key=standing
        )
    if plan.replay.valid and "a free supply temperature" in campaign.levers:
        plan = min(Evaluated.of(campaign, warmest_supply(campaign, plan.replay, limit_c)), plan, key=standing)
    return Found(settings, pieces, plan)

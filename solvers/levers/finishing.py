"""From a plan of the pieces to the best schedule of the whole campaign that it allows."""

import math
from typing import NamedTuple

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.checked import Checked
from pulseplan.solvers.levers.dials import Dials
from pulseplan.solvers.levers.lowering import Lowered
from pulseplan.solvers.levers.plant.fans import least_fans
from pulseplan.solvers.levers.plant.supply import warmest_supply


class Found(NamedTuple):
    dials: Dials
    pieces: Schedule
    plan: Checked


def standing(plan: Checked) -> tuple[int, int, int, float, float]:
    """The ranking, with invalid schedules by their number of violations."""
    _, slowed, late_jobs, lateness_s, value = plan.rank()
    return len(plan.replay.violations), slowed, late_jobs, lateness_s, math.inf if math.isnan(value) else value


def finished(lowered: Lowered, pieces: Schedule) -> Found:
    campaign, dials = lowered.whole, lowered.dials
    plan, limit_c = Checked.of(campaign, lowered.lift(pieces)), campaign.cluster.nodes.limit_c.clip(max=dials.limit_c)
    if plan.replay.valid and dials.fan_level:
        plan = min(
            Checked.of(campaign, least_fans(campaign, plan.replay, dials.fan_level, limit_c)), plan, key=standing
        )
    if plan.replay.valid and "a free supply temperature" in campaign.levers:
        plan = min(Checked.of(campaign, warmest_supply(campaign, plan.replay, limit_c)), plan, key=standing)
    return Found(dials, pieces, plan)

"""Turning a schedule of the lowered campaign into the best schedule of the original one that it allows.

The heuristics plan with fans and supply air fixed at a safe setting. Once the jobs are placed, both can be eased.
`settings.fan_level` is the level that was planned for, or 0 for resting fans, and `settings.limit_c` is a die limit
that the search may have set below the nodes' own.
"""

from typing import NamedTuple

from pulseplan.models.levers.usage import Lever
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.levers.lowering import Lowered
from pulseplan.solvers.levers.plant.fans import least_fans
from pulseplan.solvers.levers.plant.supply import warmest_supply
from pulseplan.solvers.levers.settings import LeverSettings
from pulseplan.solvers.search.evaluated import Evaluated


class SettingsResult(NamedTuple):
    """A plan, with the settings of the levers at which it was found."""

    settings: LeverSettings
    lowered_schedule: Schedule  # of the campaign lowered to those settings, in which each segment is a job
    plan: Evaluated  # the finished schedule of the original campaign


def finished(lowered: Lowered, lowered_schedule: Schedule) -> SettingsResult:
    """Lift a schedule of the lowered campaign, then lower the fans and warm the supply where that ranks no worse."""
    campaign = lowered.original
    settings = lowered.settings
    plan = Evaluated.of(campaign, lowered.lift(lowered_schedule))
    limit_c = campaign.cluster.nodes.limit_c.clip(max=settings.limit_c)
    if plan.replay.valid and settings.fan_level:
        plan = min(
            Evaluated.of(campaign, least_fans(campaign, plan.replay, settings.fan_level, limit_c)),
            plan,
            key=Evaluated.rank,
        )
    if plan.replay.valid and Lever.SUPPLY in campaign.levers:
        plan = min(Evaluated.of(campaign, warmest_supply(campaign, plan.replay, limit_c)), plan, key=Evaluated.rank)
    return SettingsResult(settings, lowered_schedule, plan)

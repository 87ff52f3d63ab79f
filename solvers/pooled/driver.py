"""The planner's side of the pooled search."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated

LocalSearch = Callable[[SolveContext, Campaign, np.random.Generator, Stop, ProgressCallback], Schedule]

_SEARCH = "pulseplan.solvers.pooled.search:search"
_START_SHARE, _MOST_START_S = 0.03, 0.5


def solve_pooled(
    local_search: LocalSearch,
    context: SolveContext,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    """Return the best schedule for a campaign that `suits` accepts.

    A short local search gives the start, and the exact search runs in a worker process. If that leaves a late job, or
    an open gap and time to spare, local search goes on from its schedule.
    """
    certificate = context.certificate
    best = _start(local_search, context, campaign, rng, stop, progress)
    if stop() or certificate.rules_out_on_time or (best.is_on_time and certificate.is_met_by(best.replay.value)):
        is_settled = best.is_on_time
    else:
        with Session(_SEARCH, campaign, best, certificate, context.threads, rng, stop) as session:
            best = session.finish("exact search", progress) or best
        is_settled = best.is_on_time and (stop.iterations is not None or certificate.is_met_by(best.replay.value))
    if is_settled or stop() or (best.is_on_time and stop.remaining_s < 1):
        return best.schedule
    repaired = local_search(replace(context, start_from=best.usable_part()), campaign, rng, stop, progress)
    return min(best, Evaluated.of(campaign, repaired), key=Evaluated.rank).schedule


def _start(
    local_search: LocalSearch,
    context: SolveContext,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Evaluated:
    """Return the better of a short local search and the user's own start."""
    if stop.iterations is not None:
        stage = stop.stage(0.5)
        stage.iterations = math.ceil(_START_SHARE * stop.iterations)
    else:
        stage = stop.stage(_START_SHARE, at_most_s=_MOST_START_S)
    schedules = [local_search(context, campaign, rng, stage, progress)]
    if context.start_from:
        schedules.append(context.start_from)
    return min((Evaluated.of(campaign, schedule) for schedule in schedules), key=Evaluated.rank)

"""The `milp` solver: the exact search, started from the best schedule that planning already has."""

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated

SEARCH = "pulseplan.solvers.milp.search:search"


def solve(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Run the MILP search from the best backfilled or given schedule, and return the best schedule found."""
    backfiller = context.backfiller
    _, solution = min(sorted(backfiller.solutions.items()), key=lambda each: each[1].score)
    start = Evaluated.of(campaign, to_schedule(backfiller.instance, solution.placed))
    if context.start_from is not None and (given := Evaluated.of(campaign, context.start_from)).replay.valid:
        start = min(start, given, key=Evaluated.rank)
    if stop():
        return start.schedule
    with Session(SEARCH, campaign, start, context.certificate, context.threads, rng, stop) as session:
        return (session.finish("milp", progress) or start).schedule

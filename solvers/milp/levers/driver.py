"""The planner's side of the exact search on a campaign with levers. Pyomo is imported only in the worker process."""

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.usage import LEVERS, Lever
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.milp.levers.scope import full_scope
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated

LINEAR_LEVERS: frozenset[Lever] = LEVERS - {Lever.WEAR, Lever.SUPPLY}
_SEARCH = "pulseplan.solvers.milp.levers.search:search"
_MOST_BINARIES, _BINARIES_PER_ITERATION = 4000, 20
_AUTO_SHARE = 0.25  # of the most binaries: the largest model that `auto` tries
_LEAST_S = 5.0  # `auto` does not try with less time left


def most_binaries(iterations: int | None) -> int:
    """Return the most binary variables that the full model may have under this budget of iterations."""
    return min(_MOST_BINARIES, _BINARIES_PER_ITERATION * iterations) if iterations else _MOST_BINARIES


def is_worth_proving(campaign: Campaign, stop: Stop) -> bool:
    """Return whether `auto` should run the exact search, which is only where HiGHS is likely to finish."""
    most = _AUTO_SHARE * most_binaries(stop.iterations)
    if not LINEAR_LEVERS.issuperset(campaign.levers) or stop.remaining_s < _LEAST_S or len(campaign.jobs) > most:
        return False
    return full_scope(campaign, None, on_time=True).binaries(campaign, most) <= most


def improve_exactly(
    campaign: Campaign,
    best: Evaluated,
    context: SolveContext,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Evaluated:
    """Run the exact search from `best`, and return the best schedule. Its bounds raise the context's certificate."""
    if stop() or (best.is_on_time and context.certificate.is_met_by(best.replay.value)):
        return best
    with Session(_SEARCH, campaign, best, context.certificate, context.threads, rng, stop) as session:
        return session.finish("exact search", progress) or best

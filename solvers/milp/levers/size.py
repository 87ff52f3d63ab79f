"""How large a MILP of a campaign with levers may be. This module does not import Pyomo."""

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.usage import unsupported
from pulseplan.solvers.milp.levers.scope import full_scope
from pulseplan.solvers.runtime.interface import Stop

_MOST_BINARIES, _BINARIES_PER_ITERATION = 4000, 20
_AUTO_SHARE = 0.25  # of the most binaries: the largest model that `auto` tries
_LEAST_S = 5.0  # `auto` does not try with less time left


def most_binaries(iterations: int | None) -> int:
    """Return the most binary variables that the full model may have under this budget of iterations."""
    return min(_MOST_BINARIES, _BINARIES_PER_ITERATION * iterations) if iterations else _MOST_BINARIES


def is_worth_proving(campaign: Campaign, stop: Stop) -> bool:
    """Return whether `auto` should run the exact search, which is only where HiGHS is likely to finish."""
    most = _AUTO_SHARE * most_binaries(stop.iterations)
    if unsupported(campaign.levers, "solver milp") or stop.remaining_s < _LEAST_S or len(campaign.jobs) > most:
        return False
    return full_scope(campaign, None, on_time=True).binaries(campaign, most) <= most

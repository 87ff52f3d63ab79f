"""The MILP search for a campaign without levers, as the worker process runs it."""

from pulseplan.solvers.exact.protocol import Report, SolveRequest
from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.parts.improving import improve_in_parts
from pulseplan.solvers.milp.parts.rebuilding import rebuild
from pulseplan.solvers.milp.size import is_full_model_small
from pulseplan.solvers.milp.whole.solving import solve_whole

_FIRST_SHARE = 0.2  # of the time, for each of two steps that give the full model a good start


def search(request: SolveRequest, report: Report) -> None:
    """Solve the full model if it is small enough. Otherwise, or if that does not finish, use fix-and-optimise."""
    incumbent = MilpIncumbent(request, report)
    if is_full_model_small(request.campaign, incumbent.on_time_value, request.iterations):
        improve_in_parts(incumbent, _FIRST_SHARE, patience=2 * len(request.campaign.jobs))
        rebuild(incumbent, _FIRST_SHARE)
        if solve_whole(incumbent):
            return
    improve_in_parts(incumbent, 1.0, patience=50 + 5 * len(request.campaign.jobs))

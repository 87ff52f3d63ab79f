"""The MILP search for a campaign without levers, as the worker process runs it.

The *full model* holds the whole campaign, and proves bounds. Fix-and-optimise re-solves a few jobs at a time.

Ruin and recreate removes many jobs and places them again. A *patience* is how many steps in a row may bring no gain.
"""

from pulseplan.solvers.exact.protocol import Reporter, SolveRequest
from pulseplan.solvers.milp.fix_and_optimise.search import fix_and_optimise, ruin_and_recreate
from pulseplan.solvers.milp.full_model.solving import solve_full_model
from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.params import FIX_AND_OPTIMISE, FULL_MODEL
from pulseplan.solvers.milp.size import is_full_model_small


def search(request: SolveRequest, report: Reporter) -> None:
    """Solve the full model if it is small enough. Otherwise, or if that does not finish, use fix-and-optimise."""
    incumbent = MilpIncumbent(request, report)
    params = FIX_AND_OPTIMISE
    jobs = len(request.campaign.jobs)
    if is_full_model_small(request.campaign, incumbent.on_time_value, request.iterations):
        # Each of these two takes up to a share of the time left, to give the full model a good start.
        fix_and_optimise(incumbent, FULL_MODEL.warm_start_share, patience=params.warm_start_patience_per_job * jobs)
        ruin_and_recreate(incumbent, FULL_MODEL.warm_start_share)
        # This is true if nothing better is left, or the time is up.
        if solve_full_model(incumbent):
            return
    # The share of 1.0 is all the time that is left.
    fix_and_optimise(incumbent, 1.0, patience=params.least_patience + params.patience_per_job * jobs)

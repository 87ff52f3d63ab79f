"""The MILP search, as the worker process runs it."""

from pulseplan.solvers.exact.protocol import Reporter, SolveRequest
from pulseplan.solvers.milp.fix_and_optimise import fix_and_optimise
from pulseplan.solvers.milp.full_solve import solve_full_model
from pulseplan.solvers.milp.incumbent import MilpIncumbent


def search(request: SolveRequest, report: Reporter) -> None:
    """Solve the full model if it is small enough. Otherwise, or if that does not finish, free a few jobs at a time."""
    incumbent = MilpIncumbent(request, report)
    if request.start:
        incumbent.update(request.start)
    if not solve_full_model(incumbent):
        fix_and_optimise(incumbent)

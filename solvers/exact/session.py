"""The planner's side of an exact search. It accepts a bound as reported, and a schedule only after replaying it."""

from pulseplan.solvers.exact.background import Background
from pulseplan.solvers.exact.protocol import Improvement, SolveRequest
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.incumbent import Incumbent

_POLL_S = 0.05
_HANDOVER_S = 0.3  # a solver that keeps its limit needs this long to report


def search_exactly(
    search: str, incumbent: Incumbent, context: SolveContext, stop: Stop, stage: str = "exact search"
) -> None:
    """Run an exact search in a worker process, and update the incumbent and its bound with what that finds.

    It starts from the incumbent's schedule if that is valid, and lasts until it ends, the gap is closed or time is up.

    Args:
        search: The function to run, as `module:function`.
        incumbent: Has the campaign to solve.
        context: Gives the threads and the seed.
        stop: The stopping rule.
        stage: What progress reports call the search.
    """
    if stop():
        return
    # The certificate holds the best lower bound proved so far, and the relative gap at which a search may end.
    start, certificate = incumbent.valid_plan, incumbent.certificate
    request = SolveRequest(
        campaign=incumbent.campaign,
        start=start.schedule if start else None,
        lower_bound=certificate.lower_bound,
        gap=certificate.gap,
        time_limit_s=max(stop.remaining_s - _HANDOVER_S, 0.0),
        iterations=stop.iterations,
        threads=context.threads,
        seed=int(context.rng.integers(2**30)),
    )
    # Under a budget of iterations the search ends by itself, so that timing cannot change what it has found.
    ends_at_gap = stop.iterations is None
    with Background(search, request) as worker:
        while worker.running and not stop() and not (ends_at_gap and incumbent.is_gap_closed):
            _take(worker.improvements(_POLL_S), incumbent, stop)
            incumbent.report_best(stage)
        _take(worker.improvements(), incumbent, stop)


def _take(improvements: list[Improvement], incumbent: Incumbent, stop: Stop) -> None:
    """Record the reported bounds, and update the incumbent with the schedules that replay finds valid."""
    for improvement in improvements:
        incumbent.certificate.raise_to(improvement.lower_bound)
    schedules = [improvement.schedule for improvement in improvements if improvement.schedule is not None]
    if stop.iterations is None:  # otherwise they stay in order, since timing decides which arrive together
        schedules.reverse()  # later ones are usually better, so those go first in case time runs out
    for schedule in schedules:
        evaluated = Evaluated.of(incumbent.campaign, schedule)
        if evaluated.replay.valid:
            incumbent.update(evaluated)
        if stop():
            break

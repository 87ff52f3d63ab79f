"""The planner's side of the MILP: the solver `milp`."""

from pulseplan.solvers.exact.session import search_exactly
from pulseplan.solvers.levers.context import PlanContext
from pulseplan.solvers.milp.params import WARM_START
from pulseplan.solvers.milp.size import is_full_model_small
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.local_search import anneal

SEARCH = "pulseplan.solvers.milp.search:search"  # by name, so that Pyomo is imported only in the worker process


def solve(context: PlanContext, stop: Stop) -> None:
    """Run the MILP search from a warm start, since HiGHS is slow to find a good schedule by itself.

    The start is the given schedule, or what local search makes of the best backfilled one. That is done on the campaign
    lowered to the default setting of its levers, and is lifted back.
    """
    incumbent, default = context.incumbent, context.default_context
    lift, placed = context.default_lowering.lift, default.backfiller.best_solution().placed
    # `context.start` is the given schedule, or None. The backfilled one does not replace it on a tie.
    incumbent.update(lift(to_schedule(default.instance, placed)), wins_ties=context.start is None)
    stage = stop.stage(WARM_START.share)
    if is_full_model_small(incumbent.campaign, incumbent.on_time_value, stop.iterations):
        stage.iterations = WARM_START.rounds_before_full_model
    found = anneal(
        default.instance, [placed], default.threads, default.rng, stage, default.progress, default.certificate
    )
    incumbent.update(lift(to_schedule(default.instance, found.placed)))
    if not incumbent.is_gap_closed:
        search_exactly(SEARCH, incumbent, default, stop, "milp")

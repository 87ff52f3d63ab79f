"""The planner's side of the MILP: which model a campaign gets, and the solver `milp`."""

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.exact.session import search_exactly
from pulseplan.solvers.levers.context import PlanContext
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import Stop


def search_for(campaign: Campaign) -> str:
    """Name the MILP search for a campaign, as `module:function`. Pyomo is imported only in the worker process."""
    return (
        "pulseplan.solvers.milp.search:search" if campaign.is_plain else "pulseplan.solvers.milp.levers.search:search"
    )


def solve(context: PlanContext, stop: Stop) -> None:
    """Run the MILP search from the best backfilled or given schedule.

    The backfilling is done on the campaign lowered to the default setting of its levers, and is lifted back.
    """
    incumbent, default_context = context.incumbent, context.default_context
    backfilled = to_schedule(default_context.instance, default_context.backfiller.best_solution().placed)
    # `context.start` is the given schedule, or None. The backfilled one does not replace it on a tie.
    incumbent.update(context.default_lowering.lift(backfilled), wins_ties=context.start is None)
    if not incumbent.is_gap_closed:
        search_exactly(search_for(incumbent.campaign), incumbent, default_context, stop, "milp")

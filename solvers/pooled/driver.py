"""Solving a campaign by a pooled model, which counts interchangeable nodes, with local search before and after it.

The *certificate* records what has been proved: a lower bound, or that every schedule has a late job.

`stop()` says whether the time is up, and `stop.stage(share)` makes such a rule for that share of the time left.
`usable_part()` is a schedule without the jobs that break rules which local search cannot repair.
"""

import math
from dataclasses import replace

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.session import search_exactly
from pulseplan.solvers.pooled.params import POOLED
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.context import Method, SolveContext
from pulseplan.solvers.search.incumbent import Incumbent

# The exact search's function. It goes by name, since a worker process imports and runs it.
_SEARCH = "pulseplan.solvers.pooled.search:search"


def solve_pooled(local_search: Method, context: SolveContext, stop: Stop) -> Schedule:
    """Return the best schedule for a campaign that a pooled model describes exactly.

    A short local search gives the start, and the exact search runs in a worker process. If that leaves a late job, or
    an open gap and time to spare, local search goes on from its schedule.
    """
    incumbent = Incumbent(context.campaign, context.certificate, context.progress)
    incumbent.update(local_search(context, _starting_stage(stop)))
    if context.start_from:
        incumbent.update(context.start_from)
    if not context.certificate.rules_out_on_time and not incumbent.is_gap_closed:
        search_exactly(_SEARCH, incumbent, context, stop)
    has_little_to_gain = (
        incumbent.is_gap_closed or stop.iterations is not None or stop.remaining_s < POOLED.least_polish_s
    )
    if not stop() and not (incumbent.plan.is_on_time and has_little_to_gain):
        incumbent.update(local_search(replace(context, start_from=incumbent.plan.usable_part()), stop))
    return incumbent.plan.schedule


def _starting_stage(stop: Stop) -> Stop:
    """Return the budget of the local search that gives the start: a small share of the time or the iterations."""
    if stop.iterations is None:
        return stop.stage(POOLED.start_share, at_most_s=POOLED.most_start_s)
    # Under a budget of iterations, `start_share` is of those, and the share of the time is only an upper limit.
    stage = stop.stage(POOLED.start_time_share)
    stage.iterations = math.ceil(POOLED.start_share * stop.iterations)
    return stage

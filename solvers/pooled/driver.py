"""The planner's side of the pooled search."""

import math
from dataclasses import replace

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.session import search_exactly
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.context import Method, SolveContext
from pulseplan.solvers.search.incumbent import Incumbent

_SEARCH = "pulseplan.solvers.pooled.search:search"
_START_SHARE, _MOST_START_S = 0.03, 0.5  # for the local search that gives the start


def solve_pooled(local_search: Method, context: SolveContext, stop: Stop) -> Schedule:
    """Return the best schedule for a campaign that `suits` accepts.

    A short local search gives the start, and the exact search runs in a worker process. If that leaves a late job, or
    an open gap and time to spare, local search goes on from its schedule.
    """
    incumbent = Incumbent(context.campaign, context.certificate, context.progress)
    incumbent.update(local_search(context, _starting_stage(stop)))
    if context.start_from:
        incumbent.update(context.start_from)
    if not context.certificate.rules_out_on_time and not incumbent.is_gap_closed:
        search_exactly(_SEARCH, incumbent, context, stop)
    has_little_to_gain = incumbent.is_gap_closed or stop.iterations is not None or stop.remaining_s < 1
    if not stop() and not (incumbent.plan.is_on_time and has_little_to_gain):
        incumbent.update(local_search(replace(context, start_from=incumbent.plan.usable_part()), stop))
    return incumbent.plan.schedule


def _starting_stage(stop: Stop) -> Stop:
    if stop.iterations is None:
        return stop.stage(_START_SHARE, at_most_s=_MOST_START_S)
    stage = stop.stage(0.5)
    stage.iterations = math.ceil(_START_SHARE * stop.iterations)
    return stage

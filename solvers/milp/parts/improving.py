"""The main loop of fix-and-optimise."""

import time

from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.parts.placement import Placement
from pulseplan.solvers.milp.parts.repair import repair

_SEARCH_TIME_PER_REPLAY = 15  # times as long as a replay takes
_NEIGHBOURHOODS_PER_REPLAY = 50  # under a budget of iterations


def improve_in_parts(incumbent: MilpIncumbent, share: float, patience: int) -> None:
    """Improve the incumbent by re-solving one neighbourhood of a few jobs after another.

    It uses up to `share` of the time left, and ends once `patience` neighbourhoods in a row bring no gain. An iteration
    is one neighbourhood. Without a valid schedule it first builds one, which counts no iterations.
    """
    placement, iterations = Placement(incumbent.campaign, incumbent.fits, incumbent.runs), incumbent.request.iterations
    checked_at_s = time.monotonic()
    ends_s = checked_at_s + (1 if iterations else share) * incumbent.remaining_s
    unchecked = failures = neighbourhoods = 0
    while failures < patience and neighbourhoods != iterations and not incumbent.is_over:
        # The last schedule has to be replayed here and by the planner.
        if time.monotonic() + 3 * incumbent.replay_s > ends_s:
            break
        if placement.is_complete:
            neighbourhoods += 1
        runs = repair(incumbent, placement, placement.neighbourhood(incumbent.rng))
        failures = 0 if runs else failures + 1
        if runs:
            placement.take(runs)
            unchecked += 1
        if iterations is None:
            is_due = time.monotonic() - checked_at_s > _SEARCH_TIME_PER_REPLAY * incumbent.replay_s
        else:
            is_due = neighbourhoods % _NEIGHBOURHOODS_PER_REPLAY == 0
        if unchecked and is_due and placement.is_complete:
            # A schedule that relied on a job to cool another can break when that job moves.
            if not incumbent.offer(list(placement.runs.values())):
                placement.take(incumbent.runs)
            unchecked, checked_at_s = 0, time.monotonic()
    if unchecked and placement.is_complete:
        incumbent.offer(list(placement.runs.values()))

"""The search through neighbourhoods."""

import time

from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.parts.placement import Placement
from pulseplan.solvers.milp.parts.repair import repair

_WORK_PER_CHECK = 15  # times as long as a replay takes
_PARTS_PER_CHECK = 50  # under a budget of iterations


def improve_in_parts(incumbent: MilpIncumbent, share: float, patience: int) -> None:
    """Use up to a share of the time left, and end once `patience` neighbourhoods in a row bring nothing.

    An iteration is one neighbourhood. Without a valid schedule, it first builds one, which takes no iterations.
    """
    placement, iterations = Placement(incumbent.campaign, incumbent.fits, incumbent.runs), incumbent.request.iterations
    checked_at_s = time.monotonic()
    ends_s = checked_at_s + (1 if iterations else share) * incumbent.remaining_s
    unchecked = fruitless = parts = 0
    while fruitless < patience and parts != iterations and not incumbent.is_over:
        # The last schedule has to be replayed here and by the planner.
        if time.monotonic() + 3 * incumbent.checking_s > ends_s:
            break
        parts += placement.is_complete
        runs = repair(incumbent, placement, placement.neighbourhood(incumbent.rng))
        fruitless = 0 if runs else fruitless + 1
        if runs:
            placement.take(runs)
            unchecked += 1
        if iterations is None:
            is_due = time.monotonic() - checked_at_s > _WORK_PER_CHECK * incumbent.checking_s
        else:
            is_due = parts % _PARTS_PER_CHECK == 0
        if unchecked and is_due and placement.is_complete:
            # A schedule that relied on a job to cool another can break when that job moves.
            if not incumbent.offer(list(placement.runs.values())):
                placement.take(incumbent.runs)
            unchecked, checked_at_s = 0, time.monotonic()
    if unchecked and placement.is_complete:
        incumbent.offer(list(placement.runs.values()))

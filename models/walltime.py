"""The wall time to ask for: how much longer than planned a batch job may run before the batch system kills it."""

import math

from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE

USUAL_ALLOWANCE = 2.0  # the wall time as a multiple of the run time, for a job without a limit of its own
MARGIN_S = 120.0  # on top of every wall time
LONGEST_S = 365 * 86_400  # stands for a job that asks for no limit at all


def allowance(campaign: Campaign, job: int) -> float | None:
    """Return the user's time limit as a multiple of the job's run time at the top clock, or None if it has none.

    The run time is that of the job's own width on its fastest node type. Nothing says for which type the user chose the
    limit, and this gives the largest multiple, so the wall time errs on the long side.
    """
    # The limit is NaN if the job states none, and inf if it asks to be unlimited. `min` keeps a NaN that comes first.
    limit_s = min(campaign.jobs.time_limit_s.item(job), LONGEST_S)
    if math.isnan(limit_s):
        return None
    # A mode's `least_s` is the job's run time in that mode at top speed.
    top_clock_s = min(mode.least_s for mode in campaign.modes[job] if mode.width == campaign.jobs.nodes[job])
    return max(limit_s / top_clock_s, 1.0)


def within_limit_s(wanted_s: float, planned_s: float, limit_s: float) -> int:
    """Round a wanted wall time up to whole minutes, as Slurm counts it, without passing the site's limit.

    If that would pass `limit_s`, the result is the limit rounded down to minutes. Where this is less than the planned
    run time `planned_s`, it is the limit in whole seconds instead.
    """
    minutes = max(math.ceil((min(wanted_s, LONGEST_S) - TOLERANCE) / 60), 1)
    if 60 * minutes <= limit_s:
        return 60 * minutes
    rounded_s = 60 * math.floor(limit_s / 60)
    return rounded_s if rounded_s >= planned_s - TOLERANCE else math.ceil(limit_s)

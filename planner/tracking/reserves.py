"""Wall time reserves in a replan: a waiting job must leave part of the site's limit free, in case it overruns."""

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.reserve import Reserve
from pulseplan.models.replay.batch_jobs import segments_among
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.levers.reserving import find_reserves, with_reserves
from pulseplan.solvers.runtime.interface import ProgressCallback, Solver, Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.slowdown import warn_of_slowed
from pulseplan.tracking.course import Course
from pulseplan.tracking.remainder import Remainder

_SHARE_WITH_RESERVES = 0.8  # of the time


def reserves_of(old: Campaign, rest: Remainder, courses: list[Course]) -> dict[int, Reserve]:
    """Return the reserves of the waiting jobs, by their index in the remainder.

    A duration that was allowed in the old campaign still is, so that no job moves only for its reserve.
    """
    allowed_s = {job: reserve.baseline_s for job, reserve in find_reserves(old).reserves.items()}
    allowed_s |= {job: courses[job].finish_s - courses[job].start_s for job in segments_among(old.jobs)}
    return {
        number: reserve._replace(baseline_s=max(reserve.baseline_s, allowed_s.get(rest.kept[number], 0.0)))
        for number, reserve in find_reserves(rest.campaign).reserves.items()
        if rest.kept[number] not in rest.running
    }


def keeping_reserves(
    solve: Solver,
    reserves: dict[int, Reserve],
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    """Solve with the reserves. If that gives no valid plan, solve without them, and warn of jobs that lose theirs."""
    if not reserves:
        return solve(campaign, rng, stop, progress)
    reserved = with_reserves(campaign, reserves)
    schedule = solve(reserved, rng, stop.stage(_SHARE_WITH_RESERVES), progress)
    if Evaluated.of(reserved, schedule).replay.valid:
        return schedule
    other = Evaluated.of(reserved, solve(campaign, rng, stop, progress))
    if other.slowed:
        warn_of_slowed(campaign, other.slowed, "since no other valid plan was found")
    return other.schedule

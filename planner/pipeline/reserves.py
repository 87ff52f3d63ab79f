"""The step of the planning pipeline for sites with a limit on wall time.

Each job must leave part of the limit free in case it overruns, which is its *reserve*. A plan's `slowed_jobs` are those
that it runs so slowly that they use up their reserves. Replay does not count that as a broken rule.

A solver `improves` if it searches, and so returns nothing worse than the valid plans that it is given.
`stop.stage(share)` makes a stopping rule for that share of the time left.
"""

from dataclasses import replace

from pulseplan.models.levers.usage import Lever
from pulseplan.pipeline.solving import solve
from pulseplan.pipeline.task import Outcome, Task
from pulseplan.solvers.levers.reserving import find_reserves, with_reserves
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.slowdown import warn_of_slowed

_SHARE_WITH_RESERVES = 0.7  # of the time, if a second solve without the reserves may have to follow


def solve_keeping_reserves(task: Task, stop: Stop) -> Outcome:
    """Solve with a reserve for each job that needs one.

    The reserves are given up, with a warning, only if no valid plan is found that keeps them.
    """
    campaign = task.campaign
    if Lever.WALL_TIME not in campaign.levers:
        return solve(task, stop)
    # `task.allowed_s` has, by job, a run time that its reserve must not forbid; replanning sets it from the earlier
    # plan. Finding the reserves takes a backfilling at the top clock. `compile_kernels` gives False only if Ctrl-C came
    # first, and the backfilling then runs as plain Python instead of waiting to be compiled.
    reserves, schedules = find_reserves(campaign, task.allowed_s, compile_here=task.compile_kernels())
    if not reserves:
        return solve(task, stop)
    campaign_with_reserves = with_reserves(campaign, reserves)
    if task.solver.is_users_function:  # it gets the user's own campaign, so only the baselines keep the reserves
        return solve(replace(task, campaign=campaign_with_reserves), stop)
    if (
        task.solver.improves
        and task.start_from
        and (slowed := Evaluated.of(campaign_with_reserves, task.start_from).slowed_jobs)
    ):
        warn_of_slowed(campaign, slowed, "in the schedule to start from, so they are planned again")

    # The schedules from which the reserves were found run at the top clock, and serve as a fallback.
    top_clock_plans = [Evaluated.of(campaign_with_reserves, schedule) for schedule in schedules]
    top_clock_plans = [plan for plan in top_clock_plans if plan.replay.valid]
    # A search that starts from a valid plan returns a valid one, so it needs no time kept for a second solve.
    stage = stop if top_clock_plans and task.solver.improves else stop.stage(_SHARE_WITH_RESERVES)
    outcome = solve(replace(task, campaign=campaign_with_reserves), stage, top_clock_plans)
    if not outcome.best.replay.valid:
        outcome = solve(task, stop)
        # The plan made without reserves is replayed with them, to find the jobs that it slows.
        outcome = replace(outcome, best=Evaluated.of(campaign_with_reserves, outcome.best.schedule))
    if outcome.best.slowed_jobs and top_clock_plans:
        return replace(outcome, best=min(top_clock_plans, key=Evaluated.rank))
    if slowed := outcome.best.slowed_jobs:
        warn_of_slowed(campaign, slowed, "since no other valid plan was found; lengthen the horizon or the deadlines")
    return outcome

"""The step of the planning pipeline for sites with a limit on wall time.

Each job must leave part of the limit free in case it overruns, which is its *reserve*. A plan's `slowed` jobs are those
that it runs so slowly that they lose theirs.
"""

from dataclasses import replace

from pulseplan.models.levers.usage import Lever
from pulseplan.pipeline.solving import solve
from pulseplan.pipeline.task import Outcome, Task
from pulseplan.solvers.levers.reserving import find_reserves, with_reserves
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.slowdown import warn_of_slowed

_SHARE_WITH_RESERVES = 0.7  # of the time, while no valid plan is known that keeps them


def solve_keeping_reserves(task: Task, stop: Stop) -> Outcome:
    """Solve with a reserve for each job that needs one.

    The reserves are given up, with a warning, only if no valid plan is found that keeps them.
    """
    campaign = task.campaign
    if Lever.WALL_TIME not in campaign.levers:
        return solve(task, stop)
    reserves, schedules = find_reserves(campaign, task.allowed_s, compile_here=task.compile_kernels())
    if not reserves:
        return solve(task, stop)
    reserved = with_reserves(campaign, reserves)
    if task.solver.is_users:  # only its baselines keep the reserves
        return solve(replace(task, campaign=reserved), stop)
    if task.solver.improves and task.start_from and (slowed := Evaluated.of(reserved, task.start_from).slowed):
        warn_of_slowed(campaign, slowed, "in the schedule to start from, so they are planned again")

    # The schedules from which the reserves were found run at the top clock, and serve as a fallback.
    top_clocks = [Evaluated.of(reserved, schedule) for schedule in schedules]
    top_clocks = [plan for plan in top_clocks if plan.replay.valid]
    stage = stop if top_clocks and task.solver.improves else stop.stage(_SHARE_WITH_RESERVES)
    outcome = solve(replace(task, campaign=reserved), stage, top_clocks)
    if not outcome.best.replay.valid:
        outcome = solve(task, stop)
        outcome = replace(outcome, best=Evaluated.of(reserved, outcome.best.schedule))
    if outcome.best.slowed and top_clocks:
        return replace(outcome, best=min(top_clocks, key=Evaluated.rank))
    if slowed := outcome.best.slowed:
        warn_of_slowed(campaign, slowed, "since no other valid plan was found; lengthen the horizon or the deadlines")
    return outcome

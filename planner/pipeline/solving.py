"""The innermost step of the planning pipeline: the baselines, the lower bound and the solver, run once.

The solver reports its schedules to the *incumbent*, which keeps the best so far. It works on a *lowered* campaign, in
which every lever has been fixed at one setting. A *plan* here is an `Evaluated`: a schedule with its replay.

`task.certificate` holds the lower bound. `stop.stage(...)` makes a stopping rule that starts now and has the time that
`stop` has left, less any `reserve_s`.
"""

import warnings
from collections.abc import Sequence

from pulseplan.models.errors import PulseplanWarning
from pulseplan.pipeline.baselines import run_baselines
from pulseplan.pipeline.task import Outcome, Task
from pulseplan.solvers.levers.context import PlanContext
from pulseplan.solvers.levers.inference import lower_plan
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.incumbent import Incumbent

_FINISHING_REPLAYS = 3  # the time kept for lifting and replaying the solver's schedule, in replays


def solve(task: Task, stop: Stop, earlier_plans: Sequence[Evaluated] = ()) -> Outcome:
    """Plan the task's campaign as it stands, until `stop`. A later step says why jobs are late or rules are broken.

    A solver that improves schedules returns nothing worse than a valid start. Unless the option `seeding` is off, it
    also returns nothing worse than the valid ones among the baselines and `earlier_plans`.
    """
    incumbent = Incumbent(task.campaign, task.certificate, task.progress, task.checkpointer)
    start = _starting_plan(task)
    baselines = run_baselines(task, stop)
    lowering = baselines.lowering
    stop = stop.stage(reserve_s=_FINISHING_REPLAYS * baselines.replay_s)
    # This stores the lower bound in the certificate. Only a plain campaign gets dual prices, which guide its search.
    dual_prices = task.relaxation.raise_bound(task.certificate, task.threads, stop, task.progress)

    is_seeded = task.solver.improves and task.options.seeding
    seed_plans = [*baselines.plans_within_horizon, *earlier_plans] if is_seeded else []
    for plan in [*seed_plans, start]:
        if plan and plan.replay.valid:
            incumbent.update(plan)
    # The start may use other settings of the levers than the defaults, so it goes to the solver with its own.
    start_with_settings = None
    if start:
        _, start_with_settings = lower_plan(lowering, start)
    # A `SolveContext` serves a search of one lowered campaign. The `PlanContext` around it has the original campaign
    # too, so that the solver can lower that at other settings.
    default_context = SolveContext(
        backfiller=baselines.backfiller,
        certificate=task.certificate,
        dual_prices=dual_prices,
        threads=task.threads,
        options=task.options,
        rng=task.rng,
        progress=incumbent.report,
        start_from=start_with_settings.lowered_schedule if start_with_settings else None,
        resumed=task.checkpointer.state_for(lowering.instance) if task.checkpointer else None,
        statistics=task.statistics,
    )
    task.solver.solve(PlanContext(incumbent, lowering, default_context, start_with_settings), stop.stage())
    if task.checkpointer:
        task.checkpointer.save(incumbent.best)
    # `incumbent.plan` is `incumbent.best` with a check that there is one, which every solver must ensure.
    return Outcome(incumbent.plan, baselines.plans, baselines.replay_s)


def _starting_plan(task: Task) -> Evaluated | None:
    """Return the better of the checkpoint's schedule and the given one, and warn if that is not valid."""
    if not task.solver.improves:
        return None
    starts = []
    if task.checkpointer and (saved := task.checkpointer.resume_on(task.campaign)):
        starts.append(saved)
    if task.start_from:
        starts.append(Evaluated.of(task.campaign, task.start_from))
    start = min(starts, key=Evaluated.rank, default=None)
    if start and (violations := start.replay.violations):
        message = f"the schedule to start from is not valid, so only part of it is used: {violations[0].message}"
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return start

"""The innermost step of the planning pipeline: the baselines, the lower bound and the solver, run once.

The solver reports its schedules to the *incumbent*, which keeps the best so far. It works on a *lowered* campaign, in
which every lever has been fixed at one setting.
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


def solve(task: Task, stop: Stop, known: Sequence[Evaluated] = ()) -> Outcome:
    """Plan the task's campaign as it stands, until `stop`. The outcome has no explanation yet.

    A solver that improves schedules returns nothing worse than a valid start. With seeding, that also goes for the
    baselines and for the `known` plans.
    """
    incumbent = Incumbent(task.campaign, task.certificate, task.progress, task.checkpointer)
    start = _starting_plan(task)
    baselines = run_baselines(task, stop)
    default = baselines.default
    stop = stop.stage(reserve_s=_FINISHING_REPLAYS * baselines.replay_s)
    dual_prices = task.relaxed.prove(task.certificate, task.threads, stop, task.progress)

    seed_plans = [*baselines.fitting, *known] if task.solver.improves and task.options.seeding else []
    for plan in [*seed_plans, start]:
        if plan and plan.replay.valid:
            incumbent.update(plan)
    # The solver gets the campaign at the default setting of its levers, and the start at the setting that it uses.
    at_start = lower_plan(default, start)[1] if start else None
    at_default = SolveContext(
        backfiller=baselines.backfiller,
        certificate=task.certificate,
        dual_prices=dual_prices,
        threads=task.threads,
        options=task.options,
        rng=task.rng,
        progress=incumbent.report,
        start_from=at_start.lowered_schedule if at_start else None,
        resumed=task.checkpointer.state_for(default.instance) if task.checkpointer else None,
        statistics=task.statistics,
    )
    task.solver.solve(PlanContext(incumbent, default, at_default, at_start), stop.stage())
    if task.checkpointer:
        task.checkpointer.save(incumbent.best)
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

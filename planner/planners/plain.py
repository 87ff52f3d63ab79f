"""Planning a campaign without levers: baselines, bound, solver, replay and review."""

from functools import partial

from pulseplan import arguments
from pulseplan.checkpointer import Checkpointer
from pulseplan.planners.task import Outcome, Task, impossible, run_baselines, usable_part
from pulseplan.solvers.bounds.proving import lagrangian_bound, quick_bound
from pulseplan.solvers.explain.failures import explain_failure
from pulseplan.solvers.explain.proofs import prove_impossible
from pulseplan.solvers.explain.review import review, review_time_s
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.registry import BuiltIn
from pulseplan.solvers.runtime.interface import Progress
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated


def plan_plain(task: Task) -> Outcome:
    """Plan a campaign without levers.

    A solver that improves schedules returns nothing worse than a valid start, or, with seeding, than a valid baseline.
    """
    campaign, stop, threads, certificate = task.campaign, task.stop, task.threads, task.certificate
    review_s, instance = review_time_s(stop), Instance(campaign)
    arguments.check_clock(task.options.clock_mhz, instance.clocks_mhz)
    progress = checkpointer = Checkpointer(instance, task.name, task.checkpoint, task.progress)
    starts = filter(None, [checkpointer.best, Evaluated.of(campaign, task.start_from) if task.start_from else None])
    start = min(starts, key=Evaluated.rank, default=None)
    if (explanation := prove_impossible(instance)) is not None:
        return impossible(campaign, explanation)
    backfiller = Backfiller(instance, compile_here=task.compile(progress))
    progress(Progress("baselines"))
    baselines, fallbacks, replay_s, top_clock = run_baselines(
        task, backfiller, stop, lambda run: Evaluated.of(run.instance.campaign, run.schedule)
    )
    quick_bound(instance, certificate)
    solver_stop = stop.stage(reserve_s=2 * replay_s + review_s)
    dual_prices = lagrangian_bound(instance, certificate, threads, solver_stop, progress)
    warm_start = usable_part(start) if start else None
    context = SolveContext(
        backfiller, certificate, dual_prices, threads, task.options, warm_start, checkpointer.state, task.statistics
    )
    solve = partial(task.solver.solve, context) if isinstance(task.solver, BuiltIn) else task.solver
    schedule = solve(campaign, task.rng, solver_stop.stage(), progress)
    progress(Progress("replay"))
    best = task.checked(schedule)
    if task.improves:
        candidates = [*fallbacks, start] if task.options.seeding else [start]
        rivals = [rival for rival in candidates if rival and rival.replay.valid]
        best = min([best, *rivals], key=Evaluated.rank)
    checkpointer.finish(best)
    findings = review(instance, best, certificate, stop, review_s, replay_s, threads, searched=task.improves)
    if not best.replay.valid:
        explanation = explain_failure(instance, best.replay, findings, stop, searched=task.improves)
    return Outcome(best, baselines, top_clock, explanation, findings)

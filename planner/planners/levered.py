"""Planning a campaign with levers. The baselines leave every lever at its default setting where they can."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pulseplan import arguments
from pulseplan.checkpointer import Checkpointer
from pulseplan.models.campaign import Campaign
from pulseplan.models.findings import Findings
from pulseplan.models.levers.usage import Lever, refuse_levers
from pulseplan.models.schedule import Schedule
from pulseplan.planners.task import BASELINES, Baselines, Outcome, Task, impossible, run_baselines, usable_part
from pulseplan.solvers.explain.failures import explain_failure
from pulseplan.solvers.explain.proofs import prove_impossible
from pulseplan.solvers.levers.dividing.splits import balanced_splits
from pulseplan.solvers.levers.finishing import rank_key
from pulseplan.solvers.levers.lowering import Lowered, lower, lowered_defaults
from pulseplan.solvers.levers.plant.fans import highest_level, least_fans
from pulseplan.solvers.levers.relaxation import Relaxed
from pulseplan.solvers.levers.reserving import find_reserves, with_reserves
from pulseplan.solvers.levers.search import SettingsSearch
from pulseplan.solvers.milp.levers.driver import improve_exactly, is_worth_proving
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.registry import BuiltIn
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop
from pulseplan.solvers.search.baselines import Backfilled, Backfiller
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.slowdown import warn_of_slowed

_FAN_THRESHOLD_K = 10.0  # the solver `index` raises a fan once a die is this close to its limit
_SHARE_BEFORE_EXACT = 0.6  # of the time, for the heuristic search when the MILP is to follow
_SHARE_WITH_RESERVES = 0.7  # of the time, while no valid plan is known that keeps them


class _DefaultRun(NamedTuple):
    """One default setting of the levers: the campaign lowered to it, and its baselines."""

    lowered: Lowered
    backfiller: Backfiller
    baselines: Baselines


def plan_levered(task: Task) -> Outcome:
    """Plan a campaign with levers: run the baselines, prove a bound, and search the levers' settings.

    Under a wall time limit, jobs keep a reserve for overruns. The reserves are given up, with a warning, only if no
    valid plan is found that keeps them.
    """
    campaign = task.campaign
    if isinstance(task.solver, BuiltIn):
        refuse_levers(campaign.levers, f"solver {task.name}", "use solver auto", task.solver.levers)
    if task.checkpoint is not None:
        refuse_levers(campaign.levers, "a checkpoint of the search", "go on from a plan with --start-from instead")
    settings = _settings(campaign)
    arguments.check_clock(task.options.clock_mhz, settings[0][1].clocks_mhz)
    progress = Checkpointer(settings[0][1], task.name, None, task.progress)
    relaxed = Relaxed(campaign)  # without reserves, since the bound is for all valid schedules
    if relaxed.instance and (explanation := prove_impossible(relaxed.instance)) is not None:
        return impossible(campaign, explanation)

    is_compiled = task.compile(progress)
    progress(Progress("baselines"))
    search = partial(_search, relaxed=relaxed, is_compiled=is_compiled, progress=progress)
    reserves, schedules = find_reserves(campaign, compile_here=is_compiled)
    if not reserves:
        return search(task, settings, [])
    reserved = with_reserves(campaign, reserves)
    if not isinstance(task.solver, BuiltIn):  # only its baselines keep the reserves
        return search(task, _settings(reserved), [])
    if task.start_from and (slowed := Evaluated.of(reserved, task.start_from).slowed):
        warn_of_slowed(campaign, slowed, "in the schedule to start from, so they are planned again")
    top_clocks = [each for each in (Evaluated.of(reserved, own) for own in schedules) if each.replay.valid]
    stop = task.stop if top_clocks else task.stop.stage(_SHARE_WITH_RESERVES)
    outcome = search(replace(task, campaign=reserved, stop=stop), _settings(reserved), top_clocks)
    if not outcome.best.replay.valid:
        outcome = search(task, settings, [])
        outcome = replace(outcome, best=Evaluated.of(reserved, outcome.best.schedule))
    if outcome.best.slowed and top_clocks:
        return replace(outcome, best=min(top_clocks, key=rank_key))
    if slowed := outcome.best.slowed:
        warn_of_slowed(campaign, slowed, "since no other valid plan was found; lengthen the horizon or the deadlines")
    return outcome


def _settings(campaign: Campaign) -> list[tuple[Lowered, Instance]]:
    """Lower the campaign to each default setting of its levers, and compile each."""
    return [(each, Instance(each.campaign)) for each in lowered_defaults(campaign)]


def _search(
    task: Task,
    settings: list[tuple[Lowered, Instance]],
    known: list[Evaluated],
    relaxed: Relaxed,
    is_compiled: bool,
    progress: ProgressCallback,
) -> Outcome:
    """Run the baselines, the bound and the solver once. `known` are plans to beat, besides the baselines."""
    campaign, stop, certificate = task.campaign, task.stop, task.certificate
    start = Evaluated.of(campaign, task.start_from) if task.start_from else None
    defaults = [_run_default(task, *pair, is_compiled) for pair in settings]
    figures = {
        name: min(
            (default.baselines.figures[name] for default in defaults),
            key=lambda each: math.inf if each.value is None else each.value,
        )
        for name in BASELINES
    }
    default = min(defaults, key=lambda each: min(map(rank_key, each.baselines.fitting), default=(math.inf,)))
    solver_stop = stop.stage(reserve_s=3 * default.baselines.replay_s)
    relaxed.prove(certificate, task.threads, solver_stop, progress)
    warm_start = _warm_start(campaign, start) if start else None
    context = SolveContext(
        default.backfiller, certificate, None, task.threads, task.options, warm_start, statistics=task.statistics
    )
    baselines = [each for own in defaults for each in own.baselines.fitting] + known
    rivals = baselines if task.options.seeding else []
    if start:
        rivals.append(start)
    best = _solve(task, default.lowered, context, rivals, solver_stop.stage(), progress)
    findings = Findings(least_late_jobs=int(certificate.rules_out_on_time and best.replay.late_jobs > 0))
    if best.replay.valid:
        return Outcome(best, figures, default.baselines.top_clock, None, findings)
    explanation = explain_failure(settings[0][1], best.replay, findings, stop, searched=False)
    if task.improves:
        explanation += "\nThis is no proof that there is none."
    return Outcome(best, figures, default.baselines.top_clock, explanation, findings)


def _run_default(task: Task, lowered: Lowered, instance: Instance, is_compiled: bool) -> _DefaultRun:
    def check(run: Backfilled) -> Evaluated:
        whole = replace(lowered.whole, horizon_s=run.instance.campaign.horizon_s)
        return Evaluated.of(whole, lowered.lift(run.schedule))

    backfiller = Backfiller(instance, compile_here=is_compiled)
    stop, is_weighted = task.stop.stage(0.5), task.campaign.objective == "weighted"
    return _DefaultRun(lowered, backfiller, run_baselines(task, backfiller, stop, check, by_replay=is_weighted))


def _warm_start(campaign: Campaign, start: Evaluated) -> Schedule:
    """Return the part of a schedule to start from. Jobs that may run in several segments or parts are left out."""
    pulses, jobs = usable_part(start).pulses, campaign.jobs
    in_pieces = {jobs.ids[job] for job, own in jobs.extras.items() if own.checkpoints or own.is_divisible}
    return Schedule.from_frame(pulses[~pulses["job"].isin(in_pieces)], transfers=start.schedule.tables.get("transfers"))


def _solve(
    task: Task,
    lowered_default: Lowered,
    context: SolveContext,
    rivals: list[Evaluated],
    stop: Stop,
    progress: ProgressCallback,
) -> Evaluated:
    """Run the task's solver. One that improves schedules returns the best of its own and of the valid `rivals`."""
    campaign, solver = task.campaign, task.solver
    if not isinstance(solver, BuiltIn):
        return task.checked(solver(campaign, task.rng, stop, progress))
    if not solver.improves:
        return _by_rule(task, solver, lowered_default, context, progress)
    rivals = [each for each in rivals if each.replay.valid]
    is_exact = solver.exact_levers == "always" or (
        solver.exact_levers == "if small" and is_worth_proving(campaign, stop)
    )
    if solver.exact_levers == "always":
        rivals.append(Evaluated.of(campaign, lowered_default.lift(_best_backfilled(context))))
    else:
        search = SettingsSearch(solver.solve, lowered_default, context, task.rng, progress)
        rivals.insert(0, search.run(stop.stage(_SHARE_BEFORE_EXACT) if is_exact else stop).plan)
    best = min(rivals, key=rank_key)
    return improve_exactly(campaign, best, context, task.rng, stop, progress) if is_exact else best


def _best_backfilled(context: SolveContext) -> Schedule:
    backfiller = context.backfiller
    return to_schedule(
        backfiller.instance, min(backfiller.solutions.values(), key=lambda solution: solution.score).placed
    )


def _by_rule(
    task: Task, solver: BuiltIn, lowered: Lowered, context: SolveContext, progress: ProgressCallback
) -> Evaluated:
    """Plan with a dispatching rule, which may also split divisible jobs or raise fans."""
    campaign = task.campaign
    if solver.splits_jobs:
        lowered = lower(campaign, replace(lowered.settings, splits=balanced_splits(campaign), shortest_first=True))
        backfiller = Backfiller(Instance(lowered.campaign), compile_here=context.backfiller.compile_here)
        context = replace(context, backfiller=backfiller)
    plan = Evaluated.of(campaign, lowered.lift(solver.solve(context, lowered.campaign, task.rng, task.stop, progress)))
    if solver.raises_fans and Lever.FANS in campaign.levers and plan.replay.valid:
        threshold_c = campaign.cluster.nodes.limit_c - _FAN_THRESHOLD_K
        with_fans = Evaluated.of(
            campaign, least_fans(campaign, plan.replay, highest_level(campaign), threshold_c, looks_ahead=False)
        )
        return with_fans if with_fans.replay.valid else plan  # their watts may break the cap
    return plan

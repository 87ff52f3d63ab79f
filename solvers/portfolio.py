"""The solvers `auto`, `ga` and `aco`: which methods each one runs, and how it divides its time among them."""

import math
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.evolution.background import with_background_ga
from pulseplan.solvers.evolution.driver import Variant, run_population_search
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.heuristics.local_search import anneal, mostly_shares
from pulseplan.solvers.heuristics.starts import packed, repaired
from pulseplan.solvers.interface import ProgressCallback, Stop
from pulseplan.solvers.milp.size import is_full_model_small
from pulseplan.solvers.milp.solver import SEARCH
from pulseplan.solvers.pooled.driver import solve_pooled
from pulseplan.solvers.pooled.scope import suits

SHARE_BEFORE_LOCAL = 0.4  # the most of their time that `ga` and `aco` spend before local search
_PATIENCE = 50  # generations without a gain, after which local search takes over
_PURE_SHARE = 0.97  # of the time, without local search; the rest is for decoding the best genome
_SHARE_BEFORE_EXACT = 0.5  # at most; local search on a small campaign usually ends much sooner
_LEAST_EXACT_S = 2.0  # the MILP's process needs about a second to start


def auto(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Solve with the methods that suit the campaign, while a GPU, if one is used, runs a genetic algorithm."""
    with with_background_ga(context, rng, stop) as with_background:
        on_cpu = replace(with_background, options=replace(with_background.options, device="cpu"))
        return _by_kind_of_campaign(on_cpu, campaign, rng, stop, progress)


def _by_kind_of_campaign(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Choose the pooled model or the full MILP where one applies, and otherwise packing followed by annealing."""
    if campaign.is_plain and suits(campaign):
        return solve_pooled(_evolve_briefly_then_anneal, context, campaign, rng, stop, progress)
    if campaign.is_plain and is_full_model_small(campaign, _on_time_value(context), stop.iterations):
        return _anneal_then_prove(context, campaign, rng, stop, progress)
    start = packed(context, rng, stop, progress)
    if start is not None and start.score[:2] == (0, 0) and not mostly_shares(context.backfiller.instance.problem):
        return _annealed(context, start, rng, stop, progress)
    return _evolve_briefly_then_anneal(context, campaign, rng, stop, progress, start)


def evolutionary(
    variant: Variant,
    context: SolveContext,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    """Solve with a genetic algorithm or an ant colony, then repair and anneal unless local search is off."""
    if not context.options.local_search:
        best = run_population_search(variant, context, rng, stop, progress, _PURE_SHARE, patience=math.inf)
        return context.backfiller.instance.to_schedule(best.placed)
    start = run_population_search(variant, context, rng, stop, progress, SHARE_BEFORE_LOCAL, _PATIENCE)
    return _annealed(context, repaired(context, start, rng, stop, progress), rng, stop, progress)


def _evolve_briefly_then_anneal(
    context: SolveContext,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    rival: Solution | None = None,
) -> Schedule:
    # Local search gains more in a second than the genetic algorithm does, so it only takes its start from that.
    start = run_population_search("ga", context, rng, stop, progress, share=0.05, patience=3)
    return _annealed(context, _better(start, rival), rng, stop, progress)


def _annealed(
    context: SolveContext, start: Solution, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Improve a solution by simulated annealing. The warm start and the background GA's best compete with it."""
    instance = context.backfiller.instance
    start = _better(start, context.background_best())
    starts = [start.placed]
    if not stop():
        if context.start_from is not None:
            starts.append(instance.from_schedule(context.start_from))
        start = anneal(instance, starts, context.threads, rng, stop, progress, context.certificate)
    return instance.to_schedule(_better(start, context.background_best()).placed)


def _better(solution: Solution, rival: Solution | None) -> Solution:
    return rival if rival and rival.score < solution.score else solution


def _anneal_then_prove(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Run local search, then solve the full MILP with that plan as its incumbent."""
    certificate = context.certificate
    has_time = (1 - _SHARE_BEFORE_EXACT) * stop.remaining_s >= _LEAST_EXACT_S
    stage = stop.stage(_SHARE_BEFORE_EXACT) if has_time else stop
    best = Evaluated.of(campaign, _evolve_briefly_then_anneal(context, campaign, rng, stage, progress))
    if stop() or stop.remaining_s < _LEAST_EXACT_S or (best.is_on_time and certificate.is_met_by(best.replay.value)):
        return best.schedule
    with Session(SEARCH, campaign, best, certificate, context.threads, rng, stop) as session:
        return (session.finish("exact search", progress) or best).schedule


def _on_time_value(context: SolveContext) -> float:
    """Return the makespan in seconds of the best baseline without late jobs, or inf if there is none.

    The result has a meaning only when the objective is the makespan.
    """
    backfiller = context.backfiller
    slots = [solution.score.value for solution in backfiller.solutions.values() if solution.score[:2] == (0, 0)]
    return min(slots, default=np.inf) * backfiller.instance.campaign.slot_s

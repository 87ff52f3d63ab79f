"""How `auto`, `ga` and `aco` spend their time."""

import math
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.evolution.background import with_background_ga
from pulseplan.solvers.evolution.driver import Variant, evolved
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.heuristics.local_search import anneal, mostly_shares
from pulseplan.solvers.heuristics.starts import packed, repaired
from pulseplan.solvers.interface import ProgressCallback, Stop
from pulseplan.solvers.milp.size import fits_whole
from pulseplan.solvers.milp.solver import SEARCH
from pulseplan.solvers.pooled.driver import solve_pooled
from pulseplan.solvers.pooled.scope import suits

SHARE_BEFORE_LOCAL, _PATIENCE = 0.4, 50  # of the time, and generations without a gain, for `ga` and `aco`
_PURE_SHARE = 0.97  # the rest is for building the best genome's schedule
_SHARE_BEFORE_EXACT = 0.5  # at most; local search on a small campaign usually ends much sooner
_LEAST_EXACT_S = 2.0  # its process needs about one to start


def auto(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    with with_background_ga(context, rng, stop) as background_best:
        on_cpu = replace(background_best, options=replace(background_best.options, device="cpu"))
        return _by_kind_of_campaign(on_cpu, campaign, rng, stop, progress)


def _by_kind_of_campaign(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    if campaign.is_plain and suits(campaign):
        return solve_pooled(_evolve_briefly_then_anneal, context, campaign, rng, stop, progress)
    if campaign.is_plain and fits_whole(campaign, _on_time_value(context), stop.iterations):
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
    if not context.options.local_search:
        best = evolved(variant, context, rng, stop, progress, _PURE_SHARE, patience=math.inf)
        return context.backfiller.instance.to_schedule(best.placed)
    start = evolved(variant, context, rng, stop, progress, SHARE_BEFORE_LOCAL, _PATIENCE)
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
    start = evolved("ga", context, rng, stop, progress, share=0.05, patience=3)
    return _annealed(context, _better(start, rival), rng, stop, progress)


def _annealed(
    context: SolveContext, start: Solution, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    instance, start = context.backfiller.instance, _better(start, context.background_best())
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
    """Local search, then the whole MILP from its plan."""
    certificate = context.certificate
    has_time = (1 - _SHARE_BEFORE_EXACT) * stop.remaining_s >= _LEAST_EXACT_S
    stage = stop.stage(_SHARE_BEFORE_EXACT) if has_time else stop
    best = Evaluated.of(campaign, _evolve_briefly_then_anneal(context, campaign, rng, stage, progress))
    if stop() or stop.remaining_s < _LEAST_EXACT_S or (best.is_on_time and certificate.is_met_by(best.replay.value)):
        return best.schedule
    with Session(SEARCH, campaign, best, certificate, context.threads, rng, stop) as session:
        return (session.finish("exact search", progress) or best).schedule


def _on_time_value(context: SolveContext) -> float:
    """The makespan of the best baseline without late jobs. It only matters for that objective."""
    backfiller = context.backfiller
    slots = [solution.score.value for solution in backfiller.solutions.values() if solution.score[:2] == (0, 0)]
    return min(slots, default=np.inf) * backfiller.instance.campaign.slot_s

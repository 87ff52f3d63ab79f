"""How `auto`, `ga` and `aco` spend their time."""

import math
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.checked import Checked
from pulseplan.solvers.compiled.instance import Draft
from pulseplan.solvers.evolution.driver import Variant, evolved
from pulseplan.solvers.evolution.scout import scouting
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.groundwork import Groundwork
from pulseplan.solvers.heuristics.local_search import anneal, mostly_shares
from pulseplan.solvers.heuristics.starts import mended, packed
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
    groundwork: Groundwork, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    with scouting(groundwork, rng, stop) as scouted:
        on_cpu = replace(scouted, options=replace(scouted.options, device="cpu"))
        return _by_kind_of_campaign(on_cpu, campaign, rng, stop, progress)


def _by_kind_of_campaign(
    groundwork: Groundwork, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    if campaign.is_plain and suits(campaign):
        return solve_pooled(_evolve_briefly_then_anneal, groundwork, campaign, rng, stop, progress)
    if campaign.is_plain and fits_whole(campaign, _punctual_value(groundwork), stop.iterations):
        return _anneal_then_prove(groundwork, campaign, rng, stop, progress)
    start = packed(groundwork, rng, stop, progress)
    if start is not None and start.score[:2] == (0, 0) and not mostly_shares(groundwork.backfiller.instance.problem):
        return _annealed(groundwork, start, rng, stop, progress)
    return _evolve_briefly_then_anneal(groundwork, campaign, rng, stop, progress, start)


def evolutionary(
    variant: Variant,
    groundwork: Groundwork,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    if not groundwork.options.local_search:
        best = evolved(variant, groundwork, rng, stop, progress, _PURE_SHARE, patience=math.inf)
        return groundwork.backfiller.instance.to_schedule(best.placed)
    start = evolved(variant, groundwork, rng, stop, progress, SHARE_BEFORE_LOCAL, _PATIENCE)
    return _annealed(groundwork, mended(groundwork, start, rng, stop, progress), rng, stop, progress)


def _evolve_briefly_then_anneal(
    groundwork: Groundwork,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    rival: Draft | None = None,
) -> Schedule:
    # Local search gains more in a second than the genetic algorithm does, so it only takes its start from that.
    start = evolved("ga", groundwork, rng, stop, progress, share=0.05, patience=3)
    return _annealed(groundwork, _better(start, rival), rng, stop, progress)


def _annealed(
    groundwork: Groundwork, start: Draft, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    instance, start = groundwork.backfiller.instance, _better(start, groundwork.scouted())
    starts = [start.placed]
    if not stop():
        if groundwork.start_from is not None:
            starts.append(instance.from_schedule(groundwork.start_from))
        start = anneal(instance, starts, groundwork.threads, rng, stop, progress, groundwork.certificate)
    return instance.to_schedule(_better(start, groundwork.scouted()).placed)


def _better(draft: Draft, rival: Draft | None) -> Draft:
    return rival if rival and rival.score < draft.score else draft


def _anneal_then_prove(
    groundwork: Groundwork, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Local search, then the whole MILP from its plan."""
    certificate = groundwork.certificate
    has_time = (1 - _SHARE_BEFORE_EXACT) * stop.remaining_s >= _LEAST_EXACT_S
    stage = stop.stage(_SHARE_BEFORE_EXACT) if has_time else stop
    best = Checked.of(campaign, _evolve_briefly_then_anneal(groundwork, campaign, rng, stage, progress))
    if stop() or stop.remaining_s < _LEAST_EXACT_S or (best.is_punctual and certificate.is_met_by(best.replay.value)):
        return best.schedule
    with Session(SEARCH, campaign, best, certificate, groundwork.threads, rng, stop) as session:
        return (session.finish("exact search", progress) or best).schedule


def _punctual_value(groundwork: Groundwork) -> float:
    """The makespan of the best baseline without late jobs. It only matters for that objective."""
    backfiller = groundwork.backfiller
    slots = [draft.score.value for draft in backfiller.drafts.values() if draft.score[:2] == (0, 0)]
    return min(slots, default=np.inf) * backfiller.instance.campaign.slot_s

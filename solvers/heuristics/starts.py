"""Starts for local search: by packing, or by mending another."""

import math

import numpy as np

from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.heuristics.local_search import is_enough, mostly_shares, repair, repair_with_penalties
from pulseplan.solvers.heuristics.packer import Packer, tally
from pulseplan.solvers.heuristics.reporting import report_solution
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop

_PASSES = (0.04, 0.12, 0.28, 0.52, 0.76, 1.0)  # a packing is laid on nodes after these shares of its budget
_TRIAL_SHARE = 0.5
_MOVES_PER_SEGMENT = 10_000
_PACKING_SHARE, _RETRYING_SHARE, _REPAIR_SHARE = 0.6, 0.04, 0.05  # of the time left
_LEAST_REPAIR_S = 2.0
_ATTEMPTS, _ATTEMPTS_SHARE = 20, 0.5  # at most, to mend one start; of the time left


def packed(context: SolveContext, rng: np.random.Generator, stop: Stop, progress: ProgressCallback) -> Solution | None:
    """The best of several packings of windows, each laid on nodes and mended. None without prices or time."""
    instance, certificate, threads = context.backfiller.instance, context.certificate, context.threads
    if context.dual_prices is None:
        return None
    packing = stop.stage(_PACKING_SHARE)
    if stop() or (packer := Packer.start(instance, context.dual_prices, threads, rng, packing)) is None:
        return None
    best: Solution | None = None
    progress(Progress("packing"))
    for share in _PASSES:
        while (
            not packing()
            and packing.share_used(packer.rounds) < share
            and packer.moves < share * _MOVES_PER_SEGMENT * len(packer.picks)
        ):
            packer.improve(packing)
        estimate = tally(packer.picks)[1]
        assigned = packer.assign_nodes(stop, retrying=stop.stage(_RETRYING_SHARE))
        repairing = stop.stage(_REPAIR_SHARE, at_least_s=min(_LEAST_REPAIR_S, stop.remaining_s / 4))
        solution = repair(instance, assigned, threads, rng, repairing)
        best = solution if best is None or solution.score < best.score else best
        report_solution(progress, "packing", packer.rounds, instance, best)
        # Where laying loses more than packing can still gain, the time is better spent on nodes. On shared hosts it
        # always does; elsewhere one unlucky layout must not decide.
        loses_much = best.score[:2] == (0, 0) and best.score.value - estimate > 2 * (estimate - certificate.lower_bound)
        is_futile = loses_much and (share > _TRIAL_SHARE or mostly_shares(instance.problem))
        if is_futile or packing(packer.rounds) or is_enough(instance, best.score, certificate):
            break
    return best


def repaired(
    context: SolveContext, start: Solution, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Solution:
    """The best of several attempts from `start`, since one can wedge a late job in for good between wide ones."""
    instance, best = context.backfiller.instance, start
    if context.certificate.rules_out_on_time:
        return start
    stage = stop.stage(_ATTEMPTS_SHARE)
    stage.iterations = stop.iterations and math.ceil(stop.iterations / _ATTEMPTS)
    for attempt in range(_ATTEMPTS):
        if best.score[:2] == (0, 0) or stage():
            break
        solution = repair_with_penalties(instance, start.placed, context.threads, rng, stage)
        best = solution if solution.score < best.score else best
        report_solution(progress, "local search", attempt, instance, best)
    return best

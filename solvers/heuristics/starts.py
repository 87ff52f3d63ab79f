"""Starting solutions for local search, made by packing windows or by repairing another solution."""

import math

import numpy as np

from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.heuristics.local_search import is_enough, mostly_shares, repair, repair_with_penalties
from pulseplan.solvers.heuristics.packer import Packer, tally
from pulseplan.solvers.heuristics.reporting import report_solution
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop

_PASSES = (0.04, 0.12, 0.28, 0.52, 0.76, 1.0)  # nodes are assigned after these shares of the packing's budget
_TRIAL_SHARE = 0.5  # on whole nodes, packing is not judged futile before this share of its budget
_MOVES_PER_SEGMENT = 10_000  # the packing's budget, if there is time
_PACKING_SHARE, _RETRYING_SHARE, _REPAIR_SHARE = 0.6, 0.04, 0.05  # of the time left
_LEAST_REPAIR_S = 2.0
_ATTEMPTS = 20  # at most, to repair one start
_ATTEMPTS_SHARE = 0.5  # of the time left, for all of them


def packed(context: SolveContext, rng: np.random.Generator, stop: Stop, progress: ProgressCallback) -> Solution | None:
    """Build a solution with the packing search, which chooses start and end times and counts only GPUs.

    From time to time it assigns real nodes to the packing and repairs the result, and the best of those is returned.
    The result is None if there are no dual prices, no time, or no segment with a window.
    """
    instance = context.backfiller.instance
    certificate = context.certificate
    threads = context.threads
    if context.dual_prices is None:
        return None
    packing = stop.stage(_PACKING_SHARE)
    if stop():
        return None
    packer = Packer.start(instance, context.dual_prices, threads, rng, packing)
    if packer is None:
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
        # Where assigning nodes loses more than packing can still gain, the time is better spent on local search. On
        # shared hosts it always does; elsewhere one unlucky assignment must not decide.
        loses_much = best.score[:2] == (0, 0) and best.score.value - estimate > 2 * (estimate - certificate.lower_bound)
        is_futile = loses_much and (share > _TRIAL_SHARE or mostly_shares(instance.problem))
        if is_futile or packing(packer.rounds) or is_enough(instance, best.score, certificate):
            break
    return best


def repaired(
    context: SolveContext, start: Solution, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Solution:
    """Try to make a solution complete and on time, and return the best result, which may be `start` itself.

    Every attempt begins from `start`, since one attempt can trap a late job for good between wide ones.
    """
    instance, best = context.backfiller.instance, start
    if context.certificate.rules_out_on_time:
        return start
    stage = stop.stage(_ATTEMPTS_SHARE)
    if stop.iterations:
        stage.iterations = math.ceil(stop.iterations / _ATTEMPTS)
    for attempt in range(_ATTEMPTS):
        if best.score[:2] == (0, 0) or stage():
            break
        solution = repair_with_penalties(instance, start.placed, context.threads, rng, stage)
        best = solution if solution.score < best.score else best
        report_solution(progress, "local search", attempt, instance, best)
    return best

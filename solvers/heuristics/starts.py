"""Starts for local search: by packing, or by mending another."""

import math

import numpy as np

from pulseplan.solvers.compiled.instance import Draft
from pulseplan.solvers.groundwork import Groundwork
from pulseplan.solvers.heuristics.local_search import insist, is_enough, mend, mostly_shares
from pulseplan.solvers.heuristics.packer import Packer, tally
from pulseplan.solvers.heuristics.reporting import report_draft
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop

_PASSES = (0.04, 0.12, 0.28, 0.52, 0.76, 1.0)  # a packing is laid on nodes after these shares of its budget
_TRIAL_SHARE = 0.5
_MOVES_PER_SEGMENT = 10_000
_PACKING_SHARE, _RETRYING_SHARE, _MENDING_SHARE = 0.6, 0.04, 0.05  # of the time left
_LEAST_MENDING_S = 2.0
_ATTEMPTS, _ATTEMPTS_SHARE = 20, 0.5  # at most, to mend one start; of the time left


def packed(groundwork: Groundwork, rng: np.random.Generator, stop: Stop, progress: ProgressCallback) -> Draft | None:
    """The best of several packings of windows, each laid on nodes and mended. None without prices or time."""
    instance, certificate, threads = groundwork.backfiller.instance, groundwork.certificate, groundwork.threads
    if groundwork.charges is None:
        return None
    packing = stop.stage(_PACKING_SHARE)
    if stop() or (packer := Packer.start(instance, groundwork.charges, threads, rng, packing)) is None:
        return None
    best: Draft | None = None
    progress(Progress("packing"))
    for share in _PASSES:
        while (
            not packing()
            and packing.share_used(packer.rounds) < share
            and packer.moves < share * _MOVES_PER_SEGMENT * len(packer.picks)
        ):
            packer.improve(packing)
        estimate = tally(packer.picks)[1]
        laid = packer.lay(stop, retrying=stop.stage(_RETRYING_SHARE))
        mending = stop.stage(_MENDING_SHARE, at_least_s=min(_LEAST_MENDING_S, stop.remaining_s / 4))
        draft = mend(instance, laid, threads, rng, mending)
        best = draft if best is None or draft.score < best.score else best
        report_draft(progress, "packing", packer.rounds, instance, best)
        # Where laying loses more than packing can still gain, the time is better spent on nodes. On shared hosts it
        # always does; elsewhere one unlucky layout must not decide.
        loses_much = best.score[:2] == (0, 0) and best.score.value - estimate > 2 * (estimate - certificate.lower_bound)
        is_futile = loses_much and (share > _TRIAL_SHARE or mostly_shares(instance.problem))
        if is_futile or packing(packer.rounds) or is_enough(instance, best.score, certificate):
            break
    return best


def mended(
    groundwork: Groundwork, start: Draft, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Draft:
    """The best of several attempts from `start`, since one can wedge a late job in for good between wide ones."""
    instance, best = groundwork.backfiller.instance, start
    if groundwork.certificate.rules_out_punctual:
        return start
    stage = stop.stage(_ATTEMPTS_SHARE)
    stage.iterations = stop.iterations and math.ceil(stop.iterations / _ATTEMPTS)
    for attempt in range(_ATTEMPTS):
        if best.score[:2] == (0, 0) or stage():
            break
        draft = insist(instance, start.placed, groundwork.threads, rng, stage)
        best = draft if draft.score < best.score else best
        report_draft(progress, "local search", attempt, instance, best)
    return best

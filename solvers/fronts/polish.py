"""Local search from each point of a front."""

from bisect import bisect
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.fronts.archive import Point
from pulseplan.solvers.fronts.balance import Balancer
from pulseplan.solvers.heuristics.island import Island
from pulseplan.solvers.heuristics.local_search import lane_count, typical_change
from pulseplan.solvers.interface import Stop
from pulseplan.solvers.runtime.threads import run_together

_HOT, _COLD = 0.03, 0.002  # temperatures, as in local search
_MOST_ROUNDS = 100
_LEAST_MOVES, _MOST_MOVES = 50, 500  # in a round


class _Aim(NamedTuple):
    start: Point
    balance: float
    end: float | None  # in slots, if one objective is the makespan


def polished(
    balancer: Balancer, points: list[Point], count: int, threads: int, rng: np.random.Generator, stop: Stop
) -> list[Point]:
    """About `count` searches, each with an equal part of the time: from the points, and into the gaps between them."""
    aims = _aims_by_end(balancer, points, count) if balancer.has_makespan else _aims_by_weight(points, count)
    lanes = min(lane_count(threads, stop), len(aims))
    cuts = [len(aims) * lane // lanes for lane in range(lanes + 1)]
    tasks = [
        partial(_sweep, balancer, aims[first:end], own_rng, stop)
        for (first, end), own_rng in zip(pairwise(cuts), rng.spawn(lanes), strict=True)
    ]
    return [point for found in run_together(tasks, threads, stop) for point in found or ()]


def _sweep(balancer: Balancer, aims: list[_Aim], rng: np.random.Generator, stop: Stop, halt: Array) -> list[Point]:
    """Each search may start where the last one ended, so that their gains add up along the front."""
    found: list[Point] = []
    for done, aim in enumerate(aims):
        if not halt[0]:
            own_stop = Stop(stop.remaining_s / (len(aims) - done), stop.iterations or _MOST_ROUNDS)
            found.append(_polish(balancer, aim, [aim.start, *found[-1:]], rng, own_stop, halt))
    return found


def _aims_by_end(balancer: Balancer, points: list[Point], count: int) -> list[_Aim]:
    at = balancer.objectives.index("makespan")
    points = sorted(points, key=lambda point: point.values[at])
    ends = [point.values[at] for point in points]
    aims = [_Aim(point, point.balance, end) for point, end in zip(points, ends, strict=True)]
    for end in np.unique(np.linspace(ends[0], ends[-1], max(count - len(aims) - 1, 0)).round()).tolist():
        if end > ends[0] and end not in ends:
            aims.append(_Aim(points[bisect(ends, end) - 1], 1.0, end))
    return [_Aim(points[0], 0.0, None), *sorted(aims, key=lambda aim: aim.end or 0)]  # first the least makespan


def _aims_by_weight(points: list[Point], count: int) -> list[_Aim]:
    """Each weight starts from the point whose own is nearest."""
    weights = np.linspace(0, 1, min(count, 2 * len(points) + 1)).tolist()
    return [_Aim(min(points, key=lambda point: abs(point.balance - weight)), weight, None) for weight in weights]


def _polish(
    balancer: Balancer, aim: _Aim, starts: list[Point], rng: np.random.Generator, stop: Stop, halt: Array
) -> Point:
    instance = balancer.instance_at(aim.balance, aim.end)
    island, point = min(((Island(instance, each.placed), each) for each in starts), key=lambda pair: pair[0].score())
    scale = typical_change(instance.problem)
    best_score, best, done = island.score(), point, 0
    moves = int(np.clip(len(instance.problem.segments) // 4, _LEAST_MOVES, _MOST_MOVES))
    while not stop(done) and not halt[0]:
        temperature = scale * _HOT * (_COLD / _HOT) ** stop.share_used(done)
        for region in island.regions(1, temperature, 0.0, rng):
            island.placed_value += island.improve(region, moves, halt)[1]
        done += 1
        if (score := island.score()) < best_score:
            placed, deadlines = memory.copy_placements(island.placed), balancer.instance.problem.segments["deadline"]
            late = (placed.assignments["finish"] > deadlines + instance.problem.epsilon).sum()
            values = balancer.values_of(island.profile, placed)
            best_score, best = score, Point((score.unplaced, int(late)), values, aim.balance, placed)
    return best

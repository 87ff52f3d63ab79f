"""Choosing the operating point for each step of one segment, by Lagrangian relaxation of its work.

The multiplier, called the pace, is the value of a unit of progress. Each step takes the operating point with the least
`tariff * watts - pace * speed` that its ceiling allows. Costs here are for one GPU, with its share of the host. The
`shape_*` functions leave their choice in `steps[i].point` and return how many steps they use, or 0 if the work does not
fit.
"""

import math
from typing import NamedTuple

from pulseplan.solvers.kernels.core.heap import drop_first, push, replace_first
from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.runtime.jit import kernel


class Workload(NamedTuple):
    """The work to spread over the steps, with the constants of its cost for one GPU."""

    work: float
    top_speed: float
    first_point: int
    gpu_idle_w: float
    host_w: float
    delay_cost: float  # of running one slot longer
    epsilon: float


@kernel
def step_cost(workload: Workload, step: Record, point: Record, length: float) -> float:
    """Return the cost of running at a point for the first `length` slots of a step."""
    host_length = max(length - step.host_on, 0.0)
    return float(
        step.tariff * ((point.gpu_w - workload.gpu_idle_w) * length + workload.host_w * host_length)
        + workload.delay_cost * length
    )


@kernel
def cheapest_finish(workload: Workload, points: Array, step: Record, work_left: float) -> tuple[float, int]:
    """Return the least cost of finishing the work within this step and the point for that, or (inf, NONE)."""
    least_cost, choice = math.inf, NONE
    if work_left > workload.top_speed * (step.span + 2 * workload.epsilon):
        return least_cost, choice
    for point in range(workload.first_point, step.end_point):
        length = work_left / points[point].speed
        if length <= step.span + workload.epsilon:
            cost = step_cost(workload, step, points[point], length)
            if cost < least_cost:
                least_cost, choice = cost, point
    return least_cost, choice


@kernel
def shape_flat_out(workload: Workload, points: Array, steps: Array, count: int, top_level: int) -> int:
    """Choose the fastest allowed point in every step, and return the number of steps used.

    Unless `top_level` is NONE, choose the highest level up to it instead, or else the nearest above it.
    """
    work_left = workload.work
    for index in range(count):
        step = steps[index]
        most_merit = -math.inf
        for point in range(workload.first_point, step.end_point):
            level = points[point].level
            merit = points[point].speed
            if top_level != NONE:
                merit = float(level if level <= top_level else -level)
            if merit > most_merit:
                most_merit, step.point = merit, point
        if work_left <= points[step.point].speed * (step.span + workload.epsilon):
            return index + 1
        work_left -= points[step.point].speed * step.span
    return 0


@kernel
def _find_upgrade(workload: Workload, points: Array, step: Record) -> float:
    """Set `step.upgrade` to the faster point that pays first, and return the pace at which it does, or inf."""
    current = points[step.trial]
    least_pace = math.inf
    for point in range(workload.first_point, step.end_point):
        if points[point].speed > current.speed:
            pace = step.tariff * (points[point].gpu_w - current.gpu_w) / (points[point].speed - current.speed)
            if pace < least_pace:
                least_pace, step.upgrade = pace, point
    return least_pace


@kernel
def _start_slowest(workload: Workload, points: Array, step: Record) -> float:
    """Set the step to its slowest point, and return the most that a unit of work can cost in it."""
    step.trial = workload.first_point
    step.changed_at = 0
    costliest = 0.0
    for point in range(workload.first_point, step.end_point):
        if points[point].speed < points[step.trial].speed:
            step.trial = point
        cost = step.tariff * (points[point].gpu_w - workload.gpu_idle_w + workload.host_w) + workload.delay_cost
        costliest = max(costliest, cost / points[point].speed)
    return costliest


@kernel
def shape_by_pace(workload: Workload, points: Array, steps: Array, count: int, heap: Array) -> tuple[int, float, float]:
    """Find cheap pulses by raising the pace, which speeds up one step at a time, and keeping the cheapest on the way.

    That breaks ties step by step. It goes on past the first pace at which the work fits, since finishing early can be
    cheaper. Returns the number of steps used, their cost and the pace. `heap` is working memory.
    """
    last, size = count - 1, 0
    work = cost = costliest = 0.0  # work and cost of the steps before `last`
    for index in range(count):
        step = steps[index]
        costliest = max(costliest, _start_slowest(workload, points, step))
        if index < last:
            work += step.span * points[step.trial].speed
            cost += step_cost(workload, step, points[step.trial], step.span)
            pace = _find_upgrade(workload, points, step)
            size = push(heap, size, pace, index) if pace < math.inf else size
    best_cost = math.inf
    best_pace = 0.0
    best_last = NONE
    best_point = NONE
    best_at = 0
    pace, upgrades = 0.0, 0
    while True:
        while last > 0 and work >= workload.work - workload.epsilon * points[steps[last - 1].trial].speed:
            last -= 1
            work -= steps[last].span * points[steps[last].trial].speed
            cost -= step_cost(workload, steps[last], points[steps[last].trial], steps[last].span)
        finish_cost, point = cheapest_finish(workload, points, steps[last], workload.work - work)
        if cost + finish_cost < best_cost:
            best_cost = cost + finish_cost
            best_pace = pace
            best_last = last
            best_point = point
            best_at = upgrades
        while size > 0 and heap[0].number >= last:
            size = drop_first(heap, size)
        if size == 0 or (best_last != NONE and heap[0].key > costliest):
            break
        pace, index = heap[0].key, heap[0].number
        step = steps[index]
        if step.changed_at <= best_at:
            step.point = step.trial  # the best pulses so far use it
        upgrades += 1
        step.changed_at = upgrades
        work += step.span * (points[step.upgrade].speed - points[step.trial].speed)
        cost += step.span * step.tariff * (points[step.upgrade].gpu_w - points[step.trial].gpu_w)
        step.trial = step.upgrade
        next_pace = _find_upgrade(workload, points, step)
        if next_pace < math.inf:
            replace_first(heap, size, next_pace, index)
        else:
            size = drop_first(heap, size)
    for index in range(best_last):
        if steps[index].changed_at <= best_at:
            steps[index].point = steps[index].trial
    if best_last != NONE:
        steps[best_last].point = best_point
    return best_last + 1, best_cost, best_pace

"""Choosing the operating point for each step of one segment, by Lagrangian relaxation of its work.

A *step* is a run of slots as long as the shortest pulse. Heat and the power cap allow it the points before its
`end_point`. The multiplier, called the *pace*, is the value of a unit of progress, and each step takes the allowed
point with the least `tariff * watts - pace * speed`.

Costs here are for one GPU, with its share of the host. The `shape_*` functions leave their choice in `steps[i].point`
and return how many steps they use, or 0 if the work does not fit.

A step lasts `span` slots, and other segments pay for its host in the first `host_on` of them. Its `trial` is its point
at the present pace, and its `point` that of the best pulses so far.

A step's `tariff` is the mean over its slots, and `changed_at` counts the upgrades, over all steps, up to its own latest
one. An *upgrade* moves one step to a faster point. A point's `gpu_w` is the watts of one GPU. A mode's points
are adjacent in `points`, in order of rising power, so a limit on heat or power cuts off the end of their range.
"""

import math
from typing import NamedTuple

from pulseplan.solvers.kernels.core.heap import drop_first, push, replace_first
from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.runtime.jit import kernel


class Workload(NamedTuple):
    """The work to spread over the steps, with the constants of its cost for one GPU."""

    work: float  # in slots at speed 1
    top_speed: float
    first_point: int  # the mode's point of least power
    gpu_idle_w: float
    host_w: float  # one GPU's share of what the hosts draw above idle
    delay_cost: float  # the cost of running one slot longer
    late_cost: float  # what that costs in addition, after a step's `late_after`
    epsilon: float  # the tolerance on times, in slots


@kernel
def step_cost(workload: Workload, step: Record, point: Record, length: float) -> float:
    """Return the cost of a step's first `length` slots at a point. The host is free while others keep it on."""
    host_length = max(length - step.host_on, 0.0)
    return float(
        step.tariff * ((point.gpu_w - workload.gpu_idle_w) * length + workload.host_w * host_length)
        + workload.delay_cost * length
        + workload.late_cost * max(length - step.late_after, 0.0)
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
        costliest = max(costliest, (cost + workload.late_cost) / points[point].speed)
    return costliest


@kernel
def shape_by_pace(workload: Workload, points: Array, steps: Array, count: int, heap: Array) -> tuple[int, float, float]:
    """Find cheap pulses by raising the pace, which speeds up one step at a time, and keeping the cheapest on the way.

    Steps that tie are thus sped up one by one, and not all at once. It goes on past the first pace at which the work
    fits, since finishing early can be cheaper.

    Returns the number of steps used, their cost and the pace. `heap` is working memory, and orders the steps by the
    pace of their next upgrade to a faster point.
    """
    last = count - 1  # the step in which the work is finished
    size = 0  # the number of entries in the heap
    work = cost = 0.0  # the sums over the steps before `last`
    costliest = 0.0  # the most that a unit of work can cost, so no higher pace pays
    for index in range(count):
        step = steps[index]
        costliest = max(costliest, _start_slowest(workload, points, step))
        if index < last:
            work += step.span * points[step.trial].speed
            cost += step_cost(workload, step, points[step.trial], step.span)
            pace = _find_upgrade(workload, points, step)
            size = push(heap, size, pace, index) if pace < math.inf else size
    # Copying the points at every gain would take too long. So only the number of upgrades until then is noted, in
    # `best_at`, and a step saves its point just before it next changes.
    best_cost = math.inf
    best_pace = 0.0
    best_last = NONE
    best_point = NONE
    best_at = 0
    pace = 0.0
    upgrades = 0
    while True:
        # Drop steps from the end while those before them do all the work.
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
        # A heap entry's `key` is a pace and its `number` a step. Steps from `last` on need no upgrade:
        # `cheapest_finish` chooses the point of the last, and those after it are unused.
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
    # A step that has not changed since the best pulses were found has yet to save its point.
    for index in range(best_last):
        if steps[index].changed_at <= best_at:
            steps[index].point = steps[index].trial
    if best_last != NONE:
        steps[best_last].point = best_point
    return best_last + 1, best_cost, best_pace

"""Branch and bound over one segment's pulses, with a Lagrangian bound.

It polishes the pulses that the greedy method found. A *step* is a run of slots as long as the shortest pulse, and each
level of the tree chooses one step's operating point. The *pace* is the multiplier on the segment's work. Short windows
are solved exactly. In long ones the search ends when its budget of branches is spent.

A step lasts `span` slots and allows the points from `workload.first_point` up to but not including its `end_point`.
Other segments pay for its host in its first `host_on` slots. In the search, its `trial` is the point being tried, and
its `work` and `cost` are the sums over the steps before it.

`workload.work` is the segment's work in slots at speed 1, and `workload.epsilon` the tolerance on times.
"""

import math

from pulseplan.solvers.kernels.core.records import Array, Record
from pulseplan.solvers.kernels.placing.pulses import Workload, cheapest_finish, step_cost
from pulseplan.solvers.runtime.jit import kernel


@kernel
def _bound_steps(workload: Workload, points: Array, steps: Array, count: int, pace: float) -> float:
    """Store in each step a lower bound on `cost - pace * work` from it to any finish, and the most work left to it.

    Returns the bound on the whole cost.
    """
    later_cost, later_work = math.inf, 0.0
    for index in range(count - 1, -1, -1):
        step = steps[index]
        least_if_whole = math.inf  # the least `cost - pace * work` for running right through the step
        least_if_part = 0.0  # the least for finishing within the step
        top_speed = 0.0
        for number in range(workload.first_point, step.end_point):
            point = points[number]
            least_if_whole = min(
                least_if_whole, step_cost(workload, step, point, step.span) - pace * point.speed * step.span
            )
            # The cost of a partial step bends where others stop paying for the host, and where lateness begins.
            for bend in (min(step.host_on, step.span), step.late_after):
                least_if_part = min(least_if_part, step_cost(workload, step, point, bend) - pace * point.speed * bend)
            top_speed = max(top_speed, point.speed)
        # The segment finishes inside this step, at its end, or later. A partial step's cost is piecewise linear in its
        # length, so it is least at a length of 0, at a bend, or at the whole step.
        step.least_cost = later_cost = min(least_if_part, least_if_whole, least_if_whole + later_cost)
        later_work += top_speed * step.span
        step.most_work = later_work + top_speed * workload.epsilon
    return float(steps[0].least_cost + pace * workload.work)


@kernel
def _are_alike(step: Record, other: Record) -> bool:
    """Return whether two steps have the same tariff, allowed points and length."""
    return bool(step.tariff == other.tariff and step.end_point == other.end_point and step.span == other.span)


@kernel
def refine_pulses(
    workload: Workload, points: Array, steps: Array, count: int, used: int, best_cost: float, pace: float, effort: int
) -> int:
    """Improve a segment's pulses by depth-first search, and return the number of steps that they use.

    The pulses given take `used` of the `count` steps, cost `best_cost`, and were found at `pace`. At most `effort`
    branches are tried. The best points are left in `steps[i].point`.
    """
    # Any pace gives a valid bound. Try the given pace, and the cost of a unit of work in the last step, and keep
    # whichever gives the higher bound.
    last_point = points[steps[used - 1].point]
    finishing_pace = step_cost(workload, steps[used - 1], last_point, 1.0) / last_point.speed
    finishing_bound = _bound_steps(workload, points, steps, count, finishing_pace)
    if _bound_steps(workload, points, steps, count, pace) < finishing_bound:
        pace = finishing_pace
        _bound_steps(workload, points, steps, count, pace)
    noise = 1e-12 * abs(best_cost)
    depth = 0
    arrived = True  # whether the search has just come down to this step, and has yet to try finishing in it
    steps[0].work = steps[0].cost = 0.0
    while depth >= 0 and effort > 0:
        step = steps[depth]
        if arrived:
            arrived = False
            effort -= 1
            # Points are tried from the highest down. `trial` starts one too high, since it is lowered before use.
            step.trial = step.end_point
            if depth > 0 and _are_alike(step, steps[depth - 1]):
                step.trial = steps[depth - 1].trial + 1  # alike steps can swap points, so try only falling ones
            finish_cost, finish_point = cheapest_finish(workload, points, step, workload.work - step.work)
            if step.cost + finish_cost < best_cost - noise:
                best_cost = step.cost + finish_cost
                used = depth + 1
                step.point = finish_point
                for index in range(depth):
                    steps[index].point = steps[index].trial
        step.trial -= 1
        if step.trial < workload.first_point or depth == count - 1:
            depth -= 1
            continue
        point, following = points[step.trial], steps[depth + 1]
        following.work = step.work + step.span * point.speed
        following.cost = step.cost + step_cost(workload, step, point, step.span)
        work_left = workload.work - following.work
        # Go deeper only if work is left, since finishing in this step has been tried, and if later steps can do it.
        can_finish = workload.epsilon * point.speed < work_left <= following.most_work
        if can_finish and following.cost + pace * work_left + following.least_cost < best_cost - noise:
            depth += 1
            arrived = True
    return used

"""The start and the clocks of one job whose run time is uncertain, at the least expected cost within a delay.

This is a stochastic dynamic programme. Its state is the step of time and the *delay* that the job has gathered since
now, by waiting or by running below the top clock. Those two give the work done, and so the chance that the job is still
running. The job pays only while it runs, and the delay may never pass its *slack*. So whenever it ends, it is on time.

Work is in seconds at the top clock. A *point* is one of the job's clocks, and point 0 is the top one.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.runtime.jit import foreign_entry_point, inlined_kernel

_DELAYS = 16  # the delays for which each step's cost is tabulated; it is interpolated between them
_ROUNDING_S = 1e-6
_LEAST_GAIN = 0.01  # the share of its expected cost that a job must save by waiting


class TimingProblem(NamedTuple):
    """One job's problem. Times count from now, and the steps last until even the longest run has ended."""

    edges_s: Floats  # [step + 1], rising from 0
    speed: Floats  # [point]: 1 at the top clock, and no more at any other
    cost_per_s: Floats  # [step, point]: of running
    wait_cost_per_s: float
    # E[min(work left, x)] for x from 0 to `most_work_s` in equal steps. Its slope is the chance to be still running.
    limited_mean_s: Floats
    most_work_s: float
    slack_s: float  # above 0
    longest_wait_s: float  # 0 for a job that runs, or must start at once; at most the slack


def best_timing(problem: TimingProblem) -> tuple[int, Ints]:
    """Return the step in which the job is to start, and its point in each step from that one on."""
    steps = len(problem.cost_per_s)
    points = np.zeros(steps, np.int64)
    first = _solve(problem, np.zeros((steps + 1, _DELAYS + 1)), points)
    return first, points[first:]


@inlined_kernel
def _interpolate(values: Floats, share: float) -> float:
    """Interpolate values that are equally spaced from the share 0 to 1. Beyond that the last one holds."""
    position = min(max(share, 0.0), 1.0) * (len(values) - 1)
    below = min(int(position), len(values) - 2)
    return float(values[below] + (values[below + 1] - values[below]) * (position - below))


@inlined_kernel
def _delay_range_s(problem: TimingProblem, step: int, slowest: float) -> tuple[float, float]:
    """The least delay with which the job may still be running when a step begins, and how much more it can have.

    With less delay it has ended. Tabulating that too would leave no entry for a job that is short beside its slack.
    """
    time_s = problem.edges_s[step]
    waited_s = min(time_s, problem.longest_wait_s)
    least_s = max(time_s - problem.most_work_s, 0.0)
    most_s = min(waited_s + (time_s - waited_s) * (1 - slowest), problem.slack_s)
    return float(least_s), float(max(most_s - least_s, _ROUNDING_S))


@inlined_kernel
def _best_point(
    problem: TimingProblem, costs_to_go: Floats, step: int, delay_s: float, slowest: float
) -> tuple[int, float]:
    """The best point for a step, and the expected cost from that step on. The next step's costs must be known."""
    length_s = problem.edges_s[step + 1] - problem.edges_s[step]
    done_s = problem.edges_s[step] - delay_s
    mean_before_s = _interpolate(problem.limited_mean_s, done_s / problem.most_work_s)
    least_delay_s, range_s = _delay_range_s(problem, step + 1, slowest)
    best, least_cost = 0, np.inf
    for point in range(len(problem.speed)):
        speed = problem.speed[point]
        next_delay_s = delay_s + (1 - speed) * length_s
        if point == 0 or next_delay_s <= problem.slack_s + _ROUNDING_S:
            mean_after_s = _interpolate(problem.limited_mean_s, (done_s + speed * length_s) / problem.most_work_s)
            cost = (mean_after_s - mean_before_s) / speed * problem.cost_per_s[step, point]
            cost += _interpolate(costs_to_go[step + 1], (next_delay_s - least_delay_s) / range_s)
            if cost < least_cost:
                best, least_cost = point, cost
    return best, least_cost


def _solve_uncompiled(problem: TimingProblem, costs_to_go: Floats, points: Ints) -> int:
    """Fill `costs_to_go`, by [step, delay], from the last step back. Then fill `points`, and return the first step."""
    steps, slowest = len(points), 1.0
    for speed in problem.speed:
        slowest = min(slowest, speed)
    for step in range(steps - 1, 0, -1):
        least_delay_s, range_s = _delay_range_s(problem, step, slowest)
        for index in range(_DELAYS + 1):
            delay_s = least_delay_s + range_s * index / _DELAYS
            costs_to_go[step, index] = _best_point(problem, costs_to_go, step, delay_s, slowest)[1]

    first, least_cost = 0, _best_point(problem, costs_to_go, 0, 0.0, slowest)[1]
    least_cost -= _LEAST_GAIN * abs(least_cost)
    for step in range(1, steps):
        waited_s = problem.edges_s[step]
        if waited_s > problem.longest_wait_s:
            break
        cost = waited_s * problem.wait_cost_per_s + _best_point(problem, costs_to_go, step, waited_s, slowest)[1]
        if cost < least_cost:
            first, least_cost = step, cost

    delay_s = problem.edges_s[first]
    for step in range(first, steps):
        points[step] = _best_point(problem, costs_to_go, step, delay_s, slowest)[0]
        delay_s += (1 - problem.speed[points[step]]) * (problem.edges_s[step + 1] - problem.edges_s[step])
    return first


_solve = foreign_entry_point(_solve_uncompiled, [Path(__file__)])

"""The dynamic programme of the online policy, against the enumeration of every start and every series of clocks."""

from itertools import product

import numpy as np
import pytest

from pulseplan.data.traces.prediction import Distribution
from pulseplan.solvers.online.timing import TimingProblem, best_timing

STEPS, SPEEDS, WATTS = 7, np.array([1, 0.75, 0.5]), np.array([10, 6, 4.4])


def expected_cost(problem, runtime, first, points):
    """Run each job of the sample through the steps, which last one second."""
    cost = first * problem.wait_cost_per_s
    for left_s, share in zip(runtime.runtimes_s, runtime.weights / runtime.weights.sum(), strict=True):
        for step, point in enumerate(points, start=first):
            running_s = min(left_s / SPEEDS[point], 1)
            cost += share * running_s * problem.cost_per_s[step, point]
            left_s -= running_s * SPEEDS[point]
        assert left_s < 1e-9
    return cost


@pytest.mark.parametrize("seed", range(12))
def test_the_timing_keeps_the_slack_at_the_least_expected_cost(seed):
    rng = np.random.default_rng(seed)
    runtime = Distribution(np.append(rng.uniform(0.2, 4, 3), 4), rng.uniform(0.1, 1, 4), np.inf)
    slack_s = float(rng.integers(1, 4))
    problem = TimingProblem(
        edges_s=np.arange(STEPS + 1.0),
        speed=SPEEDS,
        cost_per_s=rng.uniform(-0.2, 3, (STEPS, 1)) * WATTS,
        wait_cost_per_s=0.1,
        limited_mean_s=runtime.limited_means_s(np.linspace(0, 4, 257)),
        most_work_s=4.0,
        slack_s=slack_s,
        longest_wait_s=min(slack_s, float(rng.integers(3))),
    )
    first, points = best_timing(problem)
    assert first <= problem.longest_wait_s
    assert first + (1 - SPEEDS[points]).sum() <= slack_s
    least = min(
        expected_cost(problem, runtime, start, others)
        for start in range(int(problem.longest_wait_s) + 1)
        for others in product(range(3), repeat=STEPS - start)
        if start + (1 - SPEEDS[list(others)]).sum() <= slack_s
    )
    # A job waits only to save over 1%, and the costs to go are interpolated.
    assert expected_cost(problem, runtime, first, points) == pytest.approx(least, rel=0.02)


def test_limited_means():
    runtime = Distribution(np.array([10, np.inf, 2.0]), np.array([1, 1, 2.0]), np.inf)
    assert runtime.limited_means_s(np.array([0, 1, 2, 6, 20.0])) == pytest.approx([0, 1, 2, 4, 8.5])


def test_a_job_that_is_short_beside_its_slack_finds_the_cheapest_hours():
    """It takes two steps, so one free step is worth less than two cheap ones."""
    prices = np.full(64, 2.0)
    prices[[10, 11, 40, 41]] = 0, 2, 0.5, 0.5
    problem = TimingProblem(
        edges_s=np.arange(65.0),
        speed=np.ones(1),
        cost_per_s=prices[:, None],
        wait_cost_per_s=0.0,
        limited_mean_s=np.linspace(0, 2, 257),
        most_work_s=2.0,
        slack_s=60.0,
        longest_wait_s=60.0,
    )
    assert best_timing(problem)[0] == 40

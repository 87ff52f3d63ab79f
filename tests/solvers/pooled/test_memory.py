"""Large campaigns on either side of the models' limits. This sees numpy's memory, and not the solvers' own."""

import math
import tracemalloc

import numpy as np
import pytest

from pulseplan.solvers.exact.protocol import SolveRequest
from pulseplan.solvers.pooled.scope import suits
from pulseplan.solvers.pooled.search import search

from pooled_campaigns import random_problem
from public_cases import TimeOfUse, Unrelated

MOST_BYTES = 200e6


def time_of_use(jobs, lengths, powers, slots):
    return TimeOfUse(np.arange(jobs) % lengths + 1, np.arange(600) % powers + 1, np.arange(slots) % 7 + 1, slots)


def unrelated(jobs):
    return Unrelated(np.arange(jobs * 100).reshape(-1, 100) % 101 + 1)


CASES = {
    "two million pairs of a job and a group": (lambda: time_of_use(10_000, lengths=3, powers=200, slots=90), True),
    "nearly too many arcs": (lambda: time_of_use(1000, lengths=50, powers=6, slots=500), True),
    "too many arcs": (lambda: time_of_use(10_000, lengths=500, powers=6, slots=3000), False),
    "nearly too many machines": (lambda: unrelated(5000), True),
    "too many machines": (lambda: unrelated(5001), False),
    "too many intervals": (lambda: random_problem("intervals", jobs=10_000), False),
}


@pytest.mark.parametrize(("problem", "is_taken"), CASES.values(), ids=CASES)
def test_deciding_and_building_the_model_take_little_memory(problem, is_taken):
    campaign = problem().campaign()
    tracemalloc.start()
    try:
        assert suits(campaign) == is_taken
        search(SolveRequest(campaign, None, -math.inf, 0.0, 0.0, None, threads=1, seed=0), lambda _: None)
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()

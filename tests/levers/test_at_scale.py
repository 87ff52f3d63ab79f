"""Each lever on 1,000 jobs, against leaving it alone."""

from functools import partial

import numpy as np
import pytest

import pulseplan as pp

import lever_cases as cases
from lever_rivals import best_fit_decreasing

pytestmark = pytest.mark.usefixtures("_compiled")
JOBS = 1000


def rank(replay):
    assert replay.valid
    return replay.late_jobs, replay.total_lateness_s, replay.value


@pytest.mark.parametrize(
    ("lever", "sites"),
    [
        (cases.width, 1),
        (cases.memory, 1),
        (cases.fans, 1),
        (cases.cooling, 1),
        (cases.wear, 1),
        (cases.sites, 3),
        (partial(cases.sites, divisible=True), 3),
    ],
    ids=["width", "memory", "fans", "cooling", "wear", "sites", "data"],
)
def test_a_lever_is_never_worse_than_leaving_it_alone(lever, sites):
    alone, turned = (case.build() for case in lever(cases.generated(JOBS, sites=sites, gap_s=600)))
    result, resting = pp.plan(turned, iterations=1), pp.replay(turned, pp.plan(alone, iterations=1).schedule)
    assert rank(result.replay) <= rank(resting)
    assert result.lower_bound <= result.value


def test_machines_are_placed_no_worse_than_by_best_fit():
    rng = np.random.default_rng(0)
    campaign = cases.machines(
        rng.integers(10**5, size=JOBS), rng.integers(600, 20_000, JOBS), rng.integers(4, size=JOBS)
    ).build()
    result = pp.plan(campaign, iterations=1)
    assert result.lower_bound <= result.value
    assert rank(result.replay) <= rank(pp.replay(campaign, best_fit_decreasing(campaign)))

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.search import baselines

from plain_campaign import HOUR_S, job, plain_campaign, starts_h
from random_campaigns import random_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def test_a_job_backfills_only_where_it_does_not_delay_the_first_in_the_queue():
    jobs = [job("first", 2 * HOUR_S), job("wide", HOUR_S, nodes=2), job("long", 3 * HOUR_S), job("short", 2 * HOUR_S)]
    result = pp.plan(plain_campaign(jobs, nodes="n[1-2]"), "easy")
    assert starts_h(result.replay) == {"first": 0, "wide": 2, "long": 3, "short": 0}


def test_only_the_first_in_the_queue_has_a_reservation():
    jobs = [job("a", 2 * HOUR_S, nodes=3), job("b", HOUR_S, nodes=3), job("c", HOUR_S, nodes=4), job("d", 5 * HOUR_S)]
    result = pp.plan(plain_campaign(jobs, nodes="n[1-4]"), "easy")
    assert starts_h(result.replay) == {"a": 0, "b": 2, "c": 5, "d": 0}


def test_the_top_clock_gives_way_to_heat_and_to_the_cap():
    signals = {"supply_c": [20, 55, 20, 20, 20, 20, 20, 20], "power_cap_w": [900, 900, 900, 200, 900, 900, 900, 900]}
    result = pp.plan(plain_campaign([job("a", 4 * HOUR_S)], signals=signals), "easy")
    assert result.schedule.to_frame()["clock_mhz"].tolist() == [1400, 700, 1400, 700, 1400]


def test_a_fixed_clock_is_kept():
    result = pp.plan(plain_campaign([job("a", HOUR_S)]), "easy", clock_mhz=700)
    assert result.schedule.to_frame().to_numpy().tolist() == [["a", "n1", 0, 2 * HOUR_S, 700]]


def test_the_best_fixed_clock_may_be_late_and_overrun_and_is_charged_for_it():
    result = pp.plan(plain_campaign([job("a", 6 * HOUR_S, deadline_s=7 * HOUR_S)]), iterations=2)
    top, fixed = result.baselines["top_clock"], result.baselines["best_fixed_clock"]
    assert (top.value, top.late_jobs, top.clock_mhz, top.fits_horizon) == (pytest.approx(1.8), 0, 1400, True)
    assert (fixed.value, fixed.late_jobs, fixed.clock_mhz, fixed.fits_horizon) == (pytest.approx(1.2), 1, 700, False)
    assert (result.late_jobs, result.value) == (0, pytest.approx(5 * 0.3 + 2 * 0.1))


@pytest.mark.parametrize("seed", range(12))
def test_uncompiled_backfilling_gives_the_same_schedule(seed, monkeypatch):
    instance = Instance(random_campaign(seed))
    compiled = baselines.Backfiller(instance).top_clock()
    monkeypatch.setattr(baselines, "is_compiled", lambda _: False)
    uncompiled = baselines.Backfiller(instance).top_clock()
    assert uncompiled.schedule.to_frame().equals(compiled.schedule.to_frame())
    np.testing.assert_allclose(uncompiled.solution.score, compiled.solution.score)

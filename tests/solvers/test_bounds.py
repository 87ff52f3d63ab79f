"""The lower bound: never above a valid plan, and as high as can be worked out by hand."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.bounds.ascent import ascend
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.cuts.lateness import Allowance
from pulseplan.solvers.bounds.late_jobs import bound_value_within
from pulseplan.solvers.bounds.proving import quick_bound
from pulseplan.solvers.bounds.relaxation import Relaxation
from pulseplan.solvers.bounds.tightening import tighten
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.runtime.interface import Stop

from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import occupied_campaign, random_campaign, random_schedule
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")


def bound_of(campaign):
    return pp.plan(campaign, "easy", iterations=20).lower_bound


@pytest.mark.parametrize("seed", some(range(200, 320), 36))
def test_no_bound_is_above_a_valid_plan_without_late_jobs(seed):
    campaign = random_campaign(seed)
    instance, certificate, bounds, relaxations = Instance(campaign), Certificate(), [], []
    quick_bound(instance, certificate)
    if campaign.objective != "makespan":
        relaxations = [Relaxation(instance, 1, entries) for entries in (10**6, 150, 1)]  # ever coarser windows
        for relaxation in relaxations:
            dual_prices = ascend(relaxation, 60, Stop(), bounds.append)
            tighten(relaxation, dual_prices, Stop(iterations=2), bounds.append)
    plans = [pp.plan(campaign, "ga", iterations=6).replay]
    plans += [pp.replay(campaign, random_schedule(campaign, attempt)) for attempt in range(4)]
    for plan in (plan for plan in plans if plan.valid and not plan.late_jobs):
        assert max([certificate.lower_bound, *bounds]) <= plan.value + 1e-9 * abs(plan.value)
        assert not any(relaxation.rules_out_on_time for relaxation in relaxations)


@pytest.mark.parametrize("seed", some(range(200, 320), 16))
def test_no_bound_is_above_a_valid_plan_within_its_allowance_of_lateness(seed):
    campaign = occupied_campaign(seed) if seed % 3 == 0 else random_campaign(seed)
    jobs = replace(campaign.jobs, deadline_s=(campaign.jobs.release_s + campaign.jobs.deadline_s) / 3)
    campaign = replace(campaign, jobs=jobs, deadlines="soft")
    result = pp.plan(campaign, "ga", iterations=4)
    if result.valid:
        lateness, certificate = result.replay.lateness, Certificate()
        allowance = Allowance(lateness.late_weight, lateness.weighted_lateness_s)
        bound_value_within(Instance(campaign), allowance, certificate, 1, Stop(iterations=4))
        assert max(certificate.lower_bound, result.lower_bound) <= result.value + 1e-9 * abs(result.value)
        assert result.findings.least_late_jobs <= result.late_jobs


@pytest.mark.parametrize("seed", range(10))
def test_one_job_is_bounded_closely_by_its_enumerated_pulses(seed):
    rng = np.random.default_rng(seed)
    prices, work_h = rng.uniform(-0.1, 0.4, 6), rng.uniform(0.3, 2.5)
    costs = []
    for start, speeds in itertools.product(range(6), itertools.product([0.5, 1.0], repeat=5)):
        left_h, cost = work_h, 0.0
        for price, speed in zip(prices[start:], speeds, strict=False):
            hours = min(left_h / speed, 1)
            left_h, cost = left_h - hours * speed, cost + hours * price * {0.5: 0.1, 1.0: 0.3}[speed]
        costs += [cost] if left_h < 1e-12 else []
    jobs = [job("a", work_h * HOUR_S)]
    bound = bound_of(plain_campaign(jobs, slots=6, signals={"price_per_kwh": prices}, objective="cost"))
    # The bound may split one slot between the two clocks, which differ by 0.2 kWh.
    assert min(costs) - 0.2 * np.abs(prices).max() <= bound <= min(costs) + 1e-12


def test_jobs_that_want_the_same_cheap_slot_raise_it():
    jobs = [job(name, HOUR_S / 2) for name in "abc"]
    signals = {"price_per_kwh": [1, 5, 2, 9, 3, 9, 9, 9]}
    assert bound_of(plain_campaign(jobs, signals=signals, objective="cost")) == pytest.approx(0.1 * (1 + 2 + 3), 1e-3)


def test_precedence_raises_it():
    jobs = [job("a", HOUR_S / 2), job("b", HOUR_S / 2, after="a")]
    campaign = plain_campaign(jobs, slots=3, nodes="n[1-2]", signals={"price_per_kwh": [1, 7, 4]}, objective="cost")
    assert bound_of(campaign) == pytest.approx(0.1 * (1 + 4))


def test_the_power_cap_raises_it():
    jobs = [job(name, HOUR_S / 2) for name in "ab"]
    settings = {"slots": 2, "nodes": "n[1-2]", "signals": {"price_per_kwh": [1, 3]}, "objective": "cost"}
    assert bound_of(plain_campaign(jobs, **settings)) == pytest.approx(0.2)
    assert bound_of(plain_campaign(jobs, site={"power_cap_w": 100}, **settings)) == pytest.approx(0.4, 0.01)


def test_heat_raises_it():
    jobs = [job("a", 3 * HOUR_S)]
    settings = {"signals": {"price_per_kwh": [1, 1, 1, 9, 9, 9, 9, 9]}, "objective": "cost"}
    assert bound_of(plain_campaign(jobs, **settings)) == pytest.approx(0.9)
    # At 40 C only the slow clock lasts a slot. The last slot may be a sprint, but that saves nothing here.
    assert bound_of(plain_campaign(jobs, node_type={"limit_c": 40}, **settings)) == pytest.approx(0.3 + 2.7)


def test_warm_supply_air_in_the_cheap_slots_raises_it():
    jobs = [job("a", 3 * HOUR_S)]
    signals = {"price_per_kwh": [1, 1, 1, 9, 9, 9, 9, 9], "supply_c": [30, 30, 30, 20, 20, 20, 20, 20]}
    campaign = plain_campaign(jobs, node_type={"limit_c": 55}, signals=signals, objective="cost")
    assert bound_of(campaign) == pytest.approx(0.3 + 2.7)


def test_the_host_of_a_partly_used_node_raises_it():
    jobs = [job("a", 2 * HOUR_S, deadline_s=2 * HOUR_S)]
    campaign = plain_campaign(jobs, node_type={"gpus": 4, "host_w": 400})
    assert bound_of(campaign) == pytest.approx(2 * (0.3 + 0.4), 1e-3)


@pytest.mark.parametrize(
    ("jobs", "settings", "hours"),
    [
        ([job("a", 1.5 * HOUR_S), job("b", 1.25 * HOUR_S, after="a")], {"nodes": "n[1-9]"}, 3.25),
        ([job(name, 2 * HOUR_S) for name in "abcd"], {"nodes": "n[1-2]"}, 4),
        ([job(name, 2 * HOUR_S, release_s=3 * HOUR_S) for name in "abcd"], {"nodes": "n[1-2]"}, 6),
        ([job(name, 2 * HOUR_S, nodes=3) for name in "abc"], {"nodes": "n[1-5]"}, 5),
        ([job(name, HOUR_S) for name in "abc"], {"nodes": "n[1-3]", "site": {"power_cap_w": 100}}, 6),
        ([job("a", 3 * HOUR_S)], {"node_type": {"limit_c": 40}}, 5),
    ],
    ids=["path", "load", "load after a release", "wide jobs", "cap", "heat"],
)
def test_the_makespan_bound(jobs, settings, hours):
    bound_s = bound_of(plain_campaign(jobs, objective="makespan", **settings))
    assert bound_s == pytest.approx(hours * HOUR_S, 1e-6)


def test_a_job_that_heat_makes_late_is_ruled_out():
    campaign = plain_campaign([job("a", 3 * HOUR_S, deadline_s=4 * HOUR_S)], node_type={"limit_c": 40})
    relaxation = Relaxation(Instance(campaign), 1)
    ascend(relaxation, 1, Stop(), lambda _: None)
    assert relaxation.rules_out_on_time


def test_without_time_there_is_still_a_bound():
    result = pp.plan(plain_campaign([job("a", HOUR_S)]), "easy", time_limit=1e-3)
    assert -math.inf < result.lower_bound <= 0.2
    assert result.gap == pytest.approx(1 / 3)

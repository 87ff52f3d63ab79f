"""The parts of the lower bound that only levers need: for fluid jobs, whole hosts and wear."""

import math
from dataclasses import replace

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.models.objective import Weights

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")


@pytest.mark.parametrize("limit", [{}, {"nodes": "n[1-3]", "site": {"power_cap_w": 100}}], ids=["nodes", "power cap"])
def test_jobs_that_checkpoint_compete_for_the_cheap_slots(limit):
    jobs = [job(name, HOUR_S / 2, restart_s=60) for name in "abc"]
    signals = {"price_per_kwh": [1, 1.5, 1.2, 9, 1.4, 9, 9, 9]}
    bound = pp.lower_bound(plain_campaign(jobs, signals=signals, objective="cost", **limit))
    assert 0.995 <= bound / (0.1 * (1 + 1.2 + 1.4)) <= 1


def machines(jobs, host_w):
    node_type = {"gpus": 4, "host_w": host_w, "clocks_mhz": [1400]}
    return plain_campaign(jobs, nodes="n[1-9]", node_type=node_type, curve={"speed": [1.0], "gpu_w": [100]})


def test_jobs_with_fixed_starts_need_whole_hosts_for_parts_of_slots_too():
    # Five GPUs need two hosts for half an hour, and the last job then needs one for a quarter.
    jobs = [job(f"j{index}", HOUR_S * (0.5 if index else 0.75), fixed_start_s=0) for index in range(5)]
    assert pp.lower_bound(machines(jobs, 400)) == pytest.approx(0.1 * 2.75 + 0.4 * (2 * 0.5 + 0.25), 1e-6)


@pytest.mark.parametrize("seed", some(range(30), 5))
def test_whole_hosts_never_cost_more_than_in_a_plan(seed):
    rng = np.random.default_rng(seed)
    jobs = [
        job(f"j{index}", rng.uniform(0.2, 3) * HOUR_S, gpus_per_node=rng.integers(1, 4))
        | {"fixed_start_s": rng.integers(3) * HOUR_S if index else math.nan}
        for index in range(7)
    ]
    result = pp.plan(machines(jobs, 400), "ga", iterations=4)
    assert result.lower_bound <= result.value + 1e-9


def test_wear_counts_the_idle_nodes_and_most_of_what_a_job_adds():
    def ageing_h(hours, die_c):
        return hours * math.exp(0.7 / 8.617333e-5 * (1 / 343.15 - 1 / (die_c + 273.15)))

    # Slowly, the job keeps one die at 30 C for four hours. That ages it less than two hours at 50 C.
    campaign = plain_campaign([job("a", 2 * HOUR_S)], nodes="n[1-2]", objective="weighted", weights={"wear": 50_000})
    idle_h, added_h = ageing_h(16, 20), ageing_h(4, 30) - ageing_h(4, 20)
    assert idle_h + 0.8 * added_h < pp.lower_bound(campaign) <= idle_h + added_h


@pytest.mark.parametrize("seed", some(range(40), 10))
def test_no_plan_wears_less_than_the_bound(seed):
    campaign = replace(lever_campaign(seed), objective="weighted", weights=Weights(wear=1.0))
    result = pp.plan(campaign, "easy", iterations=1, clock_mhz=700)
    if result.valid:  # thermal cycles are not bounded, and would hide an error
        assert result.lower_bound <= result.replay.wear()["ageing_h"].sum() / 50_000

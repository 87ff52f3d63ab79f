"""Packing windows and laying them on nodes, judged by replay and by trying every order."""

import itertools
from collections import Counter

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.bounds import table
from pulseplan.solvers.bounds.ascent import ascend
from pulseplan.solvers.bounds.relaxation import Relaxation
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import NONE
from pulseplan.solvers.heuristics.packer import Packer
from pulseplan.solvers.interface import Stop

from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import random_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def packer_for(campaign, rounds):
    instance, stop = Instance(campaign), Stop(iterations=rounds)
    dual_prices = ascend(Relaxation(instance, 1), 40, stop, lambda _: None)
    packer = Packer.start(instance, dual_prices, 2, np.random.default_rng(0), stop)
    for _ in range(rounds if packer else 0):
        packer.improve(stop)
    return packer


def assigned(packer, retrying=True):
    placed = packer.assign_nodes(Stop(), Stop(None if retrying else 0))
    return pp.replay(packer.instance.campaign, packer.instance.to_schedule(placed))


@pytest.mark.parametrize("entries", [table.MOST_ENTRIES, 150], ids=["fine", "coarse"])
def test_a_packing_keeps_capacity_and_its_layout_keeps_every_limit(entries, monkeypatch):
    monkeypatch.setattr(table, "MOST_ENTRIES", entries)
    campaigns = [campaign for seed in range(400, 480) if (campaign := random_campaign(seed)).objective != "makespan"]
    whole = 0
    for packer in filter(None, (packer_for(campaign, 3) for campaign in campaigns)):
        pools, modes, used = packer.model.pools, packer.model.problem.modes, Counter()
        for pick in packer.picks[packer.picks["mode"] != NONE]:
            for slot in range(pick["start"], pick["end"]):
                used[modes["pool"][pick["mode"]], slot] += pools.units[pick["mode"]]
        assert all(units <= pools.capacity[pool] for (pool, _), units in used.items())
        replay = assigned(packer)
        assert {violation.rule for violation in replay.violations} <= {"missing_job", "deadline"}
        whole += replay.valid
    assert whole > len(campaigns) / 3


@pytest.mark.parametrize("seed", range(8))
def test_wide_and_narrow_jobs_reach_the_enumerated_optimum(seed):
    rng = np.random.default_rng(seed)
    prices, widths, hours = rng.uniform(-0.1, 1, 7), [4, 3, 2, 1, 1, 1], rng.integers(1, 3, 6).tolist()
    least = np.inf
    for starts in itertools.product(*(range(8 - length) for length in hours)):
        used = [0] * 7
        for start, length, width in zip(starts, hours, widths, strict=True):
            for slot in range(start, start + length):
                used[slot] += width
        if max(used) <= 4:
            least = min(least, 0.3 * (prices @ used))
    jobs = [job(f"j{index}", hours[index] * HOUR_S, nodes=width) for index, width in enumerate(widths)]
    settings = {"slots": 7, "nodes": "n[1-4]", "signals": {"price_per_kwh": prices}, "objective": "cost"}
    campaign = plain_campaign(jobs, **settings, node_type={"clocks_mhz": [1400]}, curve={"speed": [1], "gpu_w": [300]})
    replay = assigned(packer_for(campaign, 10))
    assert replay.valid
    assert replay.value == pytest.approx(least)


def test_a_window_that_cannot_be_laid_is_given_up():
    # Either job can run in the cheap slot, but the exhaust of both together overheats them.
    jobs = [job(name, HOUR_S) for name in "ab"]
    campaign = plain_campaign(
        jobs,
        slots=2,
        nodes="n[1-2]",
        node_type={"clocks_mhz": [1400], "limit_c": 55},
        curve={"speed": [1], "gpu_w": [300]},
        site={"recirculation_k_per_w": [[0.01]]},
        signals={"price_per_kwh": [1, 1.1]},
        objective="cost",
    )
    packer = packer_for(campaign, 1)
    assert [violation.rule for violation in assigned(packer, retrying=False).violations] == ["missing_job"]
    replay = assigned(packer)
    assert replay.valid
    assert replay.value == pytest.approx(0.3 * 2.1)

"""What holds for each built-in solver."""

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.data.examples import write_example
from pulseplan.solvers.registry import SOLVERS

from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import occupied_campaign, random_campaign, random_schedule
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
# What a solver may report when it fails: it never hands over a schedule that breaks a physical limit.
ONLY_TOO_LITTLE_TIME = {"missing_job", "deadline", "horizon"}
OWN_RULES = {"index", "pulse"}  # they never fall back on backfilling at the top clock, and may need more time


def rank(replay):
    return replay.late_jobs, round(replay.total_lateness_s, 5), replay.value


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return pp.load(write_example(tmp_path_factory.mktemp("example")))


@pytest.mark.parametrize(
    ("solver", "seed"),
    [(solver, seed) for solver in SOLVERS for seed in some(range(36), 12)],
)
def test_the_plan_is_valid_or_explained(solver, seed):
    campaign = (random_campaign if seed % 3 else occupied_campaign)(seed)
    result = pp.plan(campaign, solver, iterations=3, seed=seed)
    replay = pp.replay(campaign, result.schedule)
    assert result.valid == replay.valid == (result.explanation is None)
    assert {violation.rule for violation in replay.violations} <= ONLY_TOO_LITTLE_TIME
    if not result.valid:
        assert not pp.plan(campaign, "easy").valid or solver in OWN_RULES
        assert any(f"job {job_id}" in result.explanation for job_id in campaign.jobs.ids)
        assert result.value == np.inf


@pytest.mark.parametrize("solver", SOLVERS)
def test_with_time_to_spare_every_solver_finds_a_valid_plan(solver):
    assert pp.plan(pp.generate(12, 4, seed=2), solver, iterations=2).valid


@pytest.mark.parametrize("seed", some(range(100, 124), 8))
def test_auto_is_no_worse_than_backfilling_or_blind_tries(seed):
    campaign = random_campaign(seed)
    clocks_mhz = {clock for app in set(campaign.jobs.app) for clock in _clocks_of(campaign, app)}
    rivals = [pp.plan(campaign, "easy", clock_mhz=clock).replay for clock in clocks_mhz]
    rivals += [pp.replay(campaign, random_schedule(campaign, attempt)) for attempt in range(8)]
    result = pp.plan(campaign, iterations=5)
    for rival in (rival for rival in rivals if rival.valid):
        assert result.valid
        assert rank(result.replay) <= (*rank(rival)[:2], rival.value + 1e-7 * abs(rival.value))


def _clocks_of(campaign, app):
    node_types = [campaign.cluster.node_types[index] for _, index in campaign.cluster.pools]
    return [clock for each in node_types if each.name in campaign.apps[app] for clock in each.clocks_mhz.tolist()]


@pytest.mark.parametrize("solver", ["ga", "aco", "auto"])
def test_iterations_and_a_seed_give_one_schedule_on_any_number_of_threads(solver, example):
    plans = [pp.plan(example, solver, iterations=3, seed=5, threads=threads).schedule for threads in (1, 2, 5)]
    assert plans[0].to_frame().equals(plans[1].to_frame())
    assert plans[0].to_frame().equals(plans[2].to_frame())
    assert not plans[0].to_frame().equals(pp.plan(example, solver, iterations=3, seed=6).schedule.to_frame())


@pytest.mark.parametrize("solver", ["ga", "aco", "auto"])
def test_the_search_ends_once_it_is_within_the_gap(solver, example):
    reports = []
    result = pp.plan(example, solver, iterations=40, gap=0.1, progress=reports.append)
    assert result.late_jobs == 0
    assert result.gap <= 0.1
    assert max((report.iteration for report in reports if report.stage == "local search"), default=0) < 20


def test_a_long_campaign_that_threads_split_in_time_is_repeatable_too():
    rng = np.random.default_rng(0)
    jobs = [
        job(
            f"j{index}",
            rng.uniform(0.5, 2) * HOUR_S,
            nodes=int(rng.integers(1, 4)),
            gpus_per_node=int(rng.integers(1, 3)),
        )
        | {
            "release_s": index * HOUR_S,
            "deadline_s": (index + 12) * HOUR_S,
            "after": f"j{index - 3}" * (index % 7 == 3),
        }
        for index in range(300)
    ]
    hot_room = {"recirculation_k_per_w": [[0.004]], "power_cap_w": 2500}
    campaign = plain_campaign(
        jobs,
        slots=330,
        nodes="n[1-5]",
        node_type={"gpus": 2, "host_w": 100, "limit_c": 57, "tau_s": 900},
        site=hot_room,
        signals={"price_per_kwh": rng.uniform(-0.05, 0.4, 330)},
        objective="cost",
    )
    plans = [pp.plan(campaign, iterations=3, threads=threads) for threads in (1, 4)]
    assert plans[0].valid
    assert plans[0].value < plans[0].baselines["best_fixed_clock"].value
    assert plans[0].schedule.to_frame().equals(plans[1].schedule.to_frame())


def test_the_example_has_no_late_job_at_the_top_clock_and_some_at_the_best_fixed_one(example):
    result = pp.plan(example, iterations=3)
    top, fixed = result.baselines["top_clock"], result.baselines["best_fixed_clock"]
    assert (result.late_jobs, top.late_jobs) == (0, 0)
    assert fixed.late_jobs > 0
    assert result.value < fixed.value < top.value

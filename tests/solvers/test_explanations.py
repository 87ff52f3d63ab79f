import pytest

import pulseplan as pp
from pulseplan.solvers.explain.proofs import prove_impossible
from pulseplan.solvers.problem.instance import Instance

from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import random_campaign, random_schedule

pytestmark = pytest.mark.usefixtures("_compiled")
X = [job("x", 2 * HOUR_S)]


@pytest.mark.parametrize(
    ("jobs", "settings", "expected"),
    [
        (X, {"node_type": {"limit_c": 29}}, "job x cannot stay under 29 C on any node even at 700 MHz"),
        (
            [job("x", HOUR_S, nodes=2)],
            {"nodes": "n[1-2]", "rack": {"inlet_offset_c": [0, 55]}},
            "job x cannot stay under 80 C on 2 nodes even at 700 MHz",
        ),
        (X, {"site": {"power_cap_w": 99}}, "job x cannot stay under the power cap of 99 W in site hall"),
        (
            X,
            {"site": {"inlet_limit_c": 25, "recirculation_k_per_w": [[0.1]]}},
            "job x cannot keep the inlet under 25 C",
        ),
        (X, {"slots": 1}, "job x cannot finish by the horizon of 3600 s"),
        ([job("x", 60, release_s=1e9)], {}, "job x cannot finish by the horizon of 28800 s"),
        (
            [job("p", HOUR_S), job("x", HOUR_S, after="p", deadline_s=7000)],
            {"deadlines": "hard"},
            "job x cannot finish by its hard deadline at 7000 s: it cannot start before 3600 s because of the jobs in",
        ),
        (
            [job("x", 5 * HOUR_S), job("y", 5 * HOUR_S)],
            {},
            "it fits alone, but not with the other jobs inside the horizon of 28800 s",
        ),
        (X, {"signals": {"power_cap_w": [300, 0] * 4}}, "inside the horizon of 28800 s only without the power cap"),
        ([job("x", 6 * HOUR_S)], {"node_type": {"limit_c": 40}}, "only without the temperature limit of 40 C"),
        (
            [job(name, HOUR_S, deadline_s=HOUR_S) for name in "xy"],
            {"deadlines": "hard"},
            "not with the other jobs by its deadline",
        ),
        (
            [job("x", HOUR_S, deadline_s=HOUR_S)],
            {"deadlines": "hard", "node_type": {"limit_c": 40}},
            "by its deadline only without the temperature limit of 40 C",
        ),
        (X, {"node_type": {"limit_c": 29, "host_idle_w": 1}}, "job x cannot stay under 29 C"),
    ],
)
def test_an_impossible_campaign_names_the_job_and_the_limit(jobs, settings, expected):
    result = pp.plan(plain_campaign(jobs, **settings), iterations=2)
    assert not result.valid
    assert expected in result.explanation


def test_a_job_that_ends_before_its_sink_is_hot_is_not_called_impossible():
    assert pp.plan(plain_campaign([job("x", 10)], slot_s=10, node_type={"limit_c": 26}), iterations=2).valid


def test_a_hopeless_soft_deadline_only_makes_the_job_late():
    result = pp.plan(plain_campaign([job("x", HOUR_S, release_s=HOUR_S, deadline_s=60)]), iterations=2)
    assert (result.valid, result.late_jobs, result.replay.total_lateness_s) == (True, 1, 2 * HOUR_S - 60)


def test_no_blind_try_disproves_a_proof():
    campaigns = [random_campaign(seed) for seed in range(300)]
    impossible = [campaign for campaign in campaigns if prove_impossible(Instance(campaign))]
    assert impossible
    for campaign in impossible:
        assert not any(pp.replay(campaign, random_schedule(campaign, attempt)).valid for attempt in range(20))


def test_with_no_time_to_search_only_the_job_that_was_left_out_is_named():
    jobs = [job("first", HOUR_S), job("long", 8 * HOUR_S), job("last", HOUR_S)]
    explanation = pp.plan(plain_campaign(jobs), time_limit=1e-3).explanation
    assert [name for name in ("first", "long", "last") if f"job {name}" in explanation] == ["long"]
    assert "a longer time limit" in explanation

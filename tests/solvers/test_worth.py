"""What one more node, degree or kilowatt is said to be worth."""

import pytest

import pulseplan as pp
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.explain.review import review_time_s
from pulseplan.solvers.explain.worth.estimates import estimate_worth
from pulseplan.solvers.explain.worth.relaxations import list_relaxations
from pulseplan.solvers.levers.lowering import lowered_defaults
from pulseplan.solvers.search.evaluated import Evaluated

from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import random_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
PAIR = [job(name, HOUR_S, deadline_s=HOUR_S) for name in "xy"]


def savings(worth):
    return {each.resource: (each.method, each.late_jobs, each.lateness_s, each.value) for each in worth}


def planned(jobs, **settings):
    return savings(pp.plan(plain_campaign(jobs, **settings), iterations=5).findings.worth)


def test_a_node_that_saves_a_deadline_may_cost_energy():
    worth = planned(
        [job(name, HOUR_S, deadline_s=1.5 * HOUR_S) for name in "xy"], node_type={"clocks_mhz": [700, 1400]}
    )
    assert worth["node"][:3] == ("replan", 1, HOUR_S / 2)
    assert worth["degree"] == ("cannot_bind", 0, 0, 0)
    assert "kilowatt" not in worth


def test_a_node_lets_jobs_slow_down():
    worth = planned([job(name, HOUR_S, deadline_s=2 * HOUR_S) for name in "xy"])
    assert worth["node"] == ("replan", 0, 0, pytest.approx(0.2))


@pytest.mark.parametrize(("limit_c", "saved"), [(49.5, (1, HOUR_S, pytest.approx(-0.1))), (48.5, (0, 0, 0))])
def test_a_degree_helps_only_if_it_opens_a_clock(limit_c, saved):
    assert planned(PAIR[:1], node_type={"limit_c": limit_c})["degree"] == ("replan", *saved)


def test_a_kilowatt_lets_jobs_share_the_cheap_hours():
    signals = {"price_per_kwh": [1, 1] + [3] * 6}
    jobs = [job(name, HOUR_S) for name in "xy"]
    worth = planned(jobs, nodes="n[1-2]", objective="cost", signals=signals, site={"power_cap_w": 100})
    assert worth["kilowatt"] == ("replan", 0, 0, pytest.approx(0.4))
    assert worth["node"] == ("cannot_bind", 0, 0, 0)


def test_makespan_is_saved_in_seconds():
    assert planned([job(name, HOUR_S) for name in "xy"], objective="makespan")["node"][3] == pytest.approx(HOUR_S)


@pytest.mark.parametrize(("time_limit", "kept_s"), [(1, 0.15), (4, 0.4), (100, 3), (None, 0)])
def test_a_short_run_keeps_enough_time_for_estimates_but_most_for_the_solver(time_limit, kept_s):
    assert review_time_s(pp.Stop(time_limit)) == pytest.approx(kept_s, abs=0.05)


def estimated(campaign, certificate, stop):
    hasty = pp.plan(campaign, "easy")
    return savings(
        estimate_worth(
            lowered_defaults(campaign)[0], Evaluated(hasty.schedule, hasty.replay), certificate, 1, stop, 0.0
        )
    )


def test_what_the_solver_left_undone_does_not_pass_for_worth():
    campaign = plain_campaign([job(name, HOUR_S) for name in "xy"])
    assert estimated(campaign, Certificate(), pp.Stop(iterations=5))["node"][3] in (None, 0)


@pytest.mark.parametrize(
    ("lower_bound", "expected"), [(29.5, ("shadow_price", 0, 0, 7)), (20, ("no_time",) + (None,) * 3)]
)
def test_prices_count_only_for_a_plan_near_their_bound(lower_bound, expected):
    campaign = plain_campaign([job(f"j{index}", HOUR_S) for index in range(100)], nodes="n[1-20]")
    certificate = Certificate(lower_bound=lower_bound, node_worth={(0, 0): 7.0})
    assert estimated(campaign, certificate, pp.Stop(0))["node"] == expected


@pytest.mark.parametrize("seed", range(12))
def test_a_plan_stays_valid_and_keeps_its_value_with_one_more(seed):
    campaign = random_campaign(seed)
    result = pp.plan(campaign, "easy")
    for relaxation in list_relaxations(lowered_defaults(campaign)[0], Certificate()):
        relaxed = pp.replay(relaxation.relax(), result.schedule)
        assert len(relaxed.violations) == len(result.replay.violations)
        assert relaxed.value == pytest.approx(result.replay.value, nan_ok=True)


def test_iterations_give_the_same_findings_on_any_number_of_threads():
    jobs = [job(f"j{index}", (1 + index % 3) * HOUR_S, deadline_s=(3 + index % 7) * HOUR_S) for index in range(20)]
    campaign = plain_campaign(jobs, slots=40, nodes="n[1-4]", site={"power_cap_w": 800})
    one, two = (pp.plan(campaign, iterations=10, threads=threads).findings for threads in (1, 2))
    assert one == two
    assert one.why_late
    assert any(worth.late_jobs for worth in one.worth)

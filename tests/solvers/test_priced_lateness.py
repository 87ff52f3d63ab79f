"""`[weights] lateness_s`: lateness is part of the value, and does not rank before it."""

import json

import numpy as np
import pytest
from enumeration import enumerated

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.solvers.bounds import proving

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of, starts_h
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
SEARCHES = ["auto", "ga", "aco", "ga-serial", "local", "milp"]
# The searches cannot reach the optimum of these seeds. They count a job against the limits for the whole of its last
# slot, and for 7 they try only some limits on the makespan.
OUT_OF_REACH = {5, 6, 7, 16, 17}


def priced(per_hour, figure="cost"):
    return {"objective": "weighted", "weights": {figure: 1, "lateness_s": per_hour / HOUR_S}}


def dear_first_hour(per_hour, weight=2, **settings):
    """An hour of work, due after the first hour, in which power costs 10 a kWh. It costs 1 after that.

    On time it costs 3. An hour late at the top clock it costs 0.3, and two hours late at the low clock 0.2.
    """
    jobs = [job("a", HOUR_S, deadline_s=HOUR_S, weight=weight)]
    return plain_campaign(jobs, slots=5, signals={"price_per_kwh": [10, 1, 1, 1, 1]}, **priced(per_hour) | settings)


@pytest.mark.parametrize("solver", SEARCHES)
@pytest.mark.parametrize(("per_hour", "late_h", "value"), [(2, 0, 3), (0.5, 1, 0.3 + 1), (0.01, 2, 0.2 + 0.04)])
def test_a_job_is_as_late_as_pays_and_the_bound_proves_it(solver, per_hour, late_h, value):
    result = pp.plan(dear_first_hour(per_hour), solver, iterations=2)
    assert (result.replay.total_lateness_s, result.value) == pytest.approx((late_h * HOUR_S, value))
    assert result.lower_bound <= result.value
    assert result.gap < 1e-5


@pytest.mark.parametrize("solver", ["ga", "aco", "ga-serial"])
def test_a_population_alone_weighs_the_price(solver):
    result = pp.plan(dear_first_hour(0.5), solver, iterations=3, local_search=False, seeding=False)
    assert result.value == pytest.approx(1.3)


@pytest.mark.parametrize("seed", some([9, 11, 12, *range(9), 10, *range(13, 18)], 3))
def test_the_searches_reach_the_enumerated_optimum_and_no_bound_passes_it(seed, monkeypatch):
    campaign, best, _ = enumerated(seed, priced=True)
    for solver in ("auto", "local"):
        result = pp.plan(campaign, solver, iterations=10, threads=1)
        assert result.valid == (best is not None)
        if best:
            assert result.value == pytest.approx(best.value, rel=0.1 if seed in OUT_OF_REACH else 1e-6)
            assert result.lower_bound <= best.value + 1e-12 * abs(best.value)
    exact = pp.plan(campaign, "milp", iterations=20, threads=1)
    assert not best or (exact.value, exact.lower_bound) == pytest.approx((best.value, best.value), rel=1e-5)
    monkeypatch.setattr(proving, "entries_within", lambda _: 40)  # each entry then stands for several windows
    assert not best or pp.lower_bound(campaign) <= best.value + 1e-12 * abs(best.value)


def test_the_model_prices_the_lateness_that_a_users_constraint_causes():
    model = pp.build_model(dear_first_hour(2))
    model.pyomo.running["a", 0].fix(0)
    result = model.solve(iterations=20)
    assert (result.late_jobs, result.value, result.lower_bound) == pytest.approx((1, 0.3 + 4, 0.3 + 4))


def test_lateness_alone_is_weighted_tardiness():
    """With both jobs due at once, Smith's rule runs the heavier hour first: 3 * 1 + 1 * 3 hours."""
    jobs = [job("long", 2 * HOUR_S, deadline_s=0), job("short", HOUR_S, deadline_s=0, weight=3)]
    result = pp.plan(plain_campaign(jobs, objective="weighted", weights={"lateness_s": 1}), iterations=2)
    assert (result.value, result.baselines["top_clock"].value) == pytest.approx((6 * HOUR_S, 11 * HOUR_S))
    assert 4.99 * HOUR_S < result.lower_bound <= result.value


def test_a_parent_leaves_time_for_its_child_and_a_job_in_segments_is_charged_once():
    jobs = [job("parent", HOUR_S), job("child", 2 * HOUR_S, after="parent", deadline_s=2 * HOUR_S, restart_s=0)]
    campaign = plain_campaign(jobs, site={"max_walltime_s": 1.5 * HOUR_S}, **priced(1, "energy_kwh"))
    result = pp.plan(campaign, iterations=2)
    assert result.value == pytest.approx(0.9 + 1)
    assert 1.5 < result.lower_bound <= result.value


@pytest.mark.parametrize("per_hour", [1, 1000])
def test_the_bound_counts_the_lateness_of_a_queue_at_any_price(per_hour):
    """Six jobs of an hour are due after one. In any order they are 0 + 1 + ... + 5 hours late at the top clock."""
    jobs = [job(name, HOUR_S, deadline_s=HOUR_S) for name in "abcdef"]
    best = 6 * 0.3 + 15 * per_hour
    assert 0.9 * best < pp.lower_bound(plain_campaign(jobs, **priced(per_hour, "energy_kwh"))) <= best


def test_hard_deadlines_still_forbid_lateness():
    assert pp.plan(dear_first_hour(0.01, deadlines="hard"), iterations=2).value == pytest.approx(3)


def test_the_baselines_the_files_and_the_simulator_charge_for_lateness(tmp_path):
    result = pp.plan(pp.load(write_campaign(dear_first_hour(0.5), tmp_path)), iterations=2)
    result.write(tmp_path / "plan")
    summary = json.loads((tmp_path / "plan/summary.json").read_text())
    assert summary["terms"] == pytest.approx({"cost": 0.3, "lateness_s": 2 * HOUR_S})
    assert (summary["late_jobs"], summary["lateness_cost"], summary["why_late"]) == (1, pytest.approx(1), [])
    fixed = summary["baselines"]["best_fixed_clock"]
    assert (fixed["clock_mhz"], fixed["value"], fixed["lateness_cost"]) == pytest.approx((700, 1.1 + 1, 1))
    assert pp.plan(dear_first_hour(2), "easy").baselines["best_fixed_clock"].clock_mhz == 1400
    page = (tmp_path / "plan/report.html").read_text()
    assert "<td>1 (adds 1)</td>" in page
    assert "without late jobs" not in page
    assert pp.simulate(result.campaign, result.schedule, runs=1).runs["value"][0] == pytest.approx(1.3, rel=0.01)


@pytest.mark.parametrize(("per_hour", "start_h", "new_start_h"), [(0.5, 0, 1), (2, 1, 0)])
def test_a_replan_moves_a_job_across_its_deadline_either_way(per_hour, start_h, new_start_h):
    earlier = schedule_of(("a", "n1", start_h * HOUR_S, (start_h + 1) * HOUR_S, 1400))
    replanned = pp.replan(dear_first_hour(per_hour), earlier, 0, iterations=3)
    assert starts_h(replanned.result.replay) == {"a": new_start_h}


def test_a_comparison_ranks_by_value_alone():
    table = pp.compare(dear_first_hour(0.5), ["easy", "pulse", "local"], iterations=2)
    assert pp.paired(table).loc["local", ["more_late_jobs", "wins"]].tolist() == [1, 1]
    assert table["history"][2][-1][1:] == pytest.approx((1.3, 1))


def test_what_cannot_take_the_price_says_so():
    campaign = dear_first_hour(1)
    with pytest.raises(pp.InputError, match="a price on lateness"):
        pp.plan(campaign, "rl")
    with pytest.raises(pp.InputError, match="weighted objective"):
        pp.Decoder(campaign).score(np.zeros((1, 1, 5)))

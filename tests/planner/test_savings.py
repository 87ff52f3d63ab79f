"""What a saving counts, and what stands beside it."""

import json

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.cli.summaries import describe_plan
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.models.held_rates import held_rates

from plain_campaign import HOUR_S, START, job, plain_campaign, schedule_of, starts_h

pytestmark = [pytest.mark.usefixtures("_compiled"), pytest.mark.filterwarnings("ignore:.*values hold until then")]
IDLE_100_W = {"host_w": 100, "host_idle_w": 100}


def hourly(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(time=pd.date_range(START, periods=len(frame), freq="h"))


def priced(jobs, prices, signal="price_per_kwh", objective="cost", **settings):
    """A day, with figures for as many hours as there are prices."""
    campaign = plain_campaign(jobs, **{"slots": 24} | settings)
    return pp.vary(campaign, signals={"hall": hourly(**{signal: prices})}, objective=objective)


def given(*pulses):
    schedule = schedule_of(*((name, "n1", a * HOUR_S, b * HOUR_S, mhz) for name, a, b, mhz in pulses))
    return lambda *_: schedule


def saved(result, baseline="top_clock"):
    return result.summary()["baselines"][baseline]["saving"]


def shown(result):
    return " ".join(describe_plan(result).split())


def test_every_saving_stands_beside_the_waits(tmp_path):
    jobs = [job("a", HOUR_S), job("b", HOUR_S, release_s=0.5 * HOUR_S)]
    result = pp.plan(priced(jobs, [1] * 10 + [0.5] * 14), given(("a", 10, 12, 700), ("b", 20, 22, 700)))
    result.write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    waits_h = [
        (each["mean_wait_s"] / HOUR_S, each["max_wait_s"] / HOUR_S)
        for each in (summary, *summary["baselines"].values())
    ]
    assert waits_h == [(14.75, 19.5), (0.25, 0.5), (0.75, 1.5)]
    assert "this plan 0.2 0 14.8 h 19.5 h top clock (1400 MHz) 0.6 0 15 min 30 min 66.7%" in shown(result)
    page = " ".join((tmp_path / "report.html").read_text().split())
    assert "<b>14.8 h on average and 19.5 h at most</b> for their start, against 15 min on average and 30 min" in page


def test_fronts_and_comparisons_give_the_waits_too():
    campaign = priced([job("a", HOUR_S)], [1] * 5 + [0.1] * 2 + [1] * 17)
    assert pp.compare(campaign, ["easy", "ga"], iterations=2)["max_wait_s"].tolist() == [0, 5 * HOUR_S]
    assert pp.front(campaign, ("cost", "makespan"), iterations=3).to_frame()["mean_wait_s"][0] == 5 * HOUR_S


@pytest.mark.parametrize("slots", [2, 8, 100])
def test_the_share_of_the_facility_does_not_depend_on_the_horizon(slots):
    result = pp.plan(plain_campaign([job("a", HOUR_S)], slots=slots, node_type=IDLE_100_W), given(("a", 0, 2, 700)))
    # The plan needs two hours, in which the empty cluster takes 0.2 kWh. The top clock adds 0.3 kWh.
    assert saved(result)["share_of_facility"] == pytest.approx(0.1 / 0.5)


def test_the_facility_is_counted_until_a_baseline_ends_past_the_horizon():
    result = pp.plan(plain_campaign([job("a", 3 * HOUR_S)], slots=3, node_type=IDLE_100_W), "easy")
    assert saved(result, "best_fixed_clock")["share_of_facility"] == pytest.approx(-0.3 / (0.6 + 0.6))


@pytest.mark.parametrize("slots", [4, 40])
def test_cooling_saved_on_idle_nodes_is_shown_apart(slots, tmp_path):
    site = {"supply_c": 15, "supply_range_c": [15, 25], "cop": None}
    campaign = plain_campaign([job("a", HOUR_S)], slots=slots, nodes="n[1-10]", node_type=IDLE_100_W, site=site)
    result = pp.plan(campaign, iterations=2)
    cold, warm = 1 + 1 / 2.0, 1 + 1 / 4.728  # the facility's watts for a node's watt
    for baseline, kwh in (("top_clock", 0.3), ("best_fixed_clock", 0.2)):
        assert saved(result, baseline)["share_of_value"] == pytest.approx(1 - 0.2 * warm / (kwh * cold))
        assert saved(result, baseline)["on_idle_nodes"] == pytest.approx(slots * (cold - warm))
    note = f"saves {slots * (cold - warm):.4g} kWh in cooling the idle nodes"
    result.write(tmp_path)
    assert note in shown(result)
    assert note in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("solver", ["auto", "ga", "aco", "milp"])
@pytest.mark.parametrize(
    ("signal", "objective", "last", "value"),
    [
        ("price_per_kwh", "cost", 0.1, 0.23),
        ("price_per_kwh", "cost", -1, -0.1),
        ("carbon_g_per_kwh", "carbon", 0.1, 23e-5),
    ],
)
def test_hours_without_figures_attract_no_work(solver, signal, objective, last, value):
    result = pp.plan(priced([job("a", 2 * HOUR_S)], [1] * 5 + [last], signal, objective), solver, iterations=5)
    assert (result.replay.makespan_s, result.value) == (6 * HOUR_S, pytest.approx(value))
    assert saved(result)["without_figures"] == 0
    assert "end at 2025-01-01 06:00 UTC. No job runs there after that" in shown(result)


def test_the_bound_and_the_baselines_keep_their_definitions():
    campaign = priced([job("a", 4 * HOUR_S)], [1] * 5 + [0.1])
    result = pp.plan(campaign, iterations=5)
    held = pp.replay(campaign, given(("a", 5, 13, 700))())
    assert result.lower_bound <= held.value + 1e-9 == pytest.approx(0.08)
    assert result.baselines["best_fixed_clock"].value == pytest.approx(0.5 + 3 * 0.01)
    assert result.value == pp.replay(campaign, result.schedule).value


@pytest.mark.parametrize("is_replan", [False, True])
@pytest.mark.parametrize("runtime_h", [2.01, 1.4])
def test_a_job_does_not_run_a_moment_past_the_figures(runtime_h, is_replan):
    # It would be cheapest to fill the last hour at the top clock, and do the last of the work afterwards.
    campaign = priced([job("a", runtime_h * HOUR_S)], [1] * 5 + [0.1])
    if is_replan:
        result = pp.replan(campaign, pp.plan(campaign, "easy").schedule, 0, iterations=5).result
    else:
        result = pp.plan(campaign, iterations=5)
    assert 5 * HOUR_S < result.replay.makespan_s <= 6 * HOUR_S


def test_a_job_is_not_hurried_if_it_is_cheaper_even_at_the_highest_known_price():
    result = pp.plan(priced([job("a", 6 * HOUR_S)], [1] * 6), iterations=5)
    assert (result.replay.makespan_s, result.value) == (12 * HOUR_S, pytest.approx(1.2))
    assert "use 0.6 kWh there after that" in shown(result)


def test_a_front_keeps_to_the_known_hours():
    front = pp.front(priced([job("a", 2 * HOUR_S)], [1] * 5 + [0.1]), ("cost", "makespan"), iterations=5)
    assert front.to_frame()["makespan_s"].max() == 6 * HOUR_S


def test_a_site_without_figures_does_not_draw_work_from_one_that_has_them():
    campaign = pp.build_campaign(
        {
            **{"format": 1, "start": START, "slot_s": HOUR_S, "horizon_s": 12 * HOUR_S, "objective": "cost"},
            "node_types": {"a100": {"profile": "a100"}},
            "sites": {
                name: {"supply_c": 20, "racks": [{"name": "r", "type": "a100", "nodes": name}]}
                for name in ("short", "whole")
            },
        },
        jobs=pd.DataFrame([job("a", HOUR_S, app="mixed", release_s=3 * HOUR_S)]),
        signals={"short": hourly(price_per_kwh=[0.1, 0.1]), "whole": hourly(price_per_kwh=[0.5] * 12)},
    )
    assert set(pp.plan(campaign, iterations=3).schedule.to_frame()["nodes"]) == {"whole"}


def test_a_deadline_still_ranks_above_the_end_of_the_figures():
    jobs = [job("loose", 2 * HOUR_S), job("urgent", 2 * HOUR_S, deadline_s=2 * HOUR_S)]
    result = pp.plan(priced(jobs, [1, 0.5]), iterations=5)
    assert (result.late_jobs, starts_h(result.replay)["urgent"]) == (0, 0)


def test_work_moved_past_the_figures_earns_no_saving():
    result = pp.plan(priced([job("a", HOUR_S)], [1, 1, 0.1]), given(("a", 9, 10, 1400)))
    assert (result.value, saved(result)["amount"]) == pytest.approx((0.03, 0))
    assert saved(result)["without_figures"] == pytest.approx(0.27)
    assert "use 0.3 kWh there after that" in shown(result)
    assert "leave out 0.27 against the top clock" in shown(result)


def test_only_what_is_saved_in_known_hours_counts():
    jobs = [job("now", HOUR_S), job("later", HOUR_S, release_s=10 * HOUR_S)]
    result = pp.plan(priced(jobs, [1, 1, 1, 0.5]), given(("now", 0, 2, 700), ("later", 10, 12, 700)))
    assert (saved(result)["amount"], saved(result)["without_figures"]) == pytest.approx((0.1, 0.05))


def test_a_loss_that_rests_on_the_held_price_is_left_out_too():
    # The slow clock costs 0.1 + 0.01 and then 0.02 at the held price, which would be 0.2 at the highest known one.
    result = pp.plan(priced([job("a", 2 * HOUR_S)], [1, 0.1]), given(("a", 0, 2, 1400)))
    slow = saved(result, "best_fixed_clock")
    assert (result.value, slow["amount"], slow["without_figures"]) == pytest.approx((0.33, -0.02, -0.18))
    assert "leave out a loss of 0.18 against the best fixed clock" in shown(result)


@pytest.mark.parametrize("prices", [[0.5], [1] * 23 + [0.5]])
def test_a_constant_and_a_last_row_that_reaches_the_horizon_are_figures(prices):
    assert held_rates(priced([job("a", HOUR_S)], prices)) == []


@pytest.mark.parametrize(("now_h", "known_slots"), [(1, 5), (8, 0)])
def test_a_written_replan_still_knows_where_its_figures_end(now_h, known_slots, tmp_path):
    campaign = priced([job("a", HOUR_S, release_s=9 * HOUR_S)], [1] * 5 + [0.1])
    rest = pp.replan(campaign, pp.plan(campaign, "easy").schedule, now_h * HOUR_S, iterations=1).result.campaign
    [rate] = held_rates(pp.load(write_campaign(rest, tmp_path)))
    assert (rate.first_slot, rate.last) == (known_slots, 0.1)


@pytest.mark.parametrize(
    ("hours", "known_slots"), [([0, 1, 2, 12], 13), ([0, 4, 8, 9], 10), ([0, 6], 12), ([-18, -12, -6, 0.5, 1, 7], 13)]
)
def test_a_last_row_lasts_no_longer_than_the_usual_step_also_once_written(hours, known_slots, tmp_path):
    times = pd.Timestamp(START) + pd.to_timedelta(hours, unit="h")
    prices = pd.DataFrame({"time": times, "price_per_kwh": [1] * (len(hours) - 1) + [0.1]})
    campaign = pp.vary(plain_campaign([job("a", HOUR_S)], slots=24), signals={"hall": prices}, objective="cost")
    for each in (campaign, pp.load(write_campaign(campaign, tmp_path))):
        [rate] = held_rates(each)
        assert (rate.first_slot, rate.last) == (known_slots, 0.1)


def test_a_saving_at_negative_prices_is_shown_as_an_amount(tmp_path):
    result = pp.plan(priced([job("a", HOUR_S)], [1] * 2 + [-1] * 22), given(("a", 2, 3, 1400)))
    result.write(tmp_path)
    assert (saved(result)["share_of_value"], saved(result)["share_of_facility"]) == (None, None)
    assert "top clock (1400 MHz) 0.3 0 0 s 0 s 0.6 -" in shown(result)
    page = " ".join((tmp_path / "report.html").read_text().split())
    assert "top clock, the plan saves <b>0.6</b>. No share is given" in page

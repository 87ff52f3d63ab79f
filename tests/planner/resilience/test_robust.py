import json

import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
ERRORS = pp.Disturbances(runtime_error=0.1, thermal_error_k=3)


def test_an_open_loop_plan_gets_a_buffer_and_says_what_that_costs():
    campaign = plain_campaign([job("a", HOUR_S, deadline_s=2 * HOUR_S)])
    result = pp.plan_robustly(campaign, ERRORS, "ga", controller="follow", iterations=2)
    robustness = result.robustness
    assert (robustness["reached"], robustness["time_buffer"]) == (True, 0.1)
    assert robustness["value_without_margins"] == pytest.approx(0.2)
    assert robustness["cost_of_safety"] == pytest.approx(result.value - 0.2)
    assert result.value > 0.21
    assert robustness["tried"][0]["deadlines_met"] == pytest.approx(0.5, abs=0.15)
    assert pp.replay(campaign, result.schedule).value == result.value
    assert pp.simulate(campaign, result.schedule, ERRORS, controller="follow", seed=7).deadlines_met == 1


def test_a_thermal_margin_moves_a_job_to_the_cooler_node_or_a_lower_clock():
    campaign = plain_campaign([job("a", HOUR_S)], node_type={"limit_c": 51}, objective="makespan")
    result = pp.plan_robustly(campaign, pp.Disturbances(thermal_error_k=3), "ga", controller="follow", iterations=2)
    assert result.robustness["tried"][0]["throttled_runs"] > 10
    assert result.robustness["simulation"]["throttled_runs"] == 0
    assert set(result.schedule.pulses["clock_mhz"]) == {700}


def test_the_tracker_needs_no_margin_where_it_can_make_up_time():
    result = pp.plan_robustly(plain_campaign([job("a", HOUR_S, deadline_s=2 * HOUR_S)]), ERRORS, "ga", iterations=2)
    assert (result.robustness["reached"], result.robustness["cost_of_safety"]) == (True, 0)


def before_a_low_cap(column="runtime_s", **node_type):
    """Prices fall, so the job is planned to end just as the cap drops below what it needs."""
    signals = {"power_cap_w": [400] * 24 + [50] * 16 + [400] * 24, "price_per_kwh": [1 - n / 100 for n in range(64)]}
    settings = {"node_type": {"clocks_mhz": [1400]} | node_type, "curve": {"speed": [1.0], "gpu_w": [300]}}
    jobs = [job("a", None, deadline_s=8 * HOUR_S) | {column: 4 * HOUR_S}]
    campaign = plain_campaign(jobs, slots=64, slot_s=900, signals=signals, objective="cost", **settings)
    return pp.plan_robustly(campaign, pp.Disturbances(runtime_error=0.1), iterations=2)


def test_an_early_start_needs_no_margin_to_beat_a_low_cap():
    robustness = before_a_low_cap().robustness
    assert (robustness["reached"], robustness["cost_of_safety"], robustness["simulation"]["cap_wait_s"]) == (True, 0, 0)


@pytest.mark.parametrize("column", ["runtime_s", "runtime_s.box"])
def test_a_job_that_would_sit_out_a_low_cap_is_planned_well_before_its_fall(column):
    result = before_a_low_cap(column, bandwidth_gb_per_s=100)  # which rules out an early start
    robustness = result.robustness
    assert robustness["tried"][0]["deadlines_met"] == 0  # it was planned to end at the fall, at 6 h
    assert (robustness["reached"], robustness["cap_lead_s"]) == (True, 1800)
    assert result.schedule.pulses["start_s"].min() == HOUR_S  # 4.4 h, to end by 5.5 h
    assert robustness["simulation"]["cap_wait_s"] == 0


def test_a_share_that_cannot_be_reached_is_a_warning_and_not_a_failure():
    with pytest.warns(pp.PulseplanWarning, match="no plan was shown to reach 98.0%"):
        result = pp.plan_robustly(plain_campaign([job("a", HOUR_S, deadline_s=HOUR_S)]), ERRORS, "ga", iterations=1)
    assert (result.valid, result.late_jobs, result.robustness["reached"]) == (True, 0, False)


def test_the_command_reports_the_margins_and_refuses_half_a_request(run, tmp_path):
    run("example", "c", "--kind", "width")
    outcome = run(
        "plan", "c", "--out", "p", "--robust", "--runtime-error", 0.05, "--deadline-share", 0.5, "--iterations", 1
    )
    assert "cost of safety" in outcome.out
    assert "cost of safety" in (tmp_path / "p/report.html").read_text()
    assert json.loads((tmp_path / "p/summary.json").read_text())["robustness"]["simulation"]["runs"] == 100
    assert "add --robust" in run("plan", "c", "--out", "p", "--runtime-error", 0.1).err
    assert "errors to expect" in run("plan", "c", "--out", "p", "--robust").err

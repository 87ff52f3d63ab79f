"""Under `max_walltime_s` a job is slowed only as far as its wall time still fits.

Two hours of work take 0.6 kWh in 2 h, 0.5 kWh in 3 h, and 0.4 kWh in 4 h.
"""

import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from wall_times import needlessly_slowed

import pulseplan as pp

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign, schedule_of
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
SEARCHES = ["auto", "ga", "ga-serial", "aco", "milp"]
THREE_CLOCKS = {
    "node_type": {"clocks_mhz": [700, 1100, 1400]},
    "curve": {"speed": [0.5, 0.8, 1.0], "gpu_w": [100, 200, 300]},
}


def limited(limit_h, jobs=None, **settings):
    return plain_campaign(jobs or [job("a", 2 * HOUR_S)], site={"max_walltime_s": limit_h * HOUR_S}, **settings)


def hours(result):
    jobs = result.replay.jobs
    return pytest.approx(((jobs["finish_s"] - jobs["start_s"]) / HOUR_S).tolist())


@pytest.mark.parametrize("solver", SEARCHES)
def test_each_job_is_slowed_as_far_as_its_own_limit_allows(solver):
    own_limits_h = {"usual": math.nan, "modest": 3, "generous": 6, "unlimited": math.inf}
    jobs = [job(name, 2 * HOUR_S, time_limit_s=own_h * HOUR_S) for name, own_h in own_limits_h.items()]
    result = pp.plan(limited(6, jobs, nodes="n[1-4]", slots=4), solver, iterations=20)
    assert hours(result) == [3, 4, 2, 2]
    assert result.value == pytest.approx(0.5 + 0.4 + 0.6 + 0.6)
    assert result.lower_bound <= 4 * 0.4 + 1e-9  # which a valid schedule has


@pytest.mark.parametrize("solver", [*SEARCHES, "easy", "index", "pulse", "split"])
def test_a_job_without_room_at_the_top_clock_is_not_slowed(solver):
    result = pp.plan(limited(3.9, node_type={"limit_c": 53}), solver, iterations=2)
    assert (result.valid, hours(result)) == (True, [2])


def test_the_thermostat_slows_a_job_only_as_far_as_it_may():
    assert hours(pp.plan(limited(5, [job("a", 2.25 * HOUR_S)], node_type={"limit_c": 53}), "pulse")) == [2.5]
    assert hours(pp.plan(limited(6, [job("a", 2.25 * HOUR_S)], node_type={"limit_c": 53}), "pulse")) == [2.75]


@pytest.mark.parametrize(
    ("line", "length_h"), [("#SBATCH --time=03:00:00", 4), ("#SBATCH --time=06:00:00", 2), ("", 3)]
)
def test_a_scripts_limit_counts_and_the_export_covers_it(line, length_h, tmp_path):
    (script := tmp_path / "a.sh").write_text(f"#!/bin/sh\n{line}\ntrue\n")
    campaign = limited(6, [job("a", 2 * HOUR_S, script=str(script))], start="2100-01-01T00:00Z")
    result = pp.plan(campaign, "ga", iterations=2)
    assert hours(result) == [length_h]
    pp.export(campaign, result.schedule, "slurm", tmp_path / "out")
    [entry] = json.loads((tmp_path / "out/plan.json").read_text())["jobs"]
    assert entry["walltime_s"] == 6 * HOUR_S  # 1.5, 3 and 2 times the planned length


def test_the_limit_counts_in_whole_minutes():
    assert hours(pp.plan(limited(6.01, [job("a", 2 * HOUR_S + 5)]), "ga", iterations=2)) == [2.5 + 5 / HOUR_S]


@pytest.mark.parametrize("solver", [*SEARCHES, "easy", "index", "pulse", "split"])
def test_a_job_that_heat_slows_anyway_is_planned(solver):
    result = pp.plan(limited(5, node_type={"limit_c": 40}), solver, iterations=2)
    assert (result.valid, hours(result)) == (True, [4])


@pytest.mark.parametrize("solver", ["auto", "milp"])
def test_a_job_that_the_cap_slows_anyway_is_in_time_and_no_slower(solver):
    jobs, signals = [job("a", 2 * HOUR_S, deadline_s=4 * HOUR_S)], {"power_cap_w": [300, 100, 300, 100, 300, 300]}
    result = pp.plan(limited(4, jobs, slots=6, signals=signals), solver, iterations=5)
    assert (result.late_jobs, hours(result)) == (0, [2.5])


def test_a_fixed_clock_is_raised_only_for_the_jobs_that_need_it():
    jobs = [job("short", HOUR_S), job("middle", 2 * HOUR_S), job("long", 4 * HOUR_S)]
    result = pp.plan(limited(6, jobs, nodes="n[1-3]", **THREE_CLOCKS), "easy", clock_mhz=700)
    assert result.schedule.pulses["clock_mhz"].tolist() == [700, 1100, 1400]
    fixed = result.baselines["best_fixed_clock"]
    assert (fixed.clock_mhz, fixed.value) == (700, pytest.approx(0.2 + 0.5 + 1.2))


@pytest.mark.parametrize("solver", ["auto", "ga", "milp"])
def test_a_cheaper_start_that_leaves_no_room_is_valid_but_not_kept(solver):
    campaign, slow = limited(6), schedule_of(("a", "n1", 0, 4 * HOUR_S, 700))
    assert pp.replay(campaign, slow).valid
    with pytest.warns(pp.PulseplanWarning, match=r"\(a\) are slowed too close to max_walltime_s in the schedule"):
        assert hours(pp.plan(campaign, solver, start_from=slow, iterations=5)) == [3]


@pytest.mark.parametrize("solver", ["auto", "milp"])
def test_where_only_slowed_jobs_fit_the_plan_is_valid_and_warns(solver):
    jobs = [job(name, HOUR_S) for name in "abc"]
    campaign = limited(2, jobs, nodes="n[1-3]", slots=2, signals={"power_cap_w": 300})
    with pytest.warns(pp.PulseplanWarning, match=r"3 job\(s\) \(a, b, c\).*no other valid plan"):
        result = pp.plan(campaign, solver, iterations=20)
    assert (result.valid, hours(result)) == (True, [2, 2, 2])


@pytest.mark.parametrize("solver", ["auto", "ga", "milp"])
def test_only_the_last_segment_hurries(solver):
    """Three slow hours are told when to stop. The last half hour of work has room to do all of it again."""
    campaign = limited(4, [job("a", 2 * HOUR_S, restart_s=0)], slots=5)
    result = pp.plan(campaign, solver, iterations=20)
    assert result.schedule.pulses["clock_mhz"].iloc[-1] == 1400
    assert result.value == pytest.approx(0.3 + 0.15)


def test_a_robust_plan_keeps_the_room():
    campaign = limited(6, [job("a", 2 * HOUR_S, time_limit_s=4 * HOUR_S, deadline_s=3 * HOUR_S)], slot_s=900, slots=24)
    result = pp.plan_robustly(campaign, pp.Disturbances(runtime_error=0.1), "ga", controller="follow", iterations=2)
    assert result.robustness["time_buffer"] > 0
    assert 2 * HOUR_S < result.replay.makespan_s < 3 * HOUR_S


def test_cutting_off_the_buffers_of_a_robust_plan_leaves_the_room():
    jobs = [job("a", 2 * HOUR_S, time_limit_s=4 * HOUR_S), job("b", HOUR_S, deadline_s=2 * HOUR_S)]
    campaign = limited(6, jobs, nodes="n[1-2]", slot_s=900, slots=24)
    errors = pp.Disturbances(runtime_error=0.2, thermal_error_k=3)
    result = pp.plan_robustly(campaign, errors, "ga", controller="follow", iterations=2)
    assert result.robustness["time_buffer"] > 0
    assert not needlessly_slowed(campaign, result.replay, pp.plan(campaign, "easy").replay)


def test_a_replan_hurries_a_waiting_job_but_not_a_running_one():
    campaign = limited(6, [job("running", 3 * HOUR_S), job("waiting", 2 * HOUR_S)], nodes="n[1-2]")
    slow = schedule_of(("running", "n1", 0, 6 * HOUR_S, 700), ("waiting", "n2", 2 * HOUR_S, 6 * HOUR_S, 700))
    new = pd.DataFrame([job("new", 2 * HOUR_S, time_limit_s=6 * HOUR_S)])
    assert hours(pp.replan(campaign, slow, HOUR_S, new_jobs=new, iterations=5).result) == [5, 3, 2]


def test_a_replan_does_not_slow_a_last_segment():
    campaign = limited(4, [job("a", 2 * HOUR_S, restart_s=0)])
    cut = schedule_of(("a", "n1", 0, 3 * HOUR_S, 700), ("a", "n1", 4 * HOUR_S, 5 * HOUR_S, 1400))
    assert hours(pp.replan(campaign, cut, 0, min_gain=0, iterations=5).result) == [3, 0.5]


def test_a_replan_without_news_keeps_a_slow_last_segment_that_has_room(example):
    campaign = example("width")
    assert pp.replan(campaign, pp.plan(campaign, iterations=5).schedule, 0, iterations=5).changes.empty


def test_a_replan_slows_jobs_where_nothing_else_is_valid():
    campaign = limited(2, [job(name, HOUR_S, deadline_s=2 * HOUR_S) for name in "abc"], nodes="n[1-3]")
    quick = schedule_of(*((name, f"n{at}", 0, HOUR_S, 1400) for at, name in enumerate("abc", start=1)))
    cap = pd.DataFrame({"time": [campaign.start], "power_cap_w": 300})
    with pytest.warns(pp.PulseplanWarning, match="no other valid plan"):
        result = pp.replan(replace(campaign, deadlines="hard"), quick, 0, signals=cap, iterations=20).result
    assert (result.valid, hours(result)) == (True, [2, 2, 2])


@pytest.mark.parametrize("seed", some([4, 5, 8, 11, 12, 13, 15, 16, 19, 21, 25, 27, 28, 29, 31, 32, 35, 36], 6))
def test_no_mix_of_levers_slows_a_job_into_the_limit(seed):
    """With these seeds the baseline is valid, and a cheaper plan breaks the rule."""
    others = ("widths checkpoints", "variants checkpoints", "divisible fans", "data cores widths", "")[seed % 5]
    campaign = lever_campaign(seed, levers=["walltime", *others.split()])
    top_clock, result = pp.plan(campaign, "easy"), pp.plan(campaign, iterations=1, seed=seed)
    assert result.valid
    assert result.late_jobs <= top_clock.late_jobs
    assert not needlessly_slowed(campaign, result.replay, top_clock.replay)

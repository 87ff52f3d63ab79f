"""What each controller is for, shown in the simulator beside the plan as it is."""

import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of

pytestmark = pytest.mark.usefixtures("_compiled")
FEEDBACK = ["thermostat", "tracker", "learned"]
BOX = {"clocks_mhz": [700, 1000, 1200, 1400]}
CURVE = {"speed": [0.5, 0.7, 0.85, 1.0], "gpu_w": [100, 150, 210, 300]}


def box(jobs, node_type=None, curve=CURVE, **settings):
    return plain_campaign(jobs, node_type=BOX | (node_type or {}), curve=curve, **settings)


def runs(campaign, schedule, controller, count=40, *, probes=False, reports_progress=True, **sizes):
    settings = {"controller": controller, "probes": probes, "reports_progress": reports_progress}
    return pp.simulate(campaign, schedule, pp.Disturbances(**sizes), runs=count, **settings).runs


@pytest.mark.parametrize("controller", FEEDBACK)
@pytest.mark.parametrize(
    "sensors", [{}, {"sensor_noise_k": 1.5}, {"sensor_delay_s": 30, "sensor_dropout": 0.2, "probes": True}]
)
def test_no_controller_lets_the_hardware_throttle(controller, sensors):
    campaign = pp.generate(25, 8, slack=0.3, heat=0.7, apps="compute", seed=1)
    schedule = pp.plan(campaign, "easy").schedule
    sizes = {"runtime_error": 0.1, "thermal_error_k": 4, "leakage_per_k": 0.002, "inlet_drift_k": 2} | sensors
    assert runs(campaign, schedule, "follow", 6, **sizes)["throttled_s"].median() > 0  # errors go either way
    assert not runs(campaign, schedule, controller, 6, **sizes)[["throttled_s", "over_limit_s"]].any(axis=None)


@pytest.mark.parametrize("controller", FEEDBACK)
def test_a_job_hurries_for_the_deadline_of_the_one_after_it(controller):
    campaign = box([job("a", 1.4 * HOUR_S), job("b", 0.7 * HOUR_S, deadline_s=2.8 * HOUR_S)])
    schedule = schedule_of(("a", "n1", 0, 2 * HOUR_S, 1000), ("b", "n1", 2 * HOUR_S, 3 * HOUR_S, 1400))
    assert runs(campaign, schedule, "follow", runtime_error=0.1)["deadlines_met"].mean() < 0.85
    assert runs(campaign, schedule, controller, runtime_error=0.1)["deadlines_met"].mean() == 1


def test_progress_reports_let_the_tracker_hurry_only_when_it_must():
    campaign = box([job("a", 1.7 * HOUR_S, deadline_s=2 * HOUR_S)])
    schedule = schedule_of(("a", "n1", 0, 2 * HOUR_S, 1200))
    told, untold = (runs(campaign, schedule, "tracker", runtime_error=0.1, reports_progress=each) for each in (1, 0))
    assert told["deadlines_met"].all()
    assert untold["deadlines_met"].all()
    assert told["energy_kwh"].mean() < 0.96 * untold["energy_kwh"].mean()


def test_the_thermostat_alternates_and_the_tracker_holds_a_clock():
    campaign, schedule = box([job("a", 1.7 * HOUR_S)], {"limit_c": 49}), schedule_of(("a", "n1", 0, 2 * HOUR_S, 1200))
    thermostat, tracker = (runs(campaign, schedule, each, 1).iloc[0] for each in ("thermostat", "tracker"))
    assert 44 < thermostat["peak_temperature_c"] < 49
    assert thermostat["cycles"] > 5 * tracker["cycles"]


@pytest.mark.parametrize("controller", FEEDBACK)
def test_without_readings_a_node_goes_to_a_safe_clock(controller):
    campaign = box([job("a", HOUR_S, deadline_s=HOUR_S)], {"limit_c": 52})
    [run] = runs(campaign, schedule_of(("a", "n1", 0, HOUR_S, 1400)), controller, 1, sensor_dropout=1).to_dict(
        "records"
    )
    assert run["makespan_s"] == pytest.approx(HOUR_S / 0.85)  # 210 W leave 5 K to spare, and 300 W do not
    assert run["blind_s"] == pytest.approx(run["makespan_s"], abs=20)


def test_probes_win_back_speed_that_noisy_readings_cost():
    campaign = box([job("a", 2 * HOUR_S, deadline_s=2 * HOUR_S)], {"limit_c": 53})
    schedule, sizes = schedule_of(("a", "n1", 0, 2 * HOUR_S, 1400)), {"sensor_noise_k": 3}
    alone, fused = (runs(campaign, schedule, "tracker", probes=each, **sizes) for each in (False, True))
    assert fused["makespan_s"].mean() < alone["makespan_s"].mean()
    assert not fused["throttled_s"].any()


def test_the_tracker_raises_the_fan_to_keep_a_deadline():
    jobs, schedule = [job("a", HOUR_S, deadline_s=HOUR_S + 60)], schedule_of(("a", "n1", 0, HOUR_S, 1400))
    fans = {"fans": [{"power_w": 20, "r_k_per_w": 0.04}]}
    without, raised = (
        runs(box(jobs, {"limit_c": 50} | each), schedule, "tracker", thermal_error_k=3) for each in ({}, fans)
    )
    assert without["deadlines_met"].mean() < 0.7
    assert raised["deadlines_met"].all()
    assert raised["energy_kwh"].min() == pytest.approx(0.3, abs=0.01)
    assert raised["energy_kwh"].max() == pytest.approx(0.32, abs=0.005)


def test_the_tracker_switches_to_a_faster_variant_to_keep_a_deadline():
    fast = {"speed": [0.6, 0.84, 1.02, 1.2], "gpu_w": [140, 210, 290, 420]}
    campaign = box([job("a", HOUR_S, deadline_s=HOUR_S)], curve=CURVE | {"variants": {"fast": fast}, "switch_s": 20})
    schedule = schedule_of(("a", "n1", 0, HOUR_S, 1400, "default"))
    assert runs(campaign, schedule, "follow", runtime_error=0.1)["deadlines_met"].mean() < 0.7
    assert runs(campaign, schedule, "tracker", runtime_error=0.1)["deadlines_met"].all()


@pytest.mark.parametrize("controller", FEEDBACK)
def test_the_cap_holds_when_jobs_overlap_that_were_planned_apart(controller):
    jobs = [job(name, HOUR_S, deadline_s=hours * HOUR_S) for name, hours in (("a", 1), ("b", 2), ("c", 3))]
    schedule = schedule_of(
        *((name, f"n{at + 1}", at * HOUR_S, (at + 1) * HOUR_S, 1400) for at, name in enumerate("abc"))
    )
    for caps_w in ([420] * 8, [300, 300, 300] + [150] * 5):  # with room for a second job at a low clock, and without
        campaign = box(jobs, nodes="n[1-3]", signals={"power_cap_w": caps_w})
        assert runs(campaign, schedule, "follow", runtime_error=0.1, late_start_s=300)["over_cap_s"].any()
        assert not runs(campaign, schedule, controller, runtime_error=0.1, late_start_s=300)["over_cap_s"].any()


@pytest.mark.parametrize("controller", FEEDBACK)
@pytest.mark.parametrize("clock_mhz", [700, 1400])  # the first job can hurry to beat the fall, or it cannot
def test_the_cap_holds_when_it_falls_to_one_jobs_lowest_clock(controller, clock_mhz):
    jobs = [job("a", 2 * HOUR_S * clock_mhz / 1400), job("b", HOUR_S)]
    campaign = box(jobs, nodes="n[1-2]", signals={"power_cap_w": [600] * 2 + [150] * 6})
    schedule = schedule_of(("a", "n1", 0, 2 * HOUR_S, clock_mhz), ("b", "n2", HOUR_S, 3 * HOUR_S, 700))
    assert runs(campaign, schedule, "follow", runtime_error=0.1)["over_cap_s"].any()
    found = runs(campaign, schedule, controller, runtime_error=0.1)
    assert not found["over_cap_s"].any()
    assert (found["makespan_s"].max() < 3.21 * HOUR_S) == (clock_mhz == 700)  # the second waits only if it must
    assert found["cap_wait_s"].any() == (clock_mhz == 1400)


def test_a_job_that_alone_passes_a_low_cap_waits_for_it_to_rise_if_it_is_late():
    campaign = box([job("a", HOUR_S)], signals={"power_cap_w": [400] * 2 + [50] * 2 + [400] * 4})
    found = runs(campaign, schedule_of(("a", "n1", 0, 2 * HOUR_S, 700)), "tracker", late_start_s=2 * HOUR_S)
    assert not found["over_cap_s"].any()
    assert set(found["makespan_s"] // HOUR_S) == {1, 6}  # it hurried, or it began at 4 h
    assert found["cap_wait_s"].between(2 * HOUR_S, 3.1 * HOUR_S).equals(found["makespan_s"] > 4 * HOUR_S)

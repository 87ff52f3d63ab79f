from pathlib import Path

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.data.examples import write_example
from pulseplan.data.profiles import read_profile

from plain_campaign import HOUR_S, job, plain_campaign
from small_campaign import write_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def test_a_seed_gives_one_campaign_with_the_load_and_slack_asked_for():
    jobs, again, other = (pp.generate(2000, 50, load=0.7, slack=3, seed=seed).jobs.to_frame() for seed in (1, 1, 2))
    assert jobs.equals(again)
    assert not jobs.equals(other)
    assert jobs["nodes"] @ jobs["runtime_s"] / 50 / jobs["release_s"].max() == pytest.approx(0.7, rel=0.1)
    assert ((jobs["deadline_s"] - jobs["release_s"]) / jobs["runtime_s"] - 1).mean() == pytest.approx(3, rel=0.15)


def test_heat_decides_whether_the_top_clock_is_safe():
    cool, hot = (pp.plan(pp.generate(20, 8, heat=heat, apps="compute"), "easy").schedule.pulses for heat in (0, 1))
    assert cool["clock_mhz"].nunique() == 1
    assert hot["clock_mhz"].mean() < 0.9 * cool["clock_mhz"].max()


@pytest.mark.parametrize(
    ("change", "kwh", "late_jobs"),
    [
        ({}, 0.3, 0),
        ({"slack_factor": 2}, 0.2, 0),
        ({"limit_c": 40}, 0.2, 1),
        ({"supply_c": 60}, 0.2, 1),
        ({"power_cap_w": 200}, 0.2, 1),
        ({"pulses": True, "slot_s": 1800}, 0.25, 0),
        ({"sites.hall.cop": 2}, 0.45, 0),
        ({"sites": {"hall": {"power_cap_w": 200}}}, 0.2, 1),
        ({"sites.hall.racks.r1.inlet_offset_c": 40}, 0.2, 1),
        ({"node_types.box.host_w": 100, "apps.sim.box.gpu_w": [100, 400]}, 0.5, 0),
        ({"objective": "weighted", "weights": {"energy_kwh": 2}}, 0.6, 0),
    ],
)
def test_a_varied_campaign_has_the_plan_worked_out_by_hand(change, kwh, late_jobs):
    campaign = plain_campaign([job("a", HOUR_S, deadline_s=1.5 * HOUR_S)], pulses=False)
    result = pp.plan(pp.vary(campaign, **change), iterations=2)
    assert (result.value, result.late_jobs) == (pytest.approx(kwh), late_jobs)
    assert campaign.jobs.deadline_s.tolist() == [1.5 * HOUR_S]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"limit_c": np.nan}, "limit_c"),
        ({"limit_c": 10}, "empty"),
        ({"objective": "cost"}, "signal"),
        ({"slack_facter": 2}, "did you mean 'slack_factor'"),
        ({"sites.hal.cop": 2}, "did you mean 'hall'"),
        ({"sites.hall.copp": None}, "key sites.hall.copp.*did you mean 'cop'"),
        ({"sites.hall.racks.r2.tau_s": 2}, "no rack 'r2'"),
        ({"node_types": {"box": {"tau_s": -1}}}, "key node_types.box.tau_s.*above 0"),
        ({"slot_s": 7000}, "horizon_s"),
        ({"slot_s.x": 1}, "key slot_s"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(change, cause):
    with pytest.raises(pp.InputError, match=cause):
        pp.vary(plain_campaign([job("a", 60)]), **change)


def test_a_varied_key_takes_effect_and_changes_nothing_else(tmp_path):
    campaign = pp.load(write_example(tmp_path))
    result = pp.plan(campaign, "easy")
    same = pp.vary(campaign, currency=None)
    assert (same.currency, same.files, same.folder) == (None, campaign.files, campaign.folder)
    figures = ["value", "peak_temperature_c", "facility_kwh"]
    again = pp.replay(same, result.schedule)
    assert [getattr(again, name) for name in figures] == [getattr(result.replay, name) for name in figures]
    # Racks have figures of their own, and the cap is a signal.
    cluster = pp.vary(campaign, **{"node_types.a100.r_k_per_w": 0.05, "sites.hall.power_cap_w": 3e4}).cluster
    assert (set(cluster.nodes.r_k_per_w), set(cluster.sites[0].power_cap_w.values)) == ({0.05}, {3e4})
    (tmp_path / "flat.csv").write_text("time,price_per_kwh\n2025-06-02T00:00Z,1\n2025-07-02T00:00Z,1\n")
    [site] = pp.vary(same, sites={"hall": {"signals": "flat.csv"}}).cluster.sites
    assert (set(site.price_per_kwh.values), set(site.power_cap_w.values)) == ({1}, {np.inf})


def test_a_varied_profile_brings_its_own_figures_and_apps():
    campaign = pp.generate(5, 4, apps="compute")
    [name] = campaign.apps["compute"]
    varied, profile = pp.vary(campaign, node_types={name: {"profile": "v100"}}), read_profile("v100", Path())
    assert varied.apps["compute"][name].gpu_w.tolist() == profile["apps"]["compute"]["gpu_w"]
    assert set(varied.cluster.nodes.r_k_per_w) == {profile["r_k_per_w"]}


def test_the_jobs_table_goes_out_and_comes_back_unchanged(tmp_path):
    campaign = pp.load(write_campaign(tmp_path))
    assert pp.vary(campaign, jobs=campaign.jobs.to_frame()).jobs.to_frame().equals(campaign.jobs.to_frame())


def test_names_stay_text_in_a_notebooks_tables():
    result = pp.plan(plain_campaign([job("<script>", 60)]), "easy")
    for shown in (result.campaign, result.schedule, result.replay):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()

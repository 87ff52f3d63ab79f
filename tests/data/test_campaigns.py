"""Campaigns that load, and what they then hold."""

import tomllib
import warnings
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from pulseplan.data.campaigns import build_campaign, load
from pulseplan.data.profiles import read_profile
from pulseplan.models.errors import PulseplanWarning

from small_campaign import JOBS, SETTINGS, edited, write_campaign
from support import SHARED, needs_shared


def test_a_campaign_holds_what_its_files_say(tmp_path):
    campaign = load(write_campaign(tmp_path))
    assert (campaign.start, campaign.slots, campaign.deadlines) == (datetime(2025, 3, 1, tzinfo=UTC), 12, "soft")
    nodes, (site,) = campaign.cluster.nodes, campaign.cluster.sites
    assert nodes.names == ("n2", "n1", "n3")
    assert nodes.rack.tolist() == [0, 0, 1]
    assert nodes.inlet_offset_c.tolist() == [0, 2, 0]
    assert nodes.r_k_per_w.tolist() == [0.1, 0.1, 0.12]
    assert site.recirculation_k_per_w.tolist() == [[0.001, -0.0005], [0, 0]]
    assert site.price_per_kwh.at(np.array([0, 3599, 3600, 1e6])).tolist() == [0.25, 0.25, -0.05, 0.5]
    assert site.supply_c.at(np.zeros(1)).tolist() == [20]
    assert (site.cop, site.inlet_limit_c, site.power_cap_w.values.tolist()) == (None, np.inf, [np.inf])
    assert campaign.apps["sim"]["box"].gpu_w.tolist() == [150, 300]
    assert campaign.jobs.ids == ("007", "NA")
    assert campaign.jobs.after == ((), (0,))
    assert campaign.jobs.deadline_s.tolist() == [5000, np.inf]


def test_frames_and_numpy_values_give_the_same_campaign(tmp_path):
    loaded = load(write_campaign(tmp_path) / "campaign.toml")
    settings = tomllib.loads(SETTINGS)
    settings |= {"start": pd.Timestamp("2025-03-01T01:00+01:00"), "slot_s": np.int64(600)}
    settings["sites"]["hall"]["racks"][0]["inlet_offset_c"] = np.array([0, 2])
    prices = pd.DataFrame(
        {"price_per_kwh": [0.25, -0.05, 0.5]}, pd.date_range("2025-03-01", periods=3, freq="h", tz="UTC", name="time")
    )
    built = build_campaign(settings, jobs=loaded.jobs.to_frame(), signals={"hall": prices})
    pd.testing.assert_frame_equal(built.jobs.to_frame(), loaded.jobs.to_frame())
    assert (built.start, repr(built.cluster)) == (loaded.start, repr(loaded.cluster))


def test_tables_saved_by_a_spreadsheet_give_the_same_campaign(tmp_path):
    plain = load(write_campaign(tmp_path))
    jobs = "\ufeffMarch jobs\r\n\r\n" + JOBS.replace(",", ";").replace("900.5", "900,5").replace("id;", "ID;")
    signals = "Time;Price per kWh\n01.03.2025 03:00;0,5\n;\n01.03.2025 01:00;0,25\n01.03.2025 02:00;-0,05\n"
    saved = load(write_campaign(tmp_path, 'timezone = "Europe/Berlin"\n' + SETTINGS, jobs, signals))
    pd.testing.assert_frame_equal(saved.jobs.to_frame(), plain.jobs.to_frame())
    assert repr(saved.cluster) == repr(plain.cluster)


def test_timestamps_stand_in_for_seconds(tmp_path):
    settings = edited(SETTINGS, "2025-03-01T00:00:00Z", '2025-03-01T01:00:00\ntimezone = "Europe/Berlin"')
    jobs = (
        "id,app,nodes,gpus_per_node,runtime_s,release,release_s,deadline\n"
        "early,sim,1,1,60,2025-02-01 00:00,,2025-03-01T01:00Z\n"
        "both,sim,1,1,60,2025-03-01 01:10,600.4,\n"
        "a hopeless one,sim,1,1,60,,99999,2025-03-01 01:01\n"
    )
    loaded = load(write_campaign(tmp_path, settings, jobs)).jobs
    assert loaded.release_s.tolist() == [0, 600.4, 99999]
    assert loaded.deadline_s.tolist() == [3600, np.inf, 60]


def test_other_columns_are_carried_and_near_misses_warned_of(tmp_path):
    jobs = "id,app,nodes,gpus_per_node,runtime_s,Command,user,deadline_hours,afer\na,sim,1,1,60,./go,007,,\n"
    with pytest.warns(PulseplanWarning) as caught:
        campaign = load(write_campaign(tmp_path, jobs=jobs))
    assert [str(warning.message).split("not used: ")[1] for warning in caught] == [
        "'user', 'deadline_hours' (did you mean 'deadline_s'?), 'afer' (did you mean 'after'?)"
    ]
    assert campaign.jobs.other_columns.loc[0, ["command", "user"]].tolist() == ["./go", "007"]


def test_signals_override_constants_and_exact_repeats_are_dropped(tmp_path):
    rows = [f"2025-03-01T0{hour}:00Z,1,-5,inf,{cap_w}" for hour, cap_w in ((0, 900), (0, 900), (2, 5))]
    signals = "\n".join(["time,price_per_kwh,supply_c,cop,power_cap_w", *rows])
    (site,) = load(write_campaign(tmp_path, signals=signals)).cluster.sites
    assert (site.supply_c.values.tolist(), site.cop.values.tolist()) == ([-5, -5], [np.inf, np.inf])
    assert site.power_cap_w.times_s.tolist() == [0, 7200]  # the cap that no cluster could keep is past the horizon


def test_signals_warn_when_the_last_row_outlasts_its_interval(tmp_path):
    with warnings.catch_warnings(action="error"):
        load(write_campaign(tmp_path, edited(SETTINGS, "7200", "10800")))
    with pytest.warns(PulseplanWarning, match=r"signals\.csv: the last row is 2 h before the horizon"):
        load(write_campaign(tmp_path, edited(SETTINGS, "7200", "14400")))


def test_a_profile_is_overridden_and_cut_to_the_listed_clocks(tmp_path):
    settings = SETTINGS + (
        '[node_types.big]\nprofile = "a100"\nlimit_c = 70\nclocks_mhz = [1410, 705]\n'
        "[apps.memory.big]\nspeed = [1, 0.9]\ngpu_w = [2, 1]\n"
        '[[sites.annex.racks]]\nname = "r1"\ntype = "big"\nnodes = "b[1-2]"\nhost_w = [1, 2]\n'
        '[sites.annex]\nsupply_c = 18\nsignals = "signals.csv"\n'
    )
    campaign, profile = load(write_campaign(tmp_path, settings)), read_profile("a100", tmp_path)
    nodes = campaign.cluster.nodes
    assert (nodes.site[3], nodes.rack[3], nodes.type[3], nodes.gpus[3]) == (1, 0, 1, profile["gpus"])
    assert (nodes.limit_c[3], nodes.tau_s[3], nodes.host_w[3:].tolist()) == (70, profile["tau_s"], [1, 2])
    watts = dict(zip(profile["clocks_mhz"], profile["apps"]["compute"]["gpu_w"], strict=True))
    assert campaign.apps["compute"]["big"].gpu_w.tolist() == [watts[1410], watts[705]]
    assert campaign.apps["memory"]["big"].gpu_w.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("rows", "cap_w", "horizon_s"),
    [
        (["a,sim,3,2,1000,0,,"], "inf", 2400 + 2 * 2400),
        (["a,sim,3,2,1000,0,90001,"], "inf", 90600),
        (["a,sim,3,2,300,0,,", "b,sim,3,2,300,6001,,a"], "inf", 6600 + 600 + 2 * 1200),
        ([f"j{job},sim,1,1,300,0,," for job in range(9)], "inf", 9 * 600 / 3 + 2 * 600),
        ([f"j{job},sim,1,1,300,0,," for job in range(9)], "1000", 9 * 600 + 2 * 600),
    ],
    ids=["slowest clock", "deadline", "release and chain", "shared nodes", "power cap"],
)
@pytest.mark.filterwarnings("ignore:.*before the horizon")
def test_the_derived_horizon(tmp_path, rows, cap_w, horizon_s):
    settings = edited(edited(SETTINGS, "horizon_s = 7200", ""), "supply_c", f"power_cap_w = {cap_w}\nsupply_c")
    assert load(write_campaign(tmp_path, settings, "\n".join([JOBS.split()[0], *rows]))).horizon_s == horizon_s


@needs_shared
def test_the_reference_campaigns_load_and_a_derived_horizon_would_hold_their_best_plans(monkeypatch):
    folders = sorted(path.parent for path in SHARED.glob("campaigns/*/campaign.toml"))
    for folder in folders:
        with warnings.catch_warnings(action="error"):
            assert load(folder).jobs.runtime_s.tolist() == pd.read_csv(folder / "jobs.csv")["runtime_s"].tolist()
    solved = [folder for folder in folders if (folder / "best-known-schedule.csv").exists()]
    assert len(solved) == 8
    for folder in solved:
        settings = tomllib.loads((folder / "campaign.toml").read_text())
        del settings["horizon_s"]
        monkeypatch.chdir(folder)
        with warnings.catch_warnings(action="ignore"):
            assert build_campaign(settings).horizon_s >= pd.read_csv("best-known-schedule.csv")["end_s"].max()

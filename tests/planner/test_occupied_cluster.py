"""Describing a cluster that others use too, and planning around them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.solvers.registry import SOLVERS

from plain_campaign import HOUR_S, job, plain_campaign, starts_h
from random_campaigns import occupied_campaign, random_schedule
from support import SHARED, needs_shared

NODES = """\
NodeName=r1n1 Arch=x86_64
   Gres=gpu:a100:4(S:0-1)
   State=IDLE Partitions=gpu

NodeName=r1n2 Arch=x86_64
   Gres=gpu:a100:4(S:0-1)
   State=IDLE+DRAIN Partitions=gpu

NodeName=r2n1 Arch=x86_64
   Gres=gpu:a100:4(S:0-1)
   State=MIXED Partitions=gpu

NodeName=login Arch=x86_64
   Gres=(null)
   State=IDLE Partitions=cpu
"""
SINFO = "NODELIST|PARTITION|STATE|GRES\nr1n1|gpu*|idle|gpu:a100:4\nr1n2|gpu*|drained|gpu:a100:4\n"
SINFO += "r2n1|gpu*|mixed|gpu:a100:4\n"
JOBS = """\
JobId=7 JobName=x NodeList=n2 EndTime=2030-01-01T00:00:00
   UserId=someone(1000) JobState=RUNNING
   StartTime=2024-12-31T20:00:00 EndTime=2025-01-01T02:30:00
   NodeList=n1
   TresPerNode=gres:gpu:1

JobId=8 JobName=y
   UserId=someone(1000) JobState=PENDING
   StartTime=Unknown EndTime=Unknown
   NodeList=(null)
"""
RESERVATION = (
    "ReservationName=repair StartTime=2025-01-01T04:00:00 EndTime=2025-01-01T06:00:00\n   Nodes=n[1-2] Flags=MAINT\n"
)


def table(name, text):
    Path(name).write_text(text)
    return name


def schedule(*rows):
    return pp.Schedule.from_frame(pd.DataFrame(rows, columns=["job", "nodes", "start_s", "end_s", "clock_mhz"]))


@pytest.mark.parametrize(
    "listing", [NODES, NODES.replace("\n", "\r"), SINFO, SINFO.lower().replace("|", ";").replace("\n", "\r\n\r\n")]
)
@pytest.mark.parametrize("racks", [("--rack-pattern", r"(r\d+)n"), ("--racks", "racks.csv")])
def test_a_listing_becomes_a_campaign_that_lacks_only_its_jobs(run, listing, racks):
    table("racks.csv", "Rack;Nodes\nr1;r1n[1-2]\nr2;r2n1\n")
    assert (
        "Left to fill in" in run("import", "cluster", table("nodes.txt", listing), "--out", "campaign.toml", *racks).out
    )
    table("jobs.csv", "id,app,nodes,gpus_per_node,runtime_s\na,compute,2,4,600\n")
    campaign = pp.load(".")
    assert (campaign.cluster.sites[0].racks, campaign.cluster.nodes.rack.tolist()) == (("r1", "r2"), [0, 0, 1])
    assert set(pp.plan(campaign, "easy").schedule.pulses["nodes"]) == {"r1n1,r2n1"}
    filled_in = Path("campaign.toml").read_text() + "# checked\n"
    Path("campaign.toml").write_text(filled_in)
    assert "--overwrite" in run("import", "cluster", "nodes.txt", "--out", "campaign.toml").err
    assert Path("campaign.toml").read_text() == filled_in


@needs_shared
def test_real_scontrol_and_sinfo_describe_the_same_cluster(run):
    for name in ("scontrol-show-nodes.txt", "sinfo-nodes.psv", "sinfo.txt"):
        assert (
            "8 node(s)"
            in run("import", "cluster", SHARED / "data/slurm-22.05" / name, "--out", f"{name}/campaign.toml").out
        )
    assert (
        Path("sinfo-nodes.psv/campaign.toml").read_text().split("slot_s")[1]
        == Path("scontrol-show-nodes.txt/campaign.toml").read_text().split("slot_s")[1]
    )


def test_running_jobs_and_reservations_become_downtime_and_background_load(run):
    write_campaign(plain_campaign([job("a", 60)], nodes="n[1-2]", node_type={"host_w": 40}), Path())
    for _ in range(2):  # the second import replaces the first
        files = (table("jobs.txt", JOBS), table("reservations.txt", RESERVATION))
        assert run("import", "busy", *files, "--campaign", "campaign.toml", "--timezone", "UTC").status == 0
        campaign = pp.load(".")
        assert campaign.down_slots == {0: [(0, 3), (4, 6)], 1: [(4, 6)]}
        assert campaign.background[0].total_w.tolist() == [340] * 3 + [0] * 5


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("site", "start_h"),
    [
        ({"downtime": "nodes,start_s,end_s\nn1,,5400\n"}, 2),
        ({"background": "rack,start,end,power_w\nr1,,2025-01-01T03:00Z,250\n", "power_cap_w": 300}, 3),
        ({"background": "rack,end_s,power_w\nr1,3600,1100\n", "recirculation_k_per_w": [[0.05]]}, 1),
    ],
)
def test_every_solver_waits_for_others(run, solver, site, start_h):
    site = {key: table(f"{key}.csv", value) if isinstance(value, str) else value for key, value in site.items()}
    campaign = plain_campaign(
        [job("a", 600)], site=site, objective="makespan", node_type={"r_fast_k_per_w": 0, "r_k_per_w": 0.1}
    )
    assert starts_h(pp.plan(campaign, solver, iterations=2).replay) == {"a": start_h}
    assert not pp.replay(campaign, schedule(("a", "n1", 0, HOUR_S, 700))).valid


@pytest.mark.parametrize(
    ("settings", "cost", "rule"),
    [({}, 0.26, None), ({"min_pulse_s": 2 * HOUR_S}, 0.36, "short_pulse"), ({"pulses": False}, 0.36, "changed_clock")],
)
@pytest.mark.usefixtures("_compiled")
def test_a_rule_on_pulses_costs_what_it_should(settings, cost, rule):
    prices = {"price_per_kwh": [0.1, 1, 0.1, 1]}
    campaign = plain_campaign([job("a", 3 * HOUR_S)], slots=4, objective="cost", signals=prices, **settings)
    assert pp.plan(campaign, iterations=5).value == pytest.approx(cost)
    alternating = schedule(*(("a", "n1", at * HOUR_S, (at + 1) * HOUR_S, (1400, 700)[at % 2]) for at in range(4)))
    assert {each.rule for each in pp.replay(campaign, alternating).violations} == {rule} - {None}


@pytest.mark.parametrize("seed", range(10))
def test_a_written_campaign_replays_the_same(tmp_path, seed):
    campaign = occupied_campaign(seed)
    plan = random_schedule(campaign, seed)
    before, after = pp.replay(campaign, plan), pp.replay(pp.load(write_campaign(campaign, tmp_path)), plan)
    assert (after.to_dict(), after.violations) == (before.to_dict(), before.violations)


def test_a_typical_week_extends_the_prices_and_is_marked_in_the_report(run):
    times = pd.date_range("2024-12-18", "2025-01-01 01:00", freq="h", tz="UTC")
    prices = times.day_of_week + times.hour / 100 + np.where(times < "2024-12-25 02:00Z", 1, -1)
    pd.DataFrame({"time": times, "price": prices}).to_csv("spot.csv", index=False)
    write_campaign(plain_campaign([job("a", 60)], objective="cost", signals={"price_per_kwh": 1}), Path())
    Path("signals.csv").unlink()
    options = ("--as", "price_per_kwh", "--unit", "EUR/kWh", "--out", "signals.csv", "--forecast-until", "2d")
    assert run("import", "signals", "spot.csv", *options).status == 0
    [site] = pp.load(".").cluster.sites
    assert site.forecast_from_s == {"price_per_kwh": 2 * HOUR_S}
    assert site.price_per_kwh.at(np.array([1, 2, 30]) * HOUR_S) == pytest.approx([1.01, 2.02, 3.06])
    assert "forecast" in run("plan", ".", "--out", "plan", "--solver", "easy").out
    assert "forecast" in Path("plan/report.html").read_text()

"""Describing a cluster that others use too, and planning around them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.onsite.records import Entry, Record
from pulseplan.solvers.exact.protocol import SolveRequest
from pulseplan.solvers.milp.search import search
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
FOUR_GPUS_AT_ONE_CLOCK = {"node_type": {"gpus": 4, "clocks_mhz": [1400]}, "curve": {"speed": [1], "gpu_w": [300]}}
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


def partly_taken(gpus, downtime):
    """Jobs of an hour with so many GPUs each, on a node of four."""
    jobs = [job(f"j{index}", HOUR_S, gpus_per_node=count) for index, count in enumerate(gpus)]
    site = {"downtime": table("downtime.csv", "nodes,gpus,start_s,end_s\n" + downtime)}
    return plain_campaign(jobs, site=site, objective="makespan", **FOUR_GPUS_AT_ONE_CLOCK)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("gpus", "downtime", "starts"),
    [
        ([3, 4], "n1,1,,7200\n", [{0, 1}, {2}]),  # no two jobs could share the node, but one fits beside the others
        ([2, 2, 2], "n1,1,,7200\n", [{0}, {1}, {2}]),  # one at a time; alone, two would run at once
        ([3], "n1,1,,7200\nn1,1,,3600\n", [{1}]),  # windows add up
    ],
)
def test_every_solver_uses_the_gpus_that_others_leave_and_no_more(run, solver, gpus, downtime, starts):
    campaign = partly_taken(gpus, downtime)
    result = pp.plan(campaign, solver, iterations=3)
    found = sorted(starts_h(result.replay).values())
    assert result.valid
    assert all(start in allowed for start, allowed in zip(found, starts, strict=True))
    assert result.lower_bound is None or result.lower_bound <= (max(starts[-1]) + 1) * HOUR_S


@pytest.mark.usefixtures("_compiled")
def test_the_plan_and_its_bound_count_the_cheap_gpus_that_are_left(run):
    # Of the 4 GPUs, 2 are left in the cheap hour. So 2 jobs pay 0.3 kWh at 1, and the others 0.3 kWh at 10.
    jobs = [job(f"j{index}", HOUR_S) for index in range(4)]
    site = {"downtime": table("downtime.csv", "nodes,gpus,start_s,end_s\nn1,2,3600,7200\n")}
    prices = {"price_per_kwh": [10, 1, 10]}
    campaign = plain_campaign(jobs, slots=3, site=site, signals=prices, objective="cost", **FOUR_GPUS_AT_ONE_CLOCK)
    for solver in ("auto", "milp"):
        result = pp.plan(campaign, solver, iterations=5)
        assert result.value == pytest.approx(6.6)
        assert 6.5 < result.lower_bound <= 6.6 + 1e-6


@pytest.mark.usefixtures("_compiled")
def test_the_exact_model_of_levers_counts_the_gpus_that_are_left(run):
    # As above, but with cores, which are a lever.
    jobs = [job(f"j{index}", HOUR_S, cores=1) for index in range(4)]
    site = {"downtime": table("downtime.csv", "nodes,gpus,start_s,end_s\nn1,2,3600,7200\n")}
    box, curve = {"gpus": 4, "clocks_mhz": [1400], "cores": 8}, FOUR_GPUS_AT_ONE_CLOCK["curve"]
    prices = {"price_per_kwh": [10, 1, 10]}
    campaign = plain_campaign(jobs, slots=3, site=site, node_type=box, curve=curve, signals=prices, objective="cost")
    findings = []
    search(SolveRequest(campaign, None, -np.inf, 0.0, 60, None, 1, seed=0), findings.append)
    assert max(finding.lower_bound for finding in findings) == pytest.approx(6.6)
    assert pp.plan(campaign, "milp", iterations=5).value == pytest.approx(6.6)


def test_replay_refuses_only_the_gpus_that_are_taken(run):
    campaign = partly_taken([2, 1, 1], "n1,1,1800,5400\nn1,1,5400,7200\n")  # one after the other, so never two
    rows = [("j0", "n1", 3600, 7200, 1400), ("j1", "n1", 3600, 7200, 1400)]
    assert pp.replay(campaign, schedule(*rows, ("j2", "n1", 7200, 10_800, 1400))).valid
    for same in (campaign, pp.load(write_campaign(campaign, Path("copy")))):
        [found] = pp.replay(same, schedule(*rows, ("j2", "n1", 3600, 7200, 1400))).violations
        assert (found.rule, found.node, found.time_s, found.figure, found.limit) == ("downtime", "n1", 3600, 4, 3)


@pytest.mark.parametrize("cell", ["0", "-1", "1.5", "two"])
def test_a_downtime_takes_whole_gpus(run, cell):
    with pytest.raises(pp.InputError, match="line 2, column gpus"):
        partly_taken([1], f"n1,{cell},,60\n")


@pytest.mark.filterwarnings("ignore:the plan's first job")
def test_import_busy_leaves_out_the_campaigns_own_jobs(run):
    jobs = [job("a b", 60, command="true"), job("queued", 60, command="true")]
    campaign = plain_campaign(jobs, nodes="n[1-6]")
    pp.export(campaign, pp.plan(campaign, "easy").schedule, "slurm", "batch")
    Record(is_begun=True, jobs={"a b": Entry("1", "renamed", "batch", [], "", 60, 0, [], [])}).write(Path("batch"))
    write_campaign(campaign, Path())
    pd.read_csv("jobs.csv").assign(batch_id=["", "4_2"]).to_csv("jobs.csv", index=False)
    heads = ["1 JobName=renamed", "2 JobName=a_b.0f3a9c", "3 JobName=a_b.2.0f3a9c"]
    heads += ["7 ArrayJobId=4 ArrayTaskId=2 JobName=x", "5 JobName=a_b", "6 JobName=other.0f3a9c"]
    rest = "UserId=ada(7) JobState=RUNNING EndTime=2025-01-01T02:00:00"
    table("jobs.txt", "".join(f"JobId={head} {rest} NodeList=n{node}\n" for node, head in enumerate(heads, 1)))
    command = ("import", "busy", "jobs.txt", "--campaign", "campaign.toml", "--timezone", "UTC")
    for options, others in ((("--submitted", "batch"), [5, 6]), ((), [1, 5, 6])):
        assert run(*command, *options).status == 0
        assert pd.read_csv("downtime.csv")["reason"].tolist() == [f"Slurm: job {each} of ada" for each in others]
    assert "name the folder that export wrote" in run(*command, "--submitted", "nowhere").err

"""Why jobs are late, and what more resources are worth, in campaigns with levers."""

from dataclasses import replace

import numpy as np
import pytest

import pulseplan as pp

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
CURVE = {"speed": [0.5, 1.0], "gpu_w": [100, 300]}


def causes(campaign, solver="ga"):
    result = pp.plan(campaign, solver, iterations=4)
    assert result.valid, result.explanation
    return [(late.cause, late.proof) for late in result.findings.why_late]


def two_due_jobs(**columns):
    return [job(name, HOUR_S, deadline_s=HOUR_S, **columns) for name in "ab"]


def test_a_job_that_is_too_long_at_every_width_is_proved_late():
    campaign = plain_campaign([job("a", 3 * HOUR_S, deadline_s=HOUR_S, widths="2=2")], nodes="n[1-2]")
    [late] = pp.plan(campaign, "ga", iterations=2).findings.why_late
    assert (late.cause, late.proof, late.lateness_s) == ("run_time", "job", HOUR_S / 2)
    assert "5,400 s at top speed" in late.reason


def test_heat_is_not_blamed_where_a_fan_would_help():
    fans = {"fans": [{"power_w": 20, "r_k_per_w": 0.02}], "limit_c": 45}
    campaign = plain_campaign([job("a", HOUR_S, deadline_s=HOUR_S)], node_type=fans)
    assert causes(campaign, "easy") == [("search", None)]
    assert causes(campaign) == []
    too_hot = plain_campaign([job("a", HOUR_S, deadline_s=HOUR_S)], node_type=fans | {"limit_c": 33})
    assert causes(too_hot) == [("heat", "job")]


def test_memory_bandwidth():
    shared = {"node_type": {"gpus": 2, "bandwidth_gb_per_s": 100}, "curve": CURVE | {"bandwidth_gb_per_s": [35, 70]}}
    assert causes(plain_campaign(two_due_jobs(), **shared)) == [("memory_bandwidth", None)]


def test_cores():
    assert causes(plain_campaign(two_due_jobs(cores=5), node_type={"gpus": 2, "cores": 8})) == [("cores", None)]


def test_restarts_that_a_wall_time_limit_forces():
    jobs = [job("a", 3 * HOUR_S, deadline_s=3 * HOUR_S, restart_s=600)]
    assert causes(plain_campaign(jobs, site={"max_walltime_s": 2 * HOUR_S})) == [("walltime", None)]


def test_data_that_would_come_too_late(example):
    result = pp.plan(example("sites", ("3600,,3600", "3600,3600,3600")), "ga", iterations=2)
    [late] = result.findings.why_late
    assert late.cause == "gpus"  # at home; the north has two nodes free
    assert late.reason.endswith("its data cannot be at another site in time")


def test_a_divisible_job_is_proved_late_only_if_no_split_would_do(example):
    def due(deadline_s):
        return example("data", ("command", "deadline_s,command"), ("./scan", f"{deadline_s},./scan"))

    assert causes(due(10_000)) == [("run_time", "job")]  # even two equal parts take 10,800 s
    assert causes(due(12_000)) == [("data", None)]


def test_a_degree_is_worth_the_warmer_supply_that_it_allows(example):
    campaign = example("cooling")
    result = pp.plan(campaign, "ga", iterations=4)
    [degree] = (worth for worth in result.findings.worth if worth.resource == "degree")
    cluster = campaign.cluster
    sites = tuple(replace(site, inlet_limit_c=site.inlet_limit_c + 1) for site in cluster.sites)
    warmer = replace(cluster, sites=sites, nodes=replace(cluster.nodes, limit_c=cluster.nodes.limit_c + 1))
    gain = result.value - pp.plan(replace(campaign, cluster=warmer), "ga", iterations=4).value
    assert gain > 0.01
    assert (degree.method, degree.value) == ("replan", pytest.approx(gain, rel=0.05))


def test_a_node_is_worth_the_width_that_it_allows():
    campaign = plain_campaign([job("a", 3 * HOUR_S, deadline_s=HOUR_S, widths="2=1.9 3=3")], nodes="n[1-2]")
    [node] = (worth for worth in pp.plan(campaign, "ga", iterations=20).findings.worth if worth.resource == "node")
    assert (node.method, node.late_jobs) == ("replan", 1)


@pytest.mark.filterwarnings("ignore::pulseplan.PulseplanWarning")
@pytest.mark.parametrize("seed", some(range(60), 16))
def test_no_plan_contradicts_a_proof_of_lateness(seed):
    campaign = lever_campaign(seed)
    jobs, rng = campaign.jobs, np.random.default_rng(seed)
    tight_s = campaign.release_slots * campaign.slot_s + jobs.runtime_s * rng.uniform(0.6, 1.6, len(jobs))
    campaign = replace(campaign, jobs=replace(jobs, deadline_s=tight_s))
    results = [pp.plan(campaign, solver, iterations=2) for solver in ("easy", "ga")]
    assert results[1].valid
    for explained in results:
        if explained.valid:
            assert len(explained.findings.why_late) == explained.late_jobs
            assert all(late.cause != "unknown" for late in explained.findings.why_late)
        late = set(results[1].replay.jobs.query("lateness_s > 0")["job"])
        assert {each.job for each in explained.findings.why_late if each.proof == "job"} <= late
        assert explained.findings.least_late_jobs <= len(late)

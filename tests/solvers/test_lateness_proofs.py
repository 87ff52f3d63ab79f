"""No schedule that replay accepts may contradict a proof of lateness."""

import math
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.models.schedule import PULSE_COLUMNS
from pulseplan.models.signal import Signal
from pulseplan.solvers.explain.lateness.causes import prove_late
from pulseplan.solvers.explain.lateness.windows import TimeWindows
from pulseplan.solvers.levers.lowering import lowered_defaults
from pulseplan.solvers.levers.relaxation import RelaxedCampaign

from plain_campaign import job, plain_campaign, schedule_of
from random_campaigns import random_campaign, random_schedule

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SLOTS, SLOT_S = 4, 30  # half the thermal time constant
SPEEDS = {700: 0.5, 1400: 1.0}


def claims_on(campaign):
    """Everything that can be proved, as (cause, jobs, how many of them must be late)."""
    windows = TimeWindows(RelaxedCampaign(lowered_defaults(campaign)[0]), campaign.jobs.deadline_s)
    proofs = prove_late(windows, np.arange(len(campaign.jobs)), pp.Stop())
    claims = [(verdict.cause, {windows.id_of(number)}, 1) for number, verdict in proofs.alone_verdicts.items()]
    claims += [(f"{each.cause} together", set(each.jobs), each.least_late_jobs) for each in proofs.overloads]
    return [*claims, ("total", set(campaign.jobs.ids), proofs.least_late_jobs)] if claims else []


def tiny_campaign(seed):
    rng, jobs = np.random.default_rng(seed), []
    gpus = int(rng.integers(1, 3))
    for name in "abc"[: rng.integers(2, 4)]:
        runtime_s, release_s = rng.choice([12, 30, 30, 40]), rng.choice([0, 0, 0, 20])
        deadline_s = release_s + runtime_s + rng.choice([0, 10, 30, 45])
        size = {"nodes": rng.choice([1, 1, 2]), "gpus_per_node": rng.integers(1, gpus + 1)}
        after = "a" if jobs and rng.random() < 0.2 else ""
        jobs.append(job(name, runtime_s, release_s=release_s, deadline_s=deadline_s, after=after, **size))
    node_type = {"gpus": gpus, "limit_c": rng.choice([80, 80, rng.uniform(33, 42)]), "host_w": rng.choice([0, 50])}
    site = {"recirculation_k_per_w": [[rng.choice([0, 0.005, -0.005])]]}
    signals = {"power_cap_w": rng.choice([250, 400, 700], SLOTS)} if rng.random() < 0.5 else None
    rack = {"inlet_offset_c": [0, 2]}
    return plain_campaign(
        jobs, slots=SLOTS, slot_s=SLOT_S, nodes="n[1-2]", node_type=node_type, site=site, rack=rack, signals=signals
    )


def runs_of(row):
    """Every way to run one job: its rows, its start and finish, and the GPUs that it takes in each node and slot."""
    for start, length in product(range(math.ceil(row.release_s / SLOT_S), SLOTS), range(1, SLOTS + 1)):
        for clocks in product(SPEEDS, repeat=length):
            last_s = (row.runtime_s - SLOT_S * sum(SPEEDS[clock] for clock in clocks[:-1])) / SPEEDS[clocks[-1]]
            if start + length <= SLOTS and 0 < last_s <= SLOT_S:
                for nodes in combinations(["n1", "n2"], row.nodes):
                    slots = range(start, start + length)
                    rows = [(row.id, nodes, at * SLOT_S, (at + 1) * SLOT_S, clocks[at - start]) for at in slots]
                    taken = Counter(dict.fromkeys(product(nodes, slots), row.gpus_per_node))
                    yield rows, start * SLOT_S, slots[-1] * SLOT_S + last_s, taken


def schedules_against(campaign, claims):
    """All schedules that keep the order and the GPU count, and would contradict a claim if they were valid."""
    jobs = list(campaign.jobs.to_frame().itertuples())
    for runs in product(*map(runs_of, jobs)):
        rows, starts_s, finishes_s, taken = zip(*runs, strict=True)
        late = {row.id for row, finish_s in zip(jobs, finishes_s, strict=True) if finish_s > row.deadline_s}
        if (
            any(len(late & members) < least for _, members, least in claims)
            and all(start_s >= finishes_s[0] for row, start_s in zip(jobs, starts_s, strict=True) if row.after)
            and max(sum(taken, Counter()).values()) <= campaign.cluster.nodes.gpus[0]
        ):
            yield pp.Schedule.from_frame(pd.DataFrame([row for own in rows for row in own], columns=PULSE_COLUMNS))


def test_enumeration_finds_no_schedule_against_a_proof():
    causes = set()
    for seed in range(40):
        claims = claims_on(campaign := tiny_campaign(seed))
        causes |= {cause for cause, _, _ in claims}
        assert not any(pp.replay(campaign, schedule).valid for schedule in schedules_against(campaign, claims)), seed
    assert causes >= {"run_time", "predecessor", "heat", "power_cap", "gpus together", "power_cap together"}


def fitted_to(campaign, schedule):
    """The campaign with deadlines, temperature limits and caps that this schedule only just keeps."""
    campaign = replace(campaign, horizon_s=schedule.pulses["end_s"].max())
    replayed, sites = pp.replay(campaign, schedule), []
    for site in campaign.cluster.sites:
        series = replayed.series[replayed.series["site"] == site.name]
        firsts = np.searchsorted(series["start_s"], campaign.slot_starts_s)
        cap_w = Signal(campaign.slot_starts_s, np.maximum.reduceat(series["node_power_w"].to_numpy(), firsts) - 5e-7)
        sites.append(replace(site, power_cap_w=cap_w, inlet_limit_c=series["hottest_inlet_c"].max() - 5e-7))
    nodes = replace(campaign.cluster.nodes, limit_c=replayed.node_temperatures().max().to_numpy() - 5e-7)
    jobs = replace(campaign.jobs, deadline_s=replayed.jobs["finish_s"].to_numpy() - 5e-7)
    return replace(campaign, jobs=jobs, cluster=replace(campaign.cluster, nodes=nodes, sites=tuple(sites)))


def test_nothing_is_proved_where_a_schedule_only_just_keeps_every_limit():
    for seed in range(100):
        schedule = random_schedule(campaign := random_campaign(seed), seed)
        replayed = pp.replay(campaign := fitted_to(campaign, schedule), schedule)
        assert (replayed.valid, replayed.late_jobs, claims_on(campaign)) == (True, 0, []), seed


@pytest.mark.parametrize("slot_s", [10, 3600])  # the heat of the whole run binds first, or that of one slot
@pytest.mark.parametrize(("limit_c", "causes"), [(50.1, []), (49, ["heat"])])
def test_the_watts_of_a_jobs_cores_do_not_heat_its_gpu(slot_s, limit_c, causes):
    """At the top clock the die settles at 50 C. It would be 70 C if the cores' 200 W went through it."""
    jobs = [job("a", 3600, deadline_s=3600, cores=4)]
    node_type = {"cores": 4, "cpu_w": 200, "limit_c": limit_c}
    campaign = plain_campaign(jobs, slots=7200 // slot_s, slot_s=slot_s, node_type=node_type)
    assert pp.replay(campaign, schedule_of(("a", "n1", 0, 3600, 1400))).valid == (not causes)
    assert [cause for cause, _, _ in claims_on(campaign) if cause != "total"] == causes

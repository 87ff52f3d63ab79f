"""Packings and the schedules made from them, judged by replay, by plain counting and by trying every order."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.bounds.table import MOST_ENTRIES
from pulseplan.solvers.kernels.core.records import GPUS, NONE
from pulseplan.solvers.population.decoding import decode, place_on_nodes
from pulseplan.solvers.population.devices.cpu import Cpu
from pulseplan.solvers.population.search import first_packings
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule

from gpu_cases import busy_campaign, cases, search_of
from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign, starts_h
from random_campaigns import random_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
ALONE = {"seeding": False, "local_search": False, "gap": 0}
ONE_CLOCK = {"node_type": {"clocks_mhz": [1400]}, "curve": {"speed": [1], "gpu_w": [300]}}
CASES = cases(range(10))


def evolved(campaign, method, generations, **options):
    search = search_of(campaign, method, **options)
    for _ in range(generations if search else 0):
        search.advance(bool)
    return search


def on_nodes(search):
    """The leader's replay with no job inserted afterwards, and the jobs that found no nodes."""
    instance = search.model.instance
    placed, failed = place_on_nodes(search.model, search.leader, np.zeros(len(search.leader), int), bool)
    return pp.replay(instance.campaign, to_schedule(instance, placed)), failed


def assert_keeps_capacity_and_order(model, genes):
    problem, gpus_used, on_host = model.instance.problem, Counter(), defaultdict(int)
    gpus_of = problem.nodes["capacity"][problem.pools["first_node"], GPUS]
    for number, (mode_number, host, start, end) in enumerate(genes.tolist()):
        if mode_number == NONE:
            continue
        segment, mode = problem.segments[number], problem.modes[mode_number]
        assert segment.earliest <= start <= mode.last_start
        assert (end - start) * mode.top_speed >= mode.work - 1e-6
        parents = genes[problem.relatives[segment.first_parent : segment.first_child]]
        assert (parents["end"][parents["mode"] != NONE] <= start).all()
        for slot in range(start, end):
            if host != NONE:
                on_host[mode.pool, slot, host, mode.width] += problem.needs[mode.need, GPUS]
            else:
                gpus_used[mode.pool, slot] += mode.width * problem.needs[mode.need, GPUS]
    for (pool, slot, _, width), gpus in on_host.items():
        assert gpus <= gpus_of[pool]
        gpus_used[pool, slot] += width * gpus_of[pool]
    assert all(gpus <= gpus_of[pool] * model.instance.nodes_up[pool, slot] for (pool, slot), gpus in gpus_used.items())


@pytest.mark.parametrize("method", ["ga", "aco"])
@pytest.mark.parametrize("name", CASES)
def test_every_packing_keeps_capacity_and_order(name, method):
    make, entries = CASES[name]
    search = evolved(make(), method, 4, entries=entries)
    for genes in search.state().packings if search else ():
        assert_keeps_capacity_and_order(search.model, genes)


@pytest.mark.parametrize("entries", [MOST_ENTRIES, 150], ids=["fine", "coarse"])
def test_a_packing_on_real_nodes_keeps_every_limit(entries):
    campaigns, whole = [random_campaign(seed) for seed in range(400, 480)], 0
    for search in filter(None, (evolved(campaign, "aco", 3, entries=entries) for campaign in campaigns)):
        replay, _ = on_nodes(search)
        assert {violation.rule for violation in replay.violations} <= {"missing_job", "deadline"}
        whole += replay.valid
    assert whole > len(campaigns) / 3


@pytest.mark.parametrize("seed", range(4))
def test_without_heat_every_window_finds_nodes_even_if_they_are_shared(seed):
    campaign = busy_campaign(nodes=8, gpus=4, slack_h=30, seed=seed)
    replay, failed = on_nodes(evolved(campaign, "ga", 5))
    assert (replay.valid, len(failed)) == (True, 0)


@pytest.mark.parametrize("solver", ["ga", "aco"])
def test_jobs_gather_on_one_host_even_in_a_dearer_hour(solver):
    # The host draws 1,000 W and a GPU 300 W. "b" can only run in the second hour, at 1.2 times the price.
    jobs = [job("a", HOUR_S), job("b", HOUR_S, release_s=HOUR_S)]
    settings = {"slots": 2, "nodes": "n[1-2]", "signals": {"price_per_kwh": [1, 1.2]}, "objective": "cost"}
    figures = ONE_CLOCK | {"node_type": {"clocks_mhz": [1400], "gpus": 2, "host_w": 1000}}
    result = pp.plan(plain_campaign(jobs, **settings, **figures), solver, iterations=5, **ALONE)
    assert result.value == pytest.approx(1.6 * 1.2)


@pytest.mark.parametrize("solver", ["ga", "aco"])
def test_the_makespan_reaches_its_optimum(solver):
    # Longest first gives 7 hours. The optimum pairs the two jobs of 3 hours.
    jobs = [job(f"j{index}", hours * HOUR_S) for index, hours in enumerate([3, 3, 2, 2, 2])]
    campaign = plain_campaign(jobs, slots=20, nodes="n[1-2]", objective="makespan")
    assert pp.plan(campaign, solver, iterations=8, **ALONE).value == 6 * HOUR_S


@pytest.mark.parametrize("solver", ["ga", "aco"])
@pytest.mark.parametrize("seed", range(8))
def test_wide_and_narrow_jobs_reach_the_enumerated_optimum(seed, solver):
    rng = np.random.default_rng(seed)
    prices, widths, hours = rng.uniform(-0.1, 1, 7), [4, 3, 2, 1, 1, 1], rng.integers(1, 3, 6).tolist()
    least = np.inf
    for starts in itertools.product(*(range(8 - length) for length in hours)):
        used = [0] * 7
        for start, length, width in zip(starts, hours, widths, strict=True):
            for slot in range(start, start + length):
                used[slot] += width
        if max(used) <= 4:
            least = min(least, 0.3 * (prices @ used))
    jobs = [job(f"j{index}", hours[index] * HOUR_S, nodes=width) for index, width in enumerate(widths)]
    settings = {"slots": 7, "nodes": "n[1-4]", "signals": {"price_per_kwh": prices}, "objective": "cost"}
    result = pp.plan(plain_campaign(jobs, **settings, **ONE_CLOCK), solver, iterations=10, **ALONE)
    assert result.value == pytest.approx(least)


def test_a_window_that_cannot_be_laid_is_given_up():
    # Either job can run in the cheap slot, but the exhaust of both together overheats them.
    jobs = [job(name, HOUR_S) for name in "ab"]
    campaign = plain_campaign(
        jobs,
        slots=2,
        nodes="n[1-2]",
        node_type={"clocks_mhz": [1400], "limit_c": 55},
        curve={"speed": [1], "gpu_w": [300]},
        site={"recirculation_k_per_w": [[0.01]]},
        signals={"price_per_kwh": [1, 1.1]},
        objective="cost",
    )
    search = evolved(campaign, "aco", 1)
    replay, _ = on_nodes(search)
    assert [violation.rule for violation in replay.violations] == ["missing_job"]
    search.penalise(search.leader, decode(search.model, search.leader, bool).failed)
    search.advance(bool)
    replay, _ = on_nodes(search)
    assert replay.valid
    assert replay.value == pytest.approx(0.3 * 2.1)


def test_a_job_that_needs_the_cool_node_gets_it_from_one_that_started_sooner():
    # At 300 W only the cool node keeps 60 C. "long" would take it for a margin that it does not need.
    racks = [
        {"name": name, "type": "box", "nodes": nodes, "inlet_offset_c": offset_c}
        for name, nodes, offset_c in (("cool", "c1", 0), ("warm", "w[1-2]", 20))
    ]
    jobs = [job("long", 1.5 * HOUR_S), job("hot", HOUR_S, release_s=HOUR_S, deadline_s=2 * HOUR_S)]
    site = {"racks": racks, "recirculation_k_per_w": [[0, 0], [0.02, 0.02]]}
    campaign = plain_campaign(jobs, slots=3, node_type={"limit_c": 60}, site=site)
    search = evolved(campaign, "aco", 1)
    assert len(on_nodes(search)[1]) == 1
    decoded = decode(search.model, search.leader, bool)
    replay = pp.replay(campaign, to_schedule(search.model.instance, decoded.solution.placed))
    assert (replay.valid, replay.late_jobs, starts_h(replay)) == (True, 0, {"long": 0, "hot": 1})
    assert len(decoded.failed) == 0


@pytest.mark.parametrize(("nodes", "kept"), [("n[1-40]", 1), ("n[1-3]", 2)], ids=["room to spare", "crowded"])
def test_an_expensive_baseline_is_a_start_only_if_the_greedy_packing_misses_much(nodes, kept):
    campaign = crowded_campaign(60, nodes=nodes)
    model = search_of(campaign, "aco").model
    baseline = model.genes_of(from_schedule(model.instance, pp.plan(campaign, "easy").schedule))
    starts = first_packings(model, Cpu(model.arrays, 1), np.stack([model.no_genes(), baseline]), True, bool)
    assert len(starts) == kept
    greedy = first_packings(model, Cpu(model.arrays, 1), model.no_genes()[None], True, bool)[0]
    assert (greedy["mode"] == NONE).any() == (kept == 2)
    assert kept == 2 or np.array_equal(starts[0], greedy)

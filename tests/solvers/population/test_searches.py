"""The genetic algorithm and the ant colony on their own, without seeds or local search to hide behind."""

import random
from statistics import median

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.kernels.moves.decoder import GENES, OPENING, PATIENCE, PLACE
from pulseplan.solvers.kernels.packing.layout import BY_START, ONE
from pulseplan.solvers.population.colony import ColonyParams
from pulseplan.solvers.population.search import AnnealingParams, MissingParams, Search
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.search.genome_decoder import GenomeDecoder

from gpu_cases import search_of
from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
PURE = {"seeding": False, "local_search": False}


def typical(solver, iterations=40, seeds=3, **options):
    settings = {"iterations": iterations, "threads": 1} | PURE | options
    plans = [pp.plan(crowded_campaign(), solver, seed=seed, **settings) for seed in range(seeds)]
    assert all(plan.valid for plan in plans)
    return median(plan.late_jobs for plan in plans), median(plan.value for plan in plans)


def test_the_genetic_algorithm_beats_the_reference_and_needs_both_operators():
    whole = typical("ga", 6, seeds=5, population=16, mutation_rate=0.01)
    assert whole[0] == 0
    assert whole < typical("ga-serial")
    assert whole < typical("ga", 6, seeds=5, population=16, mutation_rate=0.01, crossover_rate=0)
    assert whole < typical("ga", 6, seeds=5, population=16, mutation_rate=0)


def test_the_reference_needs_both_operators():
    whole = typical("ga-serial")
    assert whole < typical("ga-serial", crossover_rate=0)
    assert whole < typical("ga-serial", mutation_rate=0)


def test_ants_that_only_build_gain_from_knowledge_and_from_pheromone(monkeypatch):
    monkeypatch.setattr(Search, "annealing", AnnealingParams(moves=0.01, afresh_share=1))
    monkeypatch.setattr(Search, "missing", MissingParams(afresh_share=1))
    whole = typical("aco", seeds=5)
    assert whole < typical("aco", seeds=5, knowledge=False)
    assert whole < typical("aco", seeds=5, evaporation_rate=0)


@pytest.mark.parametrize("solver", ["ga", "ga-serial"])
def test_without_operators_nothing_new_is_made(solver):
    campaign, still = crowded_campaign(nodes="n[1-8]"), {"crossover_rate": 0, "mutation_rate": 0} | PURE
    first, last = (pp.plan(campaign, solver, iterations=iterations, **still) for iterations in (20, 30))
    assert first.value == last.value > pp.plan(campaign, solver, iterations=30, **PURE).value


def test_the_reference_leaves_the_global_generator_alone():
    before = random.getstate()
    pp.plan(crowded_campaign(10), "ga-serial", iterations=2)
    assert random.getstate() == before


def one_job_colony(prices, **options):
    settings = {"node_type": {"clocks_mhz": [1400]}, "curve": {"speed": [1], "gpu_w": [300]}, "objective": "cost"}
    campaign = plain_campaign([job("a", HOUR_S)], slots=len(prices), signals={"price_per_kwh": prices}, **settings)
    return search_of(campaign, "aco", **options)


def test_pheromone_gathers_on_the_best_start_and_stays_within_its_bounds():
    colony = one_job_colony([2, 1, 2, 2], evaporation_rate=0.5)
    colony.advance(bool)
    assert colony.pheromone[0, BY_START].tolist() == [0.5] * 4 + [1] + [0.5] * 11
    for _ in range(10):
        colony.advance(bool)
    assert colony.pheromone[0, BY_START, [0, 4]] == pytest.approx([ColonyParams().least_pheromone, 1])


def test_an_ant_chooses_in_proportion_to_pheromone_times_the_greedy_term():
    params, ants = ColonyParams(), 4000
    colony = one_job_colony([1, 1, 1 + params.noise, 2], population=ants)
    colony.pheromone[0, BY_START, 0] = 0.5
    rng = np.random.default_rng(0)
    whole = colony.chooser.whole(colony.leader, rng)
    tasks = whole.tasks_for(ants, rng)
    tasks["mother"], tasks["afresh"], tasks["fills"], tasks["noise"] = 0, True, True, params.noise * ONE * ONE
    children = colony.device.empty(ants)
    colony._run("improve", tasks, whole, (colony.leader[None], children), aversion=colony._aversion())
    spread = params.noise * colony.model.arrays.segments["size"][0]
    weights = [0.5**params.pheromone_power, 1, 1, 1] * np.exp(
        -(colony.model.arrays.costs - colony.model.arrays.costs[0]) / spread
    )
    assert 0.3 < weights[2] < 0.6
    assert np.bincount(children["start"][:, 0], minlength=4) / ants == pytest.approx(weights / weights.sum(), abs=0.025)


def decoded(campaign, **genes):
    instance = Instance(campaign)
    genome = np.ones((len(campaign.jobs), GENES), np.float32)
    for name, gene in {"opening": OPENING, "patience": PATIENCE, "place": PLACE}.items():
        genome[:, gene] = genes.get(name, 0)
    return to_schedule(instance, GenomeDecoder(instance, 1).solution_of(genome).placed).pulses


def test_genes_name_the_rack_and_the_start_and_give_way_if_there_is_no_room():
    racks = [
        {"name": name, "type": "box", "nodes": name, "inlet_offset_c": k} for k, name in enumerate(["cool", "warm"])
    ]
    one, three = (
        plain_campaign([job(f"j{index}", HOUR_S) for index in range(count)], slots=9, site={"racks": racks})
        for count in (1, 3)
    )
    assert [decoded(one, place=place)["nodes"][0] for place in (0.6, 0.9)] == ["cool", "warm"]
    assert decoded(three, opening=0.75)["start_s"].tolist() == [4 * HOUR_S, 4 * HOUR_S, 0]

"""The genetic algorithm and the ant colony on their own, without seeds or local search to hide behind."""

import random
from statistics import median

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import SCORE
from pulseplan.solvers.compiled.population import GENES, LEAST_PHEROMONE, OPENING, PATIENCE, PLACE
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.devices.device import new_population
from pulseplan.solvers.evolution.colony import RESTART_AFTER, Colony
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.operators.selection import mark_copies, rank
from pulseplan.solvers.options import Options

from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
PURE = {"seeding": False, "local_search": False}


def typical(solver, iterations=40, seeds=3, **options):
    settings = {"iterations": iterations, "threads": 1} | PURE | options
    plans = [pp.plan(crowded_campaign(), solver, seed=seed, **settings) for seed in range(seeds)]
    assert all(plan.valid for plan in plans)
    return median(plan.late_jobs for plan in plans), median(plan.value for plan in plans)


def test_the_compiled_algorithm_does_as_well_as_the_reference_and_needs_both_operators():
    compiled, reference = typical("ga", seeds=9), typical("ga-serial", seeds=9)  # single runs vary by 2%
    assert compiled[0] == reference[0] == 0
    assert compiled[1] == pytest.approx(reference[1], rel=0.03)
    assert compiled < typical("ga", crossover_rate=0)
    assert compiled < typical("ga", mutation_rate=0)


def test_the_colony_beats_the_classical_rule_which_beats_random_construction():
    classical = typical("aco", knowledge=False)
    assert typical("aco") < classical < typical("aco", knowledge=False, evaporation_rate=0)


def test_without_operators_nothing_new_is_made():
    still = {"crossover_rate": 0, "mutation_rate": 0}
    assert typical("ga", 1, **still) == typical("ga", 10, **still) == typical("ga-serial", 10, **still)


def test_the_reference_leaves_the_global_generator_alone():
    before = random.getstate()
    pp.plan(crowded_campaign(10), "ga-serial", iterations=2)
    assert random.getstate() == before


@pytest.mark.parametrize("seed", range(5))
def test_ranking_agrees_with_a_plain_sort(seed):
    rng = np.random.default_rng(seed)
    population = new_population(Cpu(Instance(crowded_campaign(2)), 1), 20, 20)
    population.scores[:] = np.array(list(map(tuple, rng.integers(2, size=(40, 4)).tolist())), SCORE)
    population.ranked[:] = rng.permutation(40)
    youngest_first, scores = np.roll(population.ranked, -20).tolist(), population.scores.tolist()
    originals = {scores[row]: row for row in reversed(youngest_first)}.values()
    mark_copies(0, 1, population)
    rank(0, 1, population)
    assert population.ranked.tolist() == sorted(youngest_first, key=lambda row: (row not in originals, scores[row]))
    assert population.best[0].item() == min(scores)


def test_pheromone_stays_within_its_bounds_and_is_renewed_when_the_colony_stalls():
    device = Cpu(Instance(plain_campaign([job("a", HOUR_S)])), 1)
    colony = Colony(device, State(0, np.zeros((0, 1, GENES))), 8, Options(evaporation_rate=0.5), None)
    least = []
    while colony.generation - colony.improved_at < RESTART_AFTER:
        colony.advance(bool)
        assert colony.trails.pheromone.max() <= 1
        least.append(colony.trails.pheromone.min())
    assert (least[0], least[-2], least[-1]) == (0.5, LEAST_PHEROMONE, 1)


def decoded(campaign, **genes):
    instance = Instance(campaign)
    genome = np.ones((len(campaign.jobs), GENES), np.float32)
    for name, gene in {"opening": OPENING, "patience": PATIENCE, "place": PLACE}.items():
        genome[:, gene] = genes.get(name, 0)
    return instance.to_schedule(Cpu(instance, 1).solution_of(genome).placed).pulses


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

"""The genetic algorithm on a device, and its initial population."""

from collections.abc import Mapping

import numpy as np

from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.compiled.layout import NONE, Array, Problem
from pulseplan.solvers.compiled.population import GENES, OPENING, PACE, PATIENCE, PRIORITY, Rates
from pulseplan.solvers.devices.device import Device
from pulseplan.solvers.evolution.search import MOST_SAVED, Search, State
from pulseplan.solvers.operators.breeding import breed
from pulseplan.solvers.options import Options

_CROSSOVER_RATE = 0.9
_MUTATION_RATE = 0.005  # the least share of a child's segments that mutate
_MUTATED_SEGMENTS = 3  # in a small campaign the rate rises, so that about this many do
OFFSPRING_BATCHES = 4  # in a generation
_MOST_OFFSPRING = 512  # a larger population breeds a whole generation in one batch


class Genetic(Search):
    """An elitist genetic algorithm: `size` survivors compete with each batch of their offspring."""

    stage = "genetic search"

    def __init__(self, device: Device, state: State, size: int, options: Options) -> None:
        super().__init__(device, state, size, offspring_count(size))
        self.rates = rates_for(device.instance.problem, options)

    def _make_newcomers(self, key: int) -> None:
        self.device.run(breed, self.newcomers, self.device.problem, self.population, self.rates, key)


def offspring_count(size: int) -> int:
    """Return how many children a population of this size breeds in one batch.

    A small population improves faster if children join the parents early, so it breeds several batches a generation. A
    GPU's large population is decoded all at once.
    """
    return size if size > _MOST_OFFSPRING else -(-size // OFFSPRING_BATCHES)


def rates_for(problem: Problem, options: Options) -> Rates:
    """Return the crossover and mutation rates: those in the options, or else the defaults for this problem."""
    mutation = float(np.clip(_MUTATED_SEGMENTS / len(problem.segments), _MUTATION_RATE, 0.5))
    return Rates(
        _CROSSOVER_RATE if options.crossover_rate is None else float(options.crossover_rate),
        mutation if options.mutation_rate is None else float(options.mutation_rate),
    )


def initial_population(
    problem: Problem, baselines: Mapping[float, Solution] | None, size: int, rng: np.random.Generator
) -> Array:
    """Return up to `size` starting genomes, as [genome, segment, gene], and never more than MOST_SAVED.

    Some copy the order and clock of the best `baselines`, which are keyed by clock ceiling. The others follow the usual
    priority rules at random paces. If `baselines` is None, all are random.
    """
    genomes = np.zeros((min(size, MOST_SAVED), len(problem.segments), GENES), np.float32)
    if baselines is None:
        genomes[..., :OPENING] = rng.random((*genomes.shape[:2], OPENING), np.float32)
        return genomes
    rules = priority_rules(problem)
    clocks_mhz = np.unique(problem.points["clock_mhz"])
    best_baselines = sorted(baselines.items(), key=lambda baseline: baseline[1].score)[: max(size // 4, 1)]
    for index, genome in enumerate(genomes):
        if index % 2 == 0 and index // 2 < len(best_baselines):
            clock_mhz, (_, placed) = best_baselines[index // 2]
            genome[:, PRIORITY] = (
                np.where(placed.assignments["mode"] == NONE, 0, placed.assignments["start"]) / problem.slots
            )
            genome[:, PACE] = np.searchsorted(clocks_mhz, clock_mhz, side="right") / len(clocks_mhz)
        else:
            genome[:, PRIORITY] = rules[rng.integers(len(rules))]
            genome[:, PACE] = rng.uniform(0.3, 1)
            genome[:, PATIENCE] = rng.choice([0, 0.3, 0.6, 1])
    return genomes


def priority_rules(problem: Problem) -> list[Array]:
    """Return each segment's priority, from 0 (first) to 1, under four rules: latest start, size, slack, release."""
    segments, modes = problem.segments, problem.modes[problem.segments["first_mode"]]
    latest_start = segments["due"] - segments["least_length"]
    by_size = share_before(-modes["work"] * modes["width"] * modes["gpus"])
    by_slack = share_before((latest_start - segments["earliest"]) / segments["least_length"])
    rules = [latest_start / problem.slots, by_size, by_slack, segments["earliest"] / problem.slots]
    return [rule.clip(0, 1) for rule in rules]


def share_before(keys: Array) -> Array:
    """Return, for each key, the share of the keys that sort before it."""
    return np.argsort(np.argsort(keys, kind="stable")) / len(keys)

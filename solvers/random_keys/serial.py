"""The genetic algorithm in plain Python with DEAP, on one core.

It is the solver `ga-serial`, and the readable reference for the compiled operators in `operators.breeding`.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
from deap import base, tools

from pulseplan.solvers.compiled.instance import Instance, Score
from pulseplan.solvers.compiled.layout import Array, Problem
from pulseplan.solvers.compiled.population import GENES, OPENING, PACE, PATIENCE, PLACE, PRIORITY
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.evolution.genetic import offspring_count, rates_for
from pulseplan.solvers.evolution.search import MOST_SAVED, State
from pulseplan.solvers.operators import breeding
from pulseplan.solvers.options import Options


class Fitness(base.Fitness):  # type: ignore[misc]
    """A `Score` as a DEAP fitness: every field is minimised, in lexicographic order."""

    weights = (-1.0,) * len(Score._fields)


class Individual:
    """A genome with its fitness, each segment's cost contribution, and which segments are late or unplaced."""

    def __init__(self, genome: Array) -> None:
        self.genome = genome.copy()
        self.is_faulty = np.zeros(len(genome), bool)
        self.contributions = np.zeros(len(genome))
        self.fitness = Fitness()


class Serial:
    """The serial genetic algorithm, with the `Evolving` interface. Its population is kept best first."""

    stage = "genetic search"

    def __init__(self, instance: Instance, state: State, size: int, options: Options) -> None:
        self.device = Cpu(instance, 1)
        self.size = size
        self.rates = rates_for(instance.problem, options)
        self.seed, self.generation, self.improved_at = state.seed, state.generation, state.improved_at
        self.population = [Individual(state.genomes[index % len(state.genomes)]) for index in range(size)]

    @property
    def best(self) -> Score:
        return Score(*self.population[0].fitness.values)

    def begin(self, give_up: Callable[[], bool]) -> None:
        self._evaluate(self.population, give_up)
        self.population = self._survivors(self.population)

    def advance(self, give_up: Callable[[], bool]) -> None:
        self.generation += 1
        before, offspring = self.best, offspring_count(self.size)
        with seeded(f"{self.seed} {self.generation}"):
            for _ in range(0, self.size, offspring):
                children = [self._child() for _ in range(offspring)]
                self._evaluate(children, give_up)
                self.population = self._survivors(children + self.population)
        if self.best < before:
            self.improved_at = self.generation

    def state(self) -> State:
        genomes = np.array([each.genome for each in self.population[:MOST_SAVED]])
        return State(self.seed, genomes, self.generation, self.improved_at)

    def _child(self) -> Individual:
        """Breed one child by tournament selection, crossover and mutation."""
        mother, father = tools.selTournament(self.population, k=2, tournsize=breeding.TOURNAMENT)
        child: Individual = deepcopy(mother)
        if random.random() < self.rates.crossover:
            if random.random() < breeding.BLEND_SHARE:
                order, other = child.genome[:, PRIORITY], random.choice(self.population).genome[:, PRIORITY]
                order += random.uniform(0, breeding.MOST_BLEND) * (other - order)
            else:
                cross(self.device.problem, child, father)
        mutate(self.device.problem, child, self.rates.mutation)
        return child

    def _evaluate(self, individuals: list[Individual], give_up: Callable[[], bool]) -> None:
        decoded = self.device.evaluate(np.array([each.genome for each in individuals]), give_up)
        for each, score, contributions in zip(individuals, decoded.scores, decoded.contributions, strict=True):
            each.fitness.values = Score.of(score)
            each.contributions = contributions
            each.is_faulty = contributions >= decoded.fault

    def _survivors(self, youngest_first: list[Individual]) -> list[Individual]:
        """Select the best individuals. One with the same fitness as a younger one is a copy, and copies rank last."""
        originals: dict[tuple[float, ...], Individual] = {}
        copies = []
        for each in youngest_first:
            original = originals.setdefault(each.fitness.values, each)
            if original is not each:
                copies.append(each)
        ranked: list[Individual] = tools.selBest(originals.values(), self.size) + tools.selBest(copies, self.size)
        return ranked[: self.size]


@contextmanager
def seeded(seed: str) -> Iterator[None]:
    """Seed Python's global generator, from which DEAP draws, and restore the caller's state afterwards."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


def cross(problem: Problem, child: Individual, father: Individual) -> None:
    """Cross the father into the child, in place, one random stretch of segments at a time.

    The child takes each stretch whose cost contribution is lower in the father. A coin decides instead for a share of
    the stretches, and for all of them if the problem is not separable (see `breeding.is_separable`).
    """
    segments, start = len(child.genome), 0
    while start < segments:
        stretch = slice(start, start + breeding.stretch_length(segments, random.random()))
        if not breeding.is_separable(problem) or random.random() < breeding.BLIND_SHARE:
            takes_fathers = random.random() < 0.5
        else:
            takes_fathers = father.contributions[stretch].sum() < child.contributions[stretch].sum()
        if takes_fathers:
            child.genome[stretch], child.is_faulty[stretch] = father.genome[stretch], father.is_faulty[stretch]
        start = stretch.stop


def mutate(problem: Problem, child: Individual, rate: float) -> None:
    """Mutate the child's genome in place.

    Now and then the pace or patience of all segments, or of a stretch of them, is set to one new value. A late or
    unplaced segment may move forward in the order. Otherwise one gene of a segment changes with probability `rate`.
    """
    if rate == 0:
        return
    genome, segments = child.genome, problem.segments
    if random.random() < breeding.WHOLE_SWEEP_CHANCE:
        genome[:, random.choice([PACE, PATIENCE])] = random.uniform(0, breeding.TOP_DRAW)
    if random.random() < breeding.SWEEP_CHANCE:
        start, length = random.randrange(len(genome)), breeding.stretch_length(len(genome), random.random())
        genome[start : start + length, random.choice([PACE, PATIENCE])] = random.uniform(0, breeding.TOP_DRAW)
    for number, is_faulty in enumerate(child.is_faulty.tolist()):
        if is_faulty and random.random() < breeding.HURRY_CHANCE:
            genome[number, PRIORITY] *= random.random()
            genome[number, [OPENING, PLACE]] = 0
        elif random.random() < rate:
            [gene] = random.choices(range(GENES), cum_weights=breeding.GENE_ODDS)
            if gene == PRIORITY and random.random() >= breeding.LEAP_CHANCE:
                window = max(segments[number].due - segments[number].earliest, 1) / problem.slots
                genome[number, gene] += random.triangular(-window, window)
            else:
                genome[number, gene] = random.uniform(0, breeding.TOP_DRAW)
    genome.clip(0, 1, out=genome)

"""A random-key genetic algorithm in plain Python with DEAP, on one core.

It is the solver `ga-serial`: a readable reference against which `ga` is measured. Every child decodes every segment.
Segments are numbered by release, so a stretch of the genome is a stretch of time, and a child takes each stretch from
the parent that did better there.

A genome gives each segment five genes from 0 to 1: its PRIORITY in the order of placing, its PACE (how fast it runs),
its PATIENCE (how long it may wait for a cheaper start), and two optional hints: OPENING for a later start, and PLACE
for its nodes. A segment's *contribution* is the value that it added when it was decoded, plus a penalty if it is late
or missing.

A `State` is what a checkpoint saves of a search. `give_up()` is true once the work must be cut short. A segment may run
from its `earliest` start to its `due` time, in slots.
"""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from deap import base, tools

from pulseplan.solvers.kernels.core.records import Array, Problem
from pulseplan.solvers.kernels.moves.decoder import GENES, OPENING, PACE, PATIENCE, PLACE, PRIORITY
from pulseplan.solvers.population.params import SERIAL
from pulseplan.solvers.problem.instance import Instance, Score
from pulseplan.solvers.search.genome_decoder import GenomeDecoder
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import MOST_SAVED, State


class Rates(NamedTuple):
    """The crossover and mutation rates."""

    crossover: float  # the share of children that have two parents
    mutation: float  # the share of a child's segments in which a gene is redrawn


class Fitness(base.Fitness):  # type: ignore[misc]
    """A `Score` as a DEAP fitness: every field is minimised, in lexicographic order."""

    weights = (-1.0,) * len(Score._fields)


class Individual:
    """A genome with its fitness, each segment's cost contribution, and which segments are late or unplaced."""

    def __init__(self, genome: Array) -> None:
        self.genome = genome.copy()  # [segment, gene]
        self.is_faulty = np.zeros(len(genome), bool)
        self.contributions = np.zeros(len(genome))
        self.fitness = Fitness()


class Serial:
    """The serial genetic algorithm. Its population is kept best first."""

    stage = "genetic search"

    def __init__(self, instance: Instance, state: State, size: int, options: Options) -> None:
        self.decoder = GenomeDecoder(instance, 1)
        self.size = size
        self.rates = rates_for(instance.problem, options)
        self.seed = state.seed
        self.generation = state.generation
        self.improved_at = state.improved_at
        assert state.genomes is not None
        self.population = [Individual(state.genomes[index % len(state.genomes)]) for index in range(size)]

    @property
    def best(self) -> Score:
        """The score of the best individual."""
        return Score(*self.population[0].fitness.values)

    def begin(self, give_up: Callable[[], bool]) -> None:
        """Evaluate and rank the initial population."""
        self._evaluate(self.population, give_up)
        self.population = self._survivors(self.population)

    def advance(self, give_up: Callable[[], bool]) -> None:
        """Run one generation. Its random numbers depend only on the seed and the generation's number."""
        self.generation += 1
        before = self.best
        # The children are bred in batches of `offspring`. Each batch joins the parents at once, since a small
        # population improves faster that way.
        offspring = math.ceil(self.size / SERIAL.batches)
        with seeded(f"{self.seed} {self.generation}"):
            for _ in range(0, self.size, offspring):
                children = [self._child() for _ in range(offspring)]
                self._evaluate(children, give_up)
                self.population = self._survivors(children + self.population)
        if self.best < before:
            self.improved_at = self.generation

    def state(self) -> State:
        """Return the state from which the search can be resumed."""
        genomes = np.array([each.genome for each in self.population[:MOST_SAVED]])
        return State(self.seed, self.generation, self.improved_at, genomes=genomes)

    def _child(self) -> Individual:
        """Breed one child by tournament selection, crossover and mutation."""
        mother, father = tools.selTournament(self.population, k=2, tournsize=SERIAL.tournament)
        child: Individual = deepcopy(mother)
        if random.random() < self.rates.crossover:
            if random.random() < SERIAL.blend_share:
                # Blend: move the child's priorities, in place, part of the way to those of a random individual.
                order = child.genome[:, PRIORITY]
                other = random.choice(self.population).genome[:, PRIORITY]
                order += random.uniform(0, SERIAL.most_blend) * (other - order)
            else:
                cross(self.decoder.problem, child, father)
        mutate(self.decoder.problem, child, self.rates.mutation)
        return child

    def _evaluate(self, individuals: list[Individual], give_up: Callable[[], bool]) -> None:
        decoded = self.decoder.evaluate(np.array([each.genome for each in individuals]), give_up)
        for each, score, contributions in zip(individuals, decoded.scores, decoded.contributions, strict=True):
            each.fitness.values = Score.of(score)
            each.contributions = contributions
            each.is_faulty = contributions >= decoded.fault_penalty  # only a late or missing segment reaches it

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
    the stretches, and for all of them if a stretch cannot be judged by its own segments. That is so if the objective is
    the makespan, or if segments are so few that each affects all the others.
    """
    segments = len(child.genome)
    start = 0
    is_separable = segments > SERIAL.few_segments and not problem.minimises_makespan
    while start < segments:
        stretch = slice(start, start + _stretch_length(segments))
        if not is_separable or random.random() < SERIAL.blind_share:
            takes_fathers = random.random() < 0.5
        else:
            takes_fathers = father.contributions[stretch].sum() < child.contributions[stretch].sum()
        if takes_fathers:
            child.genome[stretch] = father.genome[stretch]
            child.is_faulty[stretch] = father.is_faulty[stretch]
        start = stretch.stop


def mutate(problem: Problem, child: Individual, rate: float) -> None:
    """Mutate the child's genome in place.

    Now and then the pace or patience of all segments, or of a stretch of them, is set to one new value. A late or
    unplaced segment may move forward in the order. Otherwise one gene of a segment changes with probability `rate`.
    """
    if rate == 0:  # a rate of 0 turns every kind of mutation off
        return
    genome, segments = child.genome, problem.segments
    # `top_draw` is a little above 1, so that a gene has a chance of being exactly 1 after the final clip.
    if random.random() < SERIAL.full_sweep_chance:
        genome[:, random.choice([PACE, PATIENCE])] = random.uniform(0, SERIAL.top_draw)
    if random.random() < SERIAL.sweep_chance:
        start = random.randrange(len(genome))
        length = _stretch_length(len(genome))
        genome[start : start + length, random.choice([PACE, PATIENCE])] = random.uniform(0, SERIAL.top_draw)
    for number, is_faulty in enumerate(child.is_faulty.tolist()):
        if is_faulty and random.random() < SERIAL.advance_chance:
            # A lower priority gene is placed sooner, and a hint of 0 leaves the choice to the decoder.
            genome[number, PRIORITY] *= random.random()
            genome[number, [OPENING, PLACE]] = 0
        elif random.random() < rate:
            [gene] = random.choices(range(GENES), cum_weights=SERIAL.gene_odds)
            if gene == PRIORITY and random.random() >= SERIAL.redraw_chance:
                # Shift the priority by up to the segment's own range of time, as a share of the horizon.
                window = max(segments[number].due - segments[number].earliest, 1) / problem.slots
                genome[number, gene] += random.triangular(-window, window)
            else:
                genome[number, gene] = random.uniform(0, SERIAL.top_draw)
    genome.clip(0, 1, out=genome)


def _stretch_length(segments: int) -> int:
    """Draw the number of segments in a stretch."""
    return 1 + int(random.random() * min(SERIAL.longest_stretch, segments))


def rates_for(problem: Problem, options: Options) -> Rates:
    """Return the crossover and mutation rates: those in the options, or else the defaults for this problem."""
    mutation = float(
        np.clip(SERIAL.mutated_segments / len(problem.segments), SERIAL.least_mutation_rate, SERIAL.most_mutation_rate)
    )
    return Rates(
        SERIAL.crossover_rate if options.crossover_rate is None else float(options.crossover_rate),
        mutation if options.mutation_rate is None else float(options.mutation_rate),
    )

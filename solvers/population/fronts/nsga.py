"""NSGA-II, with DEAP's selection operators and the compiled decoder."""

import random
from copy import deepcopy
from functools import partial

import numpy as np
from deap import base, tools

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.moves.decoder import GENES, PACE, PATIENCE, PRIORITY, Workspace, decode
from pulseplan.solvers.population.fronts.archive import Point, best_of
from pulseplan.solvers.population.fronts.balance import Balancer
from pulseplan.solvers.population.random_keys import serial
from pulseplan.solvers.population.random_keys.seeding import priority_rules
from pulseplan.solvers.problem import memory
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.search.genome_decoder import GenomeDecoder
from pulseplan.solvers.search.options import Options

_POPULATION = 64  # DEAP's tournament needs a multiple of four
_SHIFT_CHANCE = 0.6  # that a child moves along the front
_NEAR = 0.15  # parents whose balances differ by more do not cross: their genomes suit other parts of the front
_MOST_KEPT = 400  # points in the archive


class Fitness(base.Fitness):  # type: ignore[misc]
    """Two objectives to minimise, under constrained domination: fewer unplaced and late jobs always dominate."""

    weights = (-1.0, -1.0)
    faults = (np.inf, np.inf)

    def dominates(self, other: "Fitness", obj: slice = slice(None)) -> bool:
        return self.faults < other.faults or (self.faults == other.faults and super().dominates(other, obj))


class Individual(serial.Individual):
    """A genome, and the balance between the objectives at which it is decoded."""

    def __init__(self, genome: Array, balance: float) -> None:
        super().__init__(genome)
        self.balance, self.fitness = balance, Fitness()


class Nsga:
    """An NSGA-II search. Creating it evaluates the initial population, and `archive` holds the front so far."""

    def __init__(self, balancer: Balancer, threads: int, rng: np.random.Generator, stop: Stop) -> None:
        self.balancer, self.rng = balancer, rng
        self.decoder = GenomeDecoder(balancer.instance, threads)
        self.archive: list[Point] = []
        self.population = self._select(self._evaluate(self._initial_population(), stop))

    def advance(self, stop: Stop) -> None:
        """Run one generation. Each child may be crossed, and then either shifts its balance or mutates."""
        problem, rates = self.decoder.problem, serial.rates_for(self.decoder.problem, Options())
        with serial.seeded(str(self.rng.integers(2**63))):
            mothers, fathers = (tools.selTournamentDCD(self.population, _POPULATION) for _ in range(2))
            children = [deepcopy(mother) for mother in mothers]
            for child, father in zip(children, fathers, strict=True):
                if abs(child.balance - father.balance) < _NEAR and random.random() < rates.crossover:
                    serial.cross(problem, child, father)
                if random.random() < _SHIFT_CHANCE:
                    child.balance = min(max(random.gauss(child.balance, 10 ** random.uniform(-2.5, -0.7)), 0), 1)
                else:
                    serial.mutate(problem, child, rates.mutation)
        self.population = self._select(self._evaluate(children, stop) + self.population)

    def _initial_population(self) -> list[Individual]:
        """Return each priority rule at balances across the whole front, the two ends first."""
        rules = priority_rules(self.decoder.problem)
        initial_population = []
        for balance in [0.0, 1.0, *self.rng.permutation(np.linspace(0, 1, _POPULATION // 2)[1:-1]).tolist()]:
            for rule in rules:
                genome = np.zeros((len(rule), GENES), np.float32)
                genome[:, PRIORITY], genome[:, PACE] = rule, self.rng.uniform(0.3, 1)
                genome[:, PATIENCE] = self.rng.choice([0, 1, 1, 1])
                initial_population.append(Individual(genome, balance))
        return initial_population

    def _select(self, individuals: list[Individual]) -> list[Individual]:
        """Select the next population from the distinct individuals, repeating them only if there are too few.

        It uses DEAP's standard sort, since the faster logarithmic one would ignore `Fitness.dominates`.
        """
        distinct = list({(each.fitness.faults, each.fitness.values): each for each in reversed(individuals)}.values())
        chosen: list[Individual] = tools.selNSGA2(distinct, _POPULATION) if distinct else []
        return (chosen * _POPULATION)[:_POPULATION]

    def _evaluate(self, individuals: list[Individual], stop: Stop) -> list[Individual]:
        """Decode the individuals and add them to the archive. Returns those that there was time for."""
        pending = iter(enumerate(individuals))  # shared by the threads
        points: dict[int, Point] = {}

        def work(workspace: Workspace, halt: Array) -> None:
            for index, each in pending:
                one = self.decoder.undecoded(each.genome[None])
                decode(self.balancer.problem_at(each.balance), self.decoder.blank, workspace, one, 0, halt)
                if halt[0]:
                    return
                each.contributions, each.is_faulty = one.contributions[0].copy(), one.contributions[0] >= one.fault
                each.fitness.values = values = self.balancer.values_of(workspace.profile, workspace.placed)
                each.fitness.faults = faults = (one.scores[0].unplaced, one.scores[0].late)
                points[index] = Point(faults, values, each.balance, memory.copy_placements(workspace.placed))

        run_on_threads([partial(work, workspace) for workspace in self.decoder.workspaces], self.decoder.threads, stop)
        self.archive = best_of(self.archive + [points[index] for index in sorted(points)], _MOST_KEPT)
        return [individuals[index] for index in sorted(points)]

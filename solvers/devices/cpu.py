"""The CPU as a device for populations. It also decodes single genomes that are made in Python."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.instance import Instance, Score, Solution
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.compiled.population import Population, Workspace
from pulseplan.solvers.devices.device import new_population
from pulseplan.solvers.runtime.threads import profiles_that_fit, run_on_threads
from pulseplan.solvers.search.decoder import decode


def new_workspace(instance: Instance) -> Workspace:
    """Allocate the memory that one thread needs to decode genomes."""
    problem = instance.problem
    return Workspace(
        instance.new_profile(), instance.new_placements(), memory.new_scratch(problem), memory.new_heap(problem)
    )


class Cpu:
    """A `Device` that decodes on up to `threads` threads, as many as there is memory for."""

    def __init__(self, instance: Instance, threads: int) -> None:
        self.instance, self.problem, self.blank = instance, instance.problem, instance.new_profile()
        self.width = profiles_that_fit(threads, self.blank)
        self.workspaces = [new_workspace(instance) for _ in range(self.width)]

    def put(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.zeros(shape, dtype)

    def get(self, array: Array) -> Array:
        return array.copy()

    def run(self, step: Any, items: int, *arguments: object) -> None:
        step(0, 1, *arguments)

    def decode(self, population: Population, give_up: Callable[[], bool]) -> None:
        """Score the newcomers in place. Those left when `give_up()` becomes true get the worst score."""
        count = len(population.streams)
        pending, decoded = iter(range(count)), np.zeros(count, np.bool_)

        def work(workspace: Workspace, halt: Array) -> None:
            for newcomer in pending:  # one at a time, since some take far longer than others
                decode(newcomer, count, self.problem, self.blank, workspace, population, halt)
                decoded[newcomer] = True

        run_on_threads([partial(work, workspace) for workspace in self.workspaces[:count]], self.width, give_up)
        population.scores["unplaced"][population.ranked[population.survivors :][~decoded]] = np.inf

    def evaluate(self, genomes: Array, give_up: Callable[[], bool] = lambda: False) -> Population:
        """Decode these genomes, and return a population of just them, in the same order."""
        population = new_population(self, 0, len(genomes))
        population.genomes[:] = genomes
        self.decode(population, give_up)
        return population

    def solution_of(self, genome: Array, give_up: Callable[[], bool] = lambda: False) -> Solution | None:
        """Decode one genome into a solution. Returns None if `give_up()` became true first."""
        score = Score.of(self.evaluate(genome[None], give_up).scores[0])
        return Solution(score, memory.copy_placements(self.workspaces[0].placed)) if score.unplaced < np.inf else None

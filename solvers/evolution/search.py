"""The generation loop that the genetic algorithm and the ant colony share.

A generation makes newcomers (offspring, or ants), decodes them into schedules, and ranks them with the survivors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pulseplan.solvers.compiled.instance import Score
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.compiled.population import GENES
from pulseplan.solvers.devices.device import Device, new_population
from pulseplan.solvers.operators.selection import copy_genomes, mark_copies, rank

MOST_SAVED = 256  # genomes in a State


@dataclass(frozen=True, eq=False)
class State:
    """All that a population search needs to start, or to resume from a checkpoint or on another machine."""

    seed: int
    genomes: Array  # [genome, segment, gene], best first
    generation: int = 0
    improved_at: int = 0  # the last generation in which the best score improved
    pheromone: Array | None = None  # an ant colony's


class Evolving(Protocol):
    """The interface through which `evolve` runs a population search."""

    stage: str  # in progress reports
    generation: int
    improved_at: int

    @property
    def best(self) -> Score: ...

    def advance(self, give_up: Callable[[], bool]) -> None: ...

    def state(self) -> State: ...


class Search(ABC):
    """A population search on a device. Subclasses say how newcomers are made.

    The population keeps its best `survivors` genomes, and adds `newcomers` genomes in each batch.
    """

    stage: str

    def __init__(self, device: Device, state: State, survivors: int, newcomers: int) -> None:
        self.device, self.newcomers = device, newcomers
        self.seed, self.generation, self.improved_at = state.seed, state.generation, state.improved_at
        self.population = new_population(device, survivors, newcomers)
        self.best = Score(np.inf, 0, 0, 0)
        self._size = max(survivors, newcomers)  # of a generation
        self._initial_population = state.genomes[: self._size]

    def begin(self, give_up: Callable[[], bool]) -> None:
        """Decode and rank the initial genomes, if there are any, repeating them as needed to fill the population."""
        device, survivors, initial_population = self.device, self.population.survivors, self._initial_population
        if len(initial_population) == 0:
            return
        firsts = list(range(0, self._size, self.newcomers))
        if self.generation:
            # Of equal scores the latest ranks first, so a resumed search loads its best genomes last.
            firsts.reverse()
        for first in firsts:
            ranks = (first + np.arange(self.newcomers)).clip(max=self._size - 1)
            source = (device.put(initial_population), device.put(ranks % len(initial_population)))
            rows = device.put(device.get(self.population.ranked)[survivors:])
            device.run(copy_genomes, self.newcomers, *source, self.population.genomes, rows)
            self._select(give_up)

    def advance(self, give_up: Callable[[], bool]) -> None:
        """Run one generation. Its random numbers depend only on the seed and the generation's number."""
        self.generation += 1
        offspring_batches = -(-self._size // self.newcomers)
        for key in np.random.default_rng([self.seed, self.generation]).integers(2**63, size=offspring_batches).tolist():
            self._make_newcomers(key)
            before = self.best
            self._select(give_up)
            if self.best < before:
                self.improved_at = self.generation
            self._learn(key)

    def leaders(self, count: int) -> Array:
        """Return up to `count` of the best genomes, best first, in the host's memory."""
        device, count = self.device, min(count, self.population.survivors)
        genomes = device.zeros((count, len(device.instance.problem.segments), GENES), np.float32)
        source = (self.population.genomes, self.population.ranked)
        device.run(copy_genomes, count, *source, genomes, device.put(np.arange(count)))
        return device.get(genomes)

    def state(self) -> State:
        """Return the state from which the search can be resumed."""
        return State(self.seed, self.leaders(MOST_SAVED), self.generation, self.improved_at)

    @abstractmethod
    def _make_newcomers(self, key: int) -> None:
        """Overwrite the newcomers' genomes, with `key` as the seed of the random numbers."""

    def _learn(self, key: int) -> None:  # noqa: B027 - only a colony keeps more than its population
        pass

    def _select(self, give_up: Callable[[], bool]) -> None:
        """Decode the newcomers, rank the whole population, and update `best`."""
        self.device.decode(self.population, give_up)
        for step in (mark_copies, rank):
            self.device.run(step, len(self.population.ranked), self.population)
        self.best = Score.of(self.device.get(self.population.best)[0])

"""Ant colony optimisation, as a max-min ant system whose ants write genomes for the decoder."""

from dataclasses import replace

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.compiled.population import Trails
from pulseplan.solvers.devices.device import Device
from pulseplan.solvers.evolution.choices import choices_of
from pulseplan.solvers.evolution.search import Search, State
from pulseplan.solvers.operators.ants import STRETCH, deposit, walk, weigh
from pulseplan.solvers.options import Options

_ELITE = 8  # solutions that survive from one generation to the next
_ELITE_WEIGHT = 3.0  # the extra weight of an option that every elite solution takes
_EVAPORATION_RATE = 0.1
RESTART_AFTER = 40  # generations without a better plan


class Colony(Search):
    """An ant colony of `size` ants. The survivors of its population are the elite: the best solutions so far."""

    stage = "ant colony"

    def __init__(
        self, device: Device, state: State, size: int, options: Options, capacity_price: Floats | None
    ) -> None:
        """Set up the pheromone trails. `capacity_price` is the bound's dual price of capacity, by [pool, slot]."""
        super().__init__(device, state, min(_ELITE, size), size)
        choices = choices_of(device.instance, capacity_price)
        evaporation = _EVAPORATION_RATE if options.evaporation_rate is None else float(options.evaporation_rate)
        appeal = choices.greedy * choices.knowledge if options.knowledge else choices.greedy
        self.trails = Trails(
            genes=device.put(choices.genes),
            appeal=device.put(appeal),
            pheromone=device.put(np.ones(appeal.shape) if state.pheromone is None else state.pheromone.copy()),
            weights=device.zeros(appeal.shape, np.float64),
            evaporation=evaporation,
            elite_weight=_ELITE_WEIGHT if options.knowledge and evaporation > 0 else 0.0,
        )

    def state(self) -> State:
        return replace(super().state(), pheromone=self.device.get(self.trails.pheromone))

    def _make_newcomers(self, key: int) -> None:
        has_elite = self.best.unplaced < np.inf
        trails = self.trails if has_elite else self.trails._replace(elite_weight=0.0)
        self.device.run(weigh, len(trails.genes), self.population, trails)
        self.device.run(walk, self.newcomers, self.population, trails, key)

    def _learn(self, key: int) -> None:
        """Update the pheromone, and ask for a restart after each long run of generations without a gain."""
        idle_generations = self.generation - self.improved_at
        restart = idle_generations > 0 and idle_generations % RESTART_AFTER == 0
        stretches = len(self.trails.genes) // STRETCH + 2
        self.device.run(deposit, stretches, self.device.problem, self.population, self.trails, key, restart)

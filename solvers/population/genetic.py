"""The solver `ga`: a memetic algorithm over packings, whose selection and crossover work on stretches of time.

What happens in one *stretch* (a range of slots) says little about another. So each stretch of a child has its own
father, and is kept or dropped by itself. One generation can then keep many small gains, even though most changes do
harm. A *task* makes one stretch of one child, and the *leader* is the best packing.

A *gene* is a segment's mode, window and shared nodes. The *device*, the CPU's cores or a GPU, runs two kernels:
`evaluate` scores a task's mother within its stretch, and `improve` makes the child and reports its change from her. A
task's outcome has two figures, which rank in this order: the penalties of the missing segments, and the cost. `_ranked`
lists the population's rows, best first.

Tasks and outcomes are arrays by [stretch, individual]. A task's `mother`, `father` and `child` are rows of the
population, and it crosses the segments that start from slot `first_crossed` up to `end_crossed`. A `State` is what a
checkpoint saves of a search.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pulseplan.solvers.kernels.core.records import NONE, Array
from pulseplan.solvers.population.devices.device import Device
from pulseplan.solvers.population.model import WindowModel
from pulseplan.solvers.population.search import Search, best_first
from pulseplan.solvers.population.stretches import Stretches
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import MOST_SAVED, State


@dataclass(frozen=True)
class GeneticParams:
    """The genetic algorithm's settings, where the options give none.

    In each stretch a child may take genes from a father, who is the best there of a random sample of the population (a
    tournament). The child then mutates by annealing, and the mutation rate scales the number of moves.
    """

    crossover_rate: float = 0.9  # the share of the tasks that have a father
    mutation_rate: float = 0.2
    moves_at_full_rate: int = 100  # annealing moves for each segment of a stretch, at a mutation rate of 1
    full_crossover_share: float = 0.5  # the share of crossovers that take the father's whole stretch, not a part
    tournament_share: float = 0.25  # the share of the population that enters a tournament
    least_tournament: int = 2  # the fewest entrants of a tournament


class Genetic(Search):
    """A population of `size` packings, which starts as copies of `state.packings`.

    In each generation every individual is the mother of one child. In each stretch the child takes genes from a father
    that a tournament chooses, is repaired, and mutates by annealing. It replaces its mother there unless it is worse.
    """

    stage = "genetic search"
    params = GeneticParams()

    def __init__(self, model: WindowModel, device: Device, state: State, size: int, options: Options) -> None:
        super().__init__(model, device, state, size)
        assert state.packings is not None
        self._crossover_rate = self.params.crossover_rate if options.crossover_rate is None else options.crossover_rate
        self._mutation_rate = self.params.mutation_rate if options.mutation_rate is None else options.mutation_rate
        self._population = device.put(state.packings[np.arange(size) % len(state.packings)])
        # One stretch that covers all slots, for scoring whole packings.
        self._whole_horizon = self.chooser.whole(self.leader, np.random.default_rng(0))
        self._ranked = np.arange(size)
        self.leader = state.packings[0]
        if state.generation == 0:  # a resumed population is in order already
            self._rank()

    def state(self) -> State:
        """Return the state from which the search can be resumed."""
        packings = self.device.get(self._population, self._ranked[:MOST_SAVED])
        return State(self.seed, self.generation, self.improved_at, packings, self._saved_failures())

    def _make_generation(self, stretches: Stretches, rng: np.random.Generator, give_up: Callable[[], bool]) -> bool:
        tasks = self._annealing_tasks(stretches, self.size, self.params.moves_at_full_rate * self._mutation_rate, rng)
        # Tasks follow the order of rank, in which a checkpoint saves the packings, so that a resumed search is the
        # same.
        tasks["mother"] = tasks["child"] = self._ranked
        tasks["must_gain"] = True  # a child that is worse is not written, so it stays a copy of its mother
        self._choose_fathers(tasks, stretches, rng)
        children = self.device.copy(self._population)
        outcomes = self._run("improve", tasks, stretches, (self._population, children), give_up)
        self._population = children
        self._rank()
        changes = outcomes[tasks["child"] == self._ranked[0]]  # the new leader's change in each stretch
        return bool(((changes["missing_penalty"] < 0) | (changes["cost"] < 0)).any())

    def _choose_fathers(self, tasks: Array, stretches: Stretches, rng: np.random.Generator) -> None:
        """Give a share of the tasks a father, by a tournament on the cost within their stretch, and a part to cross."""
        # [stretch, rank]: positions in `_ranked`, from the best within that stretch to the worst.
        ranked = best_first(self._run("evaluate", tasks, stretches, (self._population, self._population)))
        entrants = max(self.params.tournament_share * self.size, self.params.least_tournament)
        # The least of n uniform draws is distributed as 1 - u ** (1 / n), so one draw decides a whole tournament.
        winning_ranks = (
            (self.size * (1 - rng.random(tasks.shape) ** (1 / entrants))).astype(int).clip(max=self.size - 1)
        )
        fathers = self._ranked[np.take_along_axis(ranked, winning_ranks, axis=1)]
        crosses = rng.random(tasks.shape) < self._crossover_rate
        tasks["father"] = np.where(crosses, fathers, NONE)
        cuts = np.sort(rng.integers(tasks["start"], tasks["end"] + 1, (2, *tasks.shape)), axis=0)
        takes_all = rng.random(tasks.shape) < self.params.full_crossover_share
        takes_all &= tasks["afresh"] == 0  # a task that builds its stretch afresh would have nothing left to build
        tasks["first_crossed"] = np.where(takes_all, tasks["start"], cuts[0])
        tasks["end_crossed"] = np.where(takes_all, tasks["end"], cuts[1])

    def _rank(self) -> None:
        """Rank the individuals over the whole horizon, and fetch the best."""
        tasks = self._whole_horizon.tasks_for(self.size, np.random.default_rng(0))
        tasks["mother"] = tasks["child"] = self._ranked
        scores = self._run("evaluate", tasks, self._whole_horizon, (self._population, self._population))[0]
        self._ranked = self._ranked[best_first(scores)]
        self.leader = self.device.get(self._population, self._ranked[:1])[0]

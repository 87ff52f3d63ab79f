"""The solver `aco`: a MAX-MIN ant system in which each ant rebuilds one stretch of the best packing, the *leader*.

A *stretch* is a range of slots, and its *members* are the segments inside it. A member has pheromone on two decisions:
its start, and its *place*, which is its mode and shared host. Each decision is binned into a fixed number of options.

A packing has one *gene* for each segment: its mode, which is NONE if it is missing, its window, and its *host*, the set
of nodes that it shares with others. Each ant is one *task* for the device, which is the CPU's cores or a GPU. Its
outcome is the change from the leader: in the penalties of the missing segments, and then in cost. A segment's `size` is
its typical cost.

A `State` is what a checkpoint saves of a search. `give_up()` is true once the work must be cut short.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pulseplan.models.arrays import Ints
from pulseplan.solvers.kernels.core.records import NONE, Array
from pulseplan.solvers.kernels.packing.layout import BY_PLACE, BY_START, ONE, OPTIONS
from pulseplan.solvers.population.devices.device import NOT_RUN, Device
from pulseplan.solvers.population.model import WindowModel
from pulseplan.solvers.population.search import Search, best_first
from pulseplan.solvers.population.stretches import Stretches
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import State


@dataclass(frozen=True)
class ColonyParams:
    """The ant colony's settings, where the options give none.

    After each generation a member's pheromone evaporates on all options, and the options that it takes in the leader
    gain some. An ant draws each window with a chance that rises with its pheromone and falls with its cost.
    """

    evaporation_rate: float = 0.3  # the share of the pheromone lost in a generation, and the amount gained
    least_pheromone: float = 0.01  # pheromone stays between this and 1, so that every option keeps a chance
    noise: float = 0.005  # a window that costs more by this share of the segment's typical cost is e times less likely
    pheromone_power: float = 2.0  # an option's chance is in proportion to its pheromone to this power


class Colony(Search):
    """A colony with `size` ants in each stretch. It starts from the first of `state.packings`.

    An ant gives each member a window, with a chance in proportion to the pheromone on its start and its place, a greedy
    term for its cost, and a knowledge term for the bound's price of the capacity that it takes. It then anneals what it
    has built. The best ant of a stretch replaces that part of the best packing unless it is worse.
    """

    stage = "ant colony"
    params = ColonyParams()

    def __init__(self, model: WindowModel, device: Device, state: State, size: int, options: Options) -> None:
        super().__init__(model, device, state, size)
        assert state.packings is not None
        self.leader = state.packings[0].copy()
        rate = options.evaporation_rate
        self._evaporation_rate = self.params.evaporation_rate if rate is None else rate
        shape = (len(self.leader), 2, OPTIONS)  # [segment, BY_START or BY_PLACE, option]
        self.pheromone = np.ones(shape, np.float32) if state.pheromone is None else state.pheromone.copy()
        # One packing for each ant's number. Stretches are disjoint, so ant k of every stretch writes its own members
        # into the same row k.
        self._ants = device.empty(size)

    def state(self) -> State:
        """Return the state from which the search can be resumed."""
        # `_saved_failures` lists the windows that were made dearer because they did not work on real nodes.
        packings = self.leader[None].copy()
        return State(
            self.seed, self.generation, self.improved_at, packings, self._saved_failures(), self.pheromone.copy()
        )

    def _make_generation(self, stretches: Stretches, rng: np.random.Generator, give_up: Callable[[], bool]) -> bool:
        # The tasks and their outcomes are by [stretch, ant]. A task's `mother` is the row of the packing that it
        # starts from, in a table of parents.
        tasks = self._annealing_tasks(stretches, self.size, self.annealing.moves, rng)
        tasks["mother"] = 0  # every ant starts from the leader, the only row of the parents
        # The kernels work in whole numbers, with ONE (256) standing for 1. The noise is too small a share for that
        # scale, so they take it out of ONE * ONE.
        tasks["noise"] = round(self.params.noise * ONE * ONE)
        packings = (self.device.put(self.leader[None]), self._ants)  # the parents, and the rows for the results
        # The kernel `improve` inserts a stretch's missing members, and then anneals it.
        outcomes = self._run("improve", tasks, stretches, packings, give_up, self._aversion())
        best_ants = best_first(outcomes)[:, 0]  # [stretch]: the row of its best ant
        has_gained = False
        self.leader = self.leader.copy()
        for members, stretch_outcomes, ant, genes in zip(
            stretches.members, outcomes, best_ants, self.device.get(self._ants, best_ants), strict=True
        ):
            # NOT_RUN marks a task that was never started. If the best ant has it, so have all in this stretch.
            if stretch_outcomes["missing_penalty"][ant] == NOT_RUN:
                continue
            change = (stretch_outcomes["missing_penalty"][ant], stretch_outcomes["cost"][ant])
            if change <= (0, 0):  # the ant is no worse than the leader
                self.leader[members] = genes[members]
            has_gained |= change < (0, 0)
            self._deposit(members)
        return has_gained

    def _aversion(self) -> Array:
        """Return the cost that ants add to each option, which has the effect of weighting it by its pheromone."""
        params, sizes = self.params, self.model.arrays.segments["size"][:, None, None]
        # A cost of `noise * size` makes an option e times less likely, so the cost below multiplies its chance by
        # `pheromone ** pheromone_power`.
        return np.asarray(np.rint(-params.pheromone_power * params.noise * sizes * np.log(self.pheromone)), np.int32)

    def _deposit(self, members: Ints) -> None:
        """Evaporate the members' pheromone, and reinforce the options that they take in the best packing."""
        rate = self._evaporation_rate
        self.pheromone[members] *= 1 - rate
        placed = members[self.leader["mode"][members] != NONE]
        genes = self.leader[placed]
        # A start's number is its position among the segment's `start_count` possible starts.
        start_numbers, _ = self.model.window_numbers(genes, placed)
        start_options = start_numbers * OPTIONS // self.model.arrays.segments["start_count"][placed]
        # A place's option is a simple hash of its mode's and its host's numbers, so several places may share one.
        # The kernels bin an ant's options in the same way.
        place_options = (genes["mode"] + genes["host"] + 1) % OPTIONS  # a gene without a host has -1
        self.pheromone[placed, BY_START, start_options] += rate
        self.pheromone[placed, BY_PLACE, place_options] += rate
        self.pheromone[members] = self.pheromone[members].clip(self.params.least_pheromone, 1)

"""The packing search: it chooses start and end times, guided by the bound's dual prices, and then assigns real nodes.

Each stretch of time is annealed by itself and kept only if it ends better. Annealing the whole campaign at once would
keep one stretch's bad luck along with another's good luck.
"""

from functools import partial

import numpy as np

from pulseplan.models.arrays import Ints
from pulseplan.solvers.bounds.ceilings import Ceilings, likely_ceilings, provable_ceilings
from pulseplan.solvers.bounds.relaxation import DualPrices, Relaxation
from pulseplan.solvers.bounds.table import MOST_PACES, entries_within
from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import NONE, Array, Placements
from pulseplan.solvers.heuristics.episode import Stretch, WindowModel, run_episode
from pulseplan.solvers.heuristics.local_search import lane_count
from pulseplan.solvers.interface import Stop
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.windows.layout import PICK
from pulseplan.solvers.windows.node_assignment import assign_nodes

_FIRST_MOVES, _MORE_MOVES = 10, 3  # for each member of an episode: in the first round, and added in each later one
_MOST_MOVES, _FEW_MEMBERS = 25, 500  # with more members an episode runs longer, and starts afresh less often
_AFRESH_SHARE = 0.7  # the share of episodes that pack their members from nothing
_MOST_STRETCHES = 64  # keeps stretches long enough that a round has about this many at most
_MOST_RETRIES = 9  # at assigning nodes to segments that were left out
_FAILURE_PENALTY = 0.25  # added to the cost of a window that failed, as a share of the segment's typical cost


class Packer:
    """The state of a packing search. `picks` is the best packing so far.

    `ideal` holds the windows that the segments would choose at the dual prices if capacity had no limit. The search
    concentrates on segments that cost more than that.
    """

    def __init__(
        self, instance: Instance, model: WindowModel, ideal: Array, threads: int, rng: np.random.Generator
    ) -> None:
        self.instance = instance
        self.model = model
        self.threads = threads
        self.rng = rng
        self.ideal_costs = model.cost_with_capacity_price(ideal)
        first_entries = model.table.offers["at"][model.problem.segments["first_mode"]]
        self.placeable = np.isfinite(np.minimum.reduceat(model.table.costs, first_entries))
        self.picks = np.zeros(len(ideal), PICK)
        self.picks["mode"] = NONE
        self.rounds = self.moves = 0

    @classmethod
    def start(
        cls, instance: Instance, dual_prices: DualPrices, threads: int, rng: np.random.Generator, stop: Stop
    ) -> "Packer | None":
        """Return a packer with a greedy first packing, or None if `stop` came first or no segment has a window."""
        relaxation = Relaxation(instance, threads, entries_within(stop), _ceilings(instance))
        if not relaxation.retabulate(dual_prices, MOST_PACES, stop):
            return None
        relaxation.bound(dual_prices.capacity_price)
        capacity_price_before = np.pad(dual_prices.capacity_price.cumsum(axis=1), ((0, 0), (1, 0)))
        model = WindowModel(
            instance.problem, relaxation.pools, relaxation.table, relaxation.capacity, capacity_price_before
        )
        packer = cls(instance, model, relaxation.picks, threads, rng)
        packer._run([(Stretch(0, instance.problem.slots, np.flatnonzero(packer.placeable)), 0, False)], stop)
        return packer if packer.placeable.any() and not stop() else None

    def improve(self, stop: Stop) -> None:
        """Run one round of episodes, on disjoint stretches in parallel, and keep the results that are better."""
        stretches, episodes = self._stretches(), []
        task_count = lane_count(self.threads, stop)
        batches = -(-len(stretches) // task_count)  # rounded up: tasks left over try a stretch again
        for index in range(batches * task_count):
            stretch = stretches[index % len(stretches)]
            size_factor = max(len(stretch.members) / _FEW_MEMBERS, 1)
            moves = int(len(stretch.members) * min(_FIRST_MOVES + _MORE_MOVES * self.rounds, _MOST_MOVES * size_factor))
            episodes.append((stretch, moves, self.rng.random() < _AFRESH_SHARE / size_factor**2))
            self.moves += moves
        self._run(episodes, stop)
        self.rounds += 1

    def assign_nodes(self, stop: Stop, retrying: Stop) -> Placements:
        """Assign nodes and pulses to the packing, and return the placements, without segments that found none.

        A segment can fail on heat or the power cap. Its window is then penalised and, until `retrying` stops that, it
        seeks another. The attempt that leaves out the least work is returned.
        """
        best, lost = self._assign_nodes_once(stop)
        least_lost = self.model.sizes[lost].sum()
        for attempt in range(_MOST_RETRIES):
            if len(lost) == 0 or retrying():
                break
            self._run([(Stretch(0, self.model.problem.slots, lost), 0, True)], retrying)
            if attempt % 2:
                self._run([(each, _FIRST_MOVES * len(each.members), False) for each in self._stretches(lost)], retrying)
            placed, lost = self._assign_nodes_once(stop)
            if (lost_size := self.model.sizes[lost].sum()) < least_lost:
                best, least_lost = placed, lost_size
        return best

    def _assign_nodes_once(self, stop: Stop) -> tuple[Placements, Ints]:
        """Return the placements and the segments left out. The windows that failed cost more from then on."""
        problem = self.model.problem
        picks = self.picks
        placed = self.instance.new_placements()
        picked = np.flatnonzero(picks["mode"] != NONE)
        orders = [picked[np.argsort(key[picked], kind="stable")] for key in (picks["start"], -self.model.sizes)]
        work = (self.instance.new_profile(), placed, memory.copy_placements(placed), memory.new_scratch(problem))
        run_on_threads([partial(assign_nodes, problem, *work, self.model.table, picks, *orders)], 1, stop)
        if not stop():
            for number in picked[placed.assignments["mode"][picked] == NONE]:
                self._penalise_window(number)
        return placed, np.flatnonzero(self.placeable & (placed.assignments["mode"] == NONE))

    def _run(self, episodes: list[tuple[Stretch, int, bool]], stop: Stop) -> None:
        """Run (stretch, moves, afresh) episodes in parallel, and keep each result that improves its stretch."""
        tasks = [
            partial(run_episode, self.model, self.picks, *episode, rng)
            for episode, rng in zip(episodes, self.rng.spawn(len(episodes)), strict=True)
        ]
        for (stretch, _, _), picks in zip(episodes, run_on_threads(tasks, self.threads, stop), strict=True):
            if picks is not None and tally(picks) < tally(self.picks[stretch.members]):
                self.picks[stretch.members] = picks

    def _stretches(self, foci: Ints | None = None) -> list[Stretch]:
        """Draw disjoint stretches, fullest first, around the segments `foci` or else around ones that cost more than
        their ideal.
        """
        model = self.model
        picks = self.picks
        ranges = self.model.table.ranges
        rng = self.rng
        is_placed, windows = picks["mode"] != NONE, ranges["end"] - ranges["first_start"]
        extra_cost = (model.cost_with_capacity_price(picks) - self.ideal_costs).clip(0)
        excess = extra_cost / model.unit_cost + 1e-3 * model.sizes  # the second term gives every segment a chance
        excess = np.where(is_placed, excess, excess.max()) * self.placeable
        span = np.ptp(ranges["first_start"])
        reach = max(np.quantile(windows, 0.9), span / _MOST_STRETCHES, 1)
        # A missing segment belongs to one stretch. With one draw for all, a parent's is not after its child's.
        sought = ranges["first_start"] + rng.random() * (windows - model.problem.segments["least_length"]).clip(0)
        starts = np.where(is_placed, picks["start"], sought // 1)
        ends = np.where(is_placed, picks["end"], sought // 1 + 1)
        taken, stretches = np.zeros(model.problem.slots, np.bool_), []
        if foci is None:
            foci = rng.choice(len(picks), 3 + int(2 * span / reach), p=excess / excess.sum())
        for focus in ranges[foci]:
            start = max(int(focus["first_start"] - rng.random() * reach), 0)
            end = min(int(focus["end"] + rng.random() * reach), len(taken))
            if not taken[start:end].any():
                taken[start:end] = True
                stretches.append(
                    Stretch(start, end, np.flatnonzero(self.placeable & (starts >= start) & (ends <= end)))
                )
        return sorted(stretches, key=lambda stretch: -len(stretch.members))

    def _penalise_window(self, number: int) -> None:
        """Raise the cost of the segment's window, and of the windows near it that are not longer."""
        table, pick = self.model.table, self.picks[number]
        offer, span = table.offers[pick["mode"]], table.ranges[number]
        length, index = divmod(pick["entry"] - offer["at"], span["starts"])
        radius = (pick["end"] - pick["start"]) // span["stride"] // 2
        costs = table.costs[offer["at"] :][: (length + 1) * span["starts"]].reshape(length + 1, -1)
        costs[:, max(index - radius, 0) : index + radius + 1] += (
            _FAILURE_PENALTY * self.model.unit_cost * self.model.sizes[number]
        )
        pick["cost"] = table.costs[pick["entry"]]


def tally(picks: Array) -> tuple[int, float]:
    """Return the number of segments without a window, and the cost of the others. Less is better."""
    is_placed = picks["mode"] != NONE
    return int((~is_placed).sum()), float(picks["cost"][is_placed].sum())


def _ceilings(instance: Instance) -> Ceilings:
    """Return the power ceilings that heat is likely to allow, raised where a due time needs it and the provable ones
    allow it.
    """
    problem = instance.problem
    modes = instance.problem.modes
    segments = instance.problem.segments
    window_slots = np.repeat(segments["due"] - segments["earliest"], segments["end_mode"] - segments["first_mode"])
    needed = modes["first_point"].copy()
    while True:
        too_slow = (needed < modes["end_point"] - 1) & (problem.points["speed"][needed] * window_slots < modes["work"])
        if not too_slow.any():
            break
        needed[too_slow] += 1
    likely = likely_ceilings(instance)
    needed_w = problem.points["gpu_w"][needed] + likely.derating_w.max(axis=1)[modes["pool"]]
    return likely._replace(gpu_w=np.maximum(likely.gpu_w, np.minimum(needed_w, provable_ceilings(instance).gpu_w)))

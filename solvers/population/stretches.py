"""Choosing the stretches of time that a generation of `ga` or `aco` works on.

A *stretch* is a range of slots, drawn around one segment, its *focus*. Its *members* are the segments that lie inside
it in the *leader*, the best packing. A *task* works on one stretch of one packing. A segment's *range* runs from its
earliest start, less the time to send its data, to its due time.

A segment whose mode is NONE is missing. It `is_placeable` if it has any window at all, and its `size` is its typical
cost. A mode's `lead_slots` is the time to send its data.

`first_start` is a segment's earliest start, `due_end` its due time rounded up, and `least_length` its run time at top
speed. `relatives` lists its parents from `first_parent`, and then its children from `first_child` up to `end_child`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.kernels.core.records import NONE, Array
from pulseplan.solvers.kernels.packing.layout import TASK
from pulseplan.solvers.population.model import WindowModel


@dataclass(frozen=True)
class StretchParams:
    """How long the stretches are, and how many are drawn.

    A generation draws several foci. Each gives a stretch that covers its range, and passes it on either side by a
    random share of the *reach*. A stretch that overlaps an earlier one is dropped.
    """

    range_quantile: float = 0.9  # the reach is at least this quantile of the lengths of the segments' ranges
    most_stretches: int = 64  # the reach is also long enough that a generation has at most about this many stretches
    least_draws: int = 3  # the fewest foci that a generation draws
    draws_per_reach: int = 2  # further foci, for each reach between the first release and the last
    # A focus is drawn by how far its cost is above its least. This share of its size is added, so that any can be
    # drawn.
    least_excess: float = 1e-3
    samples: int = 5  # the generations that are drawn to estimate how many stretches one has


STRETCHES = StretchParams()


class Stretches(NamedTuple):
    """The disjoint stretches of one generation, fullest first."""

    tasks: Array  # [stretch] TASK, with only the fields of the stretch set
    members: list[Ints]  # [stretch]
    candidates: Array  # for each stretch, the segments whose range meets it: shuffled, but parents first
    sought: Array  # [segment]: if it is missing, it is a member of the stretch that holds this slot
    counted_at: Array  # [segment]: it is scored in the stretch that holds this slot

    def tasks_for(self, rows: int, rng: np.random.Generator) -> Array:
        """Return [stretch, row] tasks, one for each stretch of each of `rows` packings, with random seeds.

        A task starts from the packing in row `mother` of a table of parents, and writes its result to row `child` of a
        table of children. Both are the task's own row here. Its `father`, a second parent to cross with, stays NONE.
        """
        tasks = np.repeat(self.tasks[:, None], rows, axis=1)
        tasks["mother"] = tasks["child"] = np.arange(rows)
        tasks["seed"] = rng.integers(2**64, size=tasks.shape, dtype=np.uint64)
        return tasks


class StretchChooser:
    """Draws the stretches of one model."""

    def __init__(self, model: WindowModel) -> None:
        self._model = model
        segments, problem = model.arrays.segments, model.instance.problem
        self._slots = problem.slots
        # Where each segment's range begins: its earliest start, less the longest time to send its data in any mode.
        self._firsts = segments["first_start"] - np.maximum.reduceat(
            model.arrays.modes["lead_slots"], segments["first_mode"]
        )
        self._ends = np.ascontiguousarray(segments["due_end"])
        self._slack = (self._ends - segments["first_start"] - problem.segments["least_length"]).clip(0)
        span = np.ptp(segments["first_start"])
        long_range = np.quantile(self._ends - segments["first_start"], STRETCHES.range_quantile)
        self._reach = max(long_range, span / STRETCHES.most_stretches, 1)
        self._draws = STRETCHES.least_draws + int(STRETCHES.draws_per_reach * span / self._reach)
        self._depths = _depths(segments, model.arrays.relatives)
        self._is_related = segments["end_child"] > segments["first_parent"]  # it has parents or children

    def whole(self, leader: Array, rng: np.random.Generator) -> Stretches:
        """Return the whole horizon as one stretch."""
        return self._stretches([(0, self._slots)], leader, self._draw_sought(rng), rng)

    def usual_count(self) -> float:
        """Estimate how many stretches a generation has."""
        rng = np.random.default_rng(0)
        placeable = np.flatnonzero(self._model.is_placeable)
        counts = [len(self._bounds(rng.choice(placeable, self._draws), rng)) for _ in range(STRETCHES.samples)]
        return float(np.mean(counts))

    def draw(self, leader: Array, rng: np.random.Generator) -> Stretches:
        """Draw disjoint stretches, each over the whole range of its focus and some way past it.

        A segment's chance to be a focus grows with how much more it costs in `leader` than it could at the least.
        """
        weights = self._focus_weights(leader)
        foci = rng.choice(len(leader), self._draws, p=weights / weights.sum())
        return self._stretches(self._bounds(foci, rng), leader, self._draw_sought(rng), rng)

    def _bounds(self, foci: Ints, rng: np.random.Generator) -> list[tuple[int, int]]:
        """Return the first and the end slot of a stretch around each focus, unless it overlaps an earlier one."""
        taken = np.zeros(self._slots, np.bool_)
        bounds = []
        for focus, (before, after) in zip(foci.tolist(), self._reach * rng.random((len(foci), 2)), strict=True):
            start = max(int(self._firsts[focus] - before), 0)
            end = min(int(self._ends[focus] + after), self._slots)
            if not taken[start:end].any():
                taken[start:end] = True
                bounds.append((start, end))
        return bounds

    def _focus_weights(self, leader: Array) -> Floats:
        """Weight each segment by its cost above its ideal. A missing one gets the highest weight."""
        model = self._model
        excess = model.excess_of(leader) + STRETCHES.least_excess * model.arrays.segments["size"]
        return np.asarray(np.where(leader["mode"] == NONE, excess.max(), excess) * model.is_placeable)

    def _draw_sought(self, rng: np.random.Generator) -> Array:
        """Draw for each segment the slot that decides to which stretch it belongs if it is missing.

        All segments use the same share of their slack, so that a parent's slot is not after its child's.
        """
        sought = self._model.arrays.segments["first_start"] + rng.random() * self._slack
        return np.where(self._model.is_placeable, sought, NONE).astype(np.int32)

    def _stretches(
        self, bounds: list[tuple[int, int]], leader: Array, sought: Array, rng: np.random.Generator
    ) -> Stretches:
        """Collect the candidates and members of the stretches with these first and end slots."""
        is_placed = leader["mode"] != NONE
        # A missing segment is treated as if it took only the slot in which it is sought.
        counted_at = np.where(is_placed, leader["start"], sought)
        firsts = np.where(is_placed, leader["start"] - self._model.arrays.modes["lead_slots"][leader["mode"]], sought)
        ends = np.where(is_placed, leader["end"], sought + 1)
        order = rng.permutation(np.flatnonzero(self._model.is_placeable)).astype(np.int32)
        # Segments with parents or children keep their places in the shuffle as a set, but are sorted parents first.
        related = order[self._is_related[order]]
        order[self._is_related[order]] = related[np.argsort(self._depths[related], kind="stable")]
        range_firsts, range_ends = self._firsts[order], self._ends[order]
        candidates = [order[(range_firsts < end) & (range_ends > start)] for start, end in bounds]
        members = [
            own[(firsts[own] >= start) & (ends[own] <= end)]
            for own, (start, end) in zip(candidates, bounds, strict=True)
        ]
        tasks = np.zeros(len(bounds), TASK)
        tasks["start"], tasks["end"] = np.array(bounds).T
        # The stretches' candidates are stored end to end in one array, and each task has its range of it.
        tasks["end_candidate"] = np.cumsum([len(own) for own in candidates])
        tasks["first_candidate"][1:] = tasks["end_candidate"][:-1]
        tasks["father"] = NONE
        fullest_first = np.argsort([-len(own) for own in members], kind="stable")
        return Stretches(
            tasks[fullest_first],
            [members[each] for each in fullest_first],
            np.concatenate(candidates),
            sought,
            counted_at,
        )


def _depths(segments: Array, relatives: Array) -> Ints:
    """Return the number of each segment's ancestors along its longest chain."""
    depths = [0] * len(segments)
    numbers = relatives.tolist()
    for number, (first, end) in enumerate(segments[["first_parent", "first_child"]].tolist()):
        # Segments are numbered parents first, so the parents' depths are already known.
        if end > first:
            depths[number] = 1 + max(depths[parent] for parent in numbers[first:end])
    return np.array(depths)

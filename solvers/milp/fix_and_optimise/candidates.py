"""Candidate assignments for a freed job: a few sets of nodes, each with a few time windows and their clocks.

Fix-and-optimise *frees* a few jobs, and a small MILP picks one candidate for each. An *assignment* is one job's mode,
nodes, first slot and clock in each slot. Clocks come from a *pace*, the multiplier on the job's work.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.milp.fix_and_optimise.load import Load
from pulseplan.solvers.milp.fix_and_optimise.pacing import Paced, pace_job
from pulseplan.solvers.milp.inputs.assignments import Assignment
from pulseplan.solvers.milp.inputs.modes import MilpMode
from pulseplan.solvers.milp.params import REPAIR


class TimeWindow(NamedTuple):
    """The time window in which a freed job may run: its earliest start slot and its latest finish."""

    job: int
    earliest: int
    finish_by: float  # in slots
    finish_first: bool  # an early finish matters more than cost


class CandidateGenerator:
    """A randomised generator of candidate assignments for one job in one pool, around the load of the fixed jobs.

    `background` is that load. Rows (slots) and columns (nodes) are numbered as in its arrays.
    """

    def __init__(self, background: Load, time_window: TimeWindow, mode: MilpMode, rng: np.random.Generator) -> None:
        self._load = background
        self._time_window = time_window
        self._mode = mode
        self._rng = rng
        jobs, origin = background.campaign.jobs, background.slots.start
        self._width = int(jobs.nodes[time_window.job])
        self._gpus = int(jobs.gpus_per_node[time_window.job])
        self._rows = slice(
            time_window.earliest - origin, max(math.ceil(time_window.finish_by), time_window.earliest) - origin
        )
        self._pool = mode.pool.nodes - background.nodes.start
        taken = background.free_gpus[self._rows, self._pool] < self._gpus
        # Prefix sums, so that a node is free throughout a window if they are equal at its two ends.
        self._taken_before = np.vstack([np.zeros(len(self._pool), np.int32), taken.cumsum(axis=0, dtype=np.int32)])

    def on_same_nodes(self, assignment: Assignment) -> Iterator[Assignment]:
        """Yield candidates on the nodes of `assignment`, in the free interval around its start."""
        rows, columns = self._load.place_of(assignment)
        return self._candidates_on(columns, rows.start)

    def on_other_nodes(self, contested: Load | None) -> Iterator[Assignment]:
        """Yield candidates on one set of nodes that is free during a promising window.

        It prefers nodes with thermal headroom and hosts that are already on, and avoids nodes that have too few free
        GPUs in `contested`.
        """
        if (rows := self._window()) is None:
            return iter(())
        load, rng, offset = self._load, self._rng, self._rows.start
        free = self._pool[self._taken_before[rows.stop - offset] == self._taken_before[rows.start - offset]]
        fast_w = rng.choice(self._mode.gpu_w) - load.gpu_idle_w[free]
        spare_k = load.spare.steady_die_k[rows, free].min(axis=0)
        spare_k -= load.die_k_per_w[free] * (fast_w - load.hottest_w[rows, free].min(axis=0))
        # Noise, less a reward for thermal headroom and one for a host that is on. Contested nodes come last.
        penalty = 0.2 * rng.random(len(free)) - 0.1 * spare_k.clip(-10, 5)
        penalty -= 2 * rng.random() * load.host_share[rows, free].mean(axis=0)
        if contested is not None:
            penalty += 10 * (contested.free_gpus[rows, free].min(axis=0) < self._gpus)
        return self._candidates_on(np.sort(free[np.argsort(penalty)[: self._width]]), rows.start)

    def _window(self) -> slice | None:
        """Draw a window in which enough nodes stay free at some clock, or None. Cheap or early ones are likelier."""
        mode, rng = self._mode, self._rng
        for speed in (rng.choice(mode.speed), mode.speed.max()):
            length = max(math.ceil(mode.work_slots / speed - 1e-9), 1)
            free = (self._taken_before[length:] == self._taken_before[:-length]).sum(axis=1)
            if len(starts := np.flatnonzero(free >= self._width)):
                if not self._time_window.finish_first:
                    price = np.append(0, self._load.value_per_w[self._rows].cumsum())
                    starts = rng.permutation(starts)
                    starts = starts[np.argsort((price[starts + length] - price[starts]).astype(np.float32))]
                first = self._rows.start + int(starts[int(len(starts) * rng.random() ** 3)])
                return slice(first, first + length)
        return None

    def _candidates_on(self, columns: Ints, row: int) -> Iterator[Assignment]:
        """Yield candidates on these nodes, within the interval around slot `row` in which they are all free."""
        load, mode, origin = self._load, self._mode, self._load.slots.start
        taken = self._rows.start + np.flatnonzero((load.free_gpus[self._rows, columns] < self._gpus).any(axis=1))
        opens = taken[taken < row].max(initial=self._rows.start - 1) + 1
        rows = slice(opens, taken[taken > row].min(initial=self._rows.stop))
        if rows.start >= rows.stop:
            return
        levels = self._levels()
        cost, usable = self._tables(rows, columns, mode.gpu_w[levels])
        finish_by = self._time_window.finish_by - origin - rows.start
        nodes = tuple((columns + load.nodes.start).tolist())
        # Paces change the clock at will, so where pulses must be long each candidate keeps to one.
        everything = np.arange(len(levels))
        level_sets = [everything] if load.campaign.pulse_slots == 1 else list(everything[:, None])
        for some in level_sets:
            speed = mode.speed[levels[some]]
            paced = pace_job(mode.work_slots, speed, cost[:, some], usable[:, some], finish_by, self._rng)
            for pace, start in self._picks(paced):
                first = int(origin + rows.start + start)
                own = levels[some[paced.levels_of(pace, start)]]
                yield Assignment.until_done(self._time_window.job, mode, nodes, first, own, load.campaign.slot_s)

    def _levels(self) -> Ints:
        """Return the clock levels to try: all of them, or a random sample that includes the fastest."""
        by_speed = np.argsort(self._mode.speed)
        if len(by_speed) <= REPAIR.most_levels:
            return by_speed
        return np.append(self._rng.choice(by_speed[:-1], REPAIR.most_levels - 1, replace=False), by_speed[-1])

    def _tables(self, rows: slice, columns: Ints, gpu_w: Floats) -> tuple[Floats, Bools]:
        """Return two [slot, level] tables: the cost, and whether the job could keep that clock in steady state."""
        load, spare = self._load, self._load.spare
        # Both are [level, slot, node].
        node_w, hottest_w = load.added_w(self._time_window.job, rows, columns, gpu_w[:, None, None])
        warming_k = node_w @ load.warming_k_per_w[:, load.rack[columns]].T
        die_k = warming_k[:, :, load.rack[columns]] + load.die_k_per_w[columns] * hottest_w
        usable = (die_k <= spare.steady_die_k[rows, columns]).all(axis=2)
        usable &= (warming_k <= spare.inlet_k[rows].clip(min=0)).all(axis=2)
        usable &= node_w.sum(axis=2) <= spare.cap_w[rows, 0]
        gpus_w = self._gpus * (len(columns) * gpu_w - load.gpu_idle_w[columns].sum())
        host_w = (1 - load.host_share[rows, columns]) @ load.host_w[columns]
        # Where power is free, drawing less still leaves headroom for other jobs.
        price = load.value_per_w[rows, None] if load.value_per_w.any() else 1.0
        return price * (gpus_w + host_w[:, None]), usable.T

    def _picks(self, paced: Paced) -> list[tuple[int, int]]:
        """Choose (pace, start) pairs: the best starts, some at random, and the earliest start."""
        possible = np.isfinite(paced.cost)
        rng = self._rng
        if not possible.any():
            return []
        finish = np.where(possible, paced.finish, np.inf)
        merit = finish if self._time_window.finish_first else paced.cost
        starts = rng.permutation(np.flatnonzero(possible.any(axis=0)))
        best = starts[np.argsort(merit.min(axis=0)[starts].astype(np.float32), kind="stable")]
        some = best[(len(best) * rng.random(REPAIR.random_starts) ** 2).astype(np.int64)]
        picks = [(merit[:, start].argmin(), start) for start in (*best[: REPAIR.cheapest_starts], *some)]
        picks += [(table[:, starts.min()].argmin(), starts.min()) for table in (finish, paced.cost)]
        picks += [(rng.choice(np.flatnonzero(possible[:, best[0]])), best[0])]
        return list(dict.fromkeys((int(pace), int(start)) for pace, start in picks))

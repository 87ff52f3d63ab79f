"""Candidate assignments for a freed job: a few sets of nodes, each with a few time windows and their clocks.

Fix-and-optimise *frees* a few jobs, and a small MILP picks one candidate for each. An *assignment* is one job's mode,
nodes, first slot and clock in each slot. Clocks come from a *pace*, the multiplier on the job's work.

A `Load` holds what some jobs use of one site, by [slot, node]: `free_gpus`, `hottest_w` above idle, the `host_share` of
the slot for which the host is on, and in `spare` the headroom under each limit. `Paced` holds a job's cost and finish
by [pace, start], where the cost is inf if it cannot finish.

`spare.cap_w` is [slot, 1], `spare.inlet_k` is [slot, rack], and `spare.steady_die_k` is each die's headroom once its
sink has settled. `value_per_w` is what a watt adds to the objective in each slot.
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
    prefers_early_finish: bool  # an early finish matters more than cost


class CandidateGenerator:
    """A randomised generator of candidate assignments for one job in one pool, around the load of the fixed jobs.

    `fixed_load` is that load. Rows (slots) and columns (nodes) are numbered as in its arrays.
    """

    def __init__(self, fixed_load: Load, time_window: TimeWindow, mode: MilpMode, rng: np.random.Generator) -> None:
        self._load = fixed_load
        self._time_window = time_window
        self._mode = mode
        self._rng = rng
        jobs, origin = fixed_load.campaign.jobs, fixed_load.slots.start
        self._width = int(jobs.nodes[time_window.job])
        self._gpus = int(jobs.gpus_per_node[time_window.job])
        # `_rows` is the time window as rows of the load, and `_pool` the mode's nodes as its columns.
        self._rows = slice(
            time_window.earliest - origin, max(math.ceil(time_window.finish_by), time_window.earliest) - origin
        )
        self._pool = mode.pool.nodes - fixed_load.nodes.start
        taken = fixed_load.free_gpus[self._rows, self._pool] < self._gpus
        # [row, node of the pool]: in how many earlier slots of the time window the node has too few GPUs free. It is
        # free throughout a window if this count is equal at the window's two ends.
        self._blocked_before = np.vstack([np.zeros(len(self._pool), np.int32), taken.cumsum(axis=0, dtype=np.int32)])

    def on_same_nodes(self, assignment: Assignment) -> Iterator[Assignment]:
        """Yield candidates on the nodes of `assignment`, in the free interval around its start."""
        rows, columns = self._load.place_of(assignment)
        return self._candidates_on(columns, rows.start)

    def on_other_nodes(self, contested_load: Load | None) -> Iterator[Assignment]:
        """Yield candidates on one set of nodes that is free during a promising window.

        It prefers nodes with thermal headroom and hosts that are already on, and avoids nodes that have too few free
        GPUs in `contested_load`, a load that includes the freed jobs where they now are.
        """
        if (rows := self._draw_window()) is None:
            return iter(())
        load, rng, offset = self._load, self._rng, self._rows.start
        free = self._pool[self._blocked_before[rows.stop - offset] == self._blocked_before[rows.start - offset]]
        # Estimate each die's headroom with the job on it, at a random clock.
        trial_w = rng.choice(self._mode.gpu_w) - load.gpu_idle_w[free]
        spare_k = load.spare.steady_die_k[rows, free].min(axis=0)
        spare_k -= load.die_k_per_w[free] * (trial_w - load.hottest_w[rows, free].min(axis=0))
        # The lowest scores win: noise, less a reward for thermal headroom and one for a host that is on. Contested
        # nodes come last.
        score = 0.2 * rng.random(len(free)) - 0.1 * spare_k.clip(-10, 5)
        score -= 2 * rng.random() * load.host_share[rows, free].mean(axis=0)
        if contested_load is not None:
            score += 10 * (contested_load.free_gpus[rows, free].min(axis=0) < self._gpus)
        return self._candidates_on(np.sort(free[np.argsort(score)[: self._width]]), rows.start)

    def _draw_window(self) -> slice | None:
        """Draw a window in which enough nodes stay free at some clock, or None. Cheap or early ones are likelier."""
        mode, rng = self._mode, self._rng
        for speed in (rng.choice(mode.speed), mode.speed.max()):
            length = max(math.ceil(mode.work_slots / speed - 1e-9), 1)
            free = (self._blocked_before[length:] == self._blocked_before[:-length]).sum(axis=1)
            if len(starts := np.flatnonzero(free >= self._width)):
                if not self._time_window.prefers_early_finish:
                    price = np.append(0, self._load.value_per_w[self._rows].cumsum())
                    # Shuffle first, and sort in single precision, so that near ties fall at random.
                    starts = rng.permutation(starts)
                    starts = starts[np.argsort((price[starts + length] - price[starts]).astype(np.float32))]
                # Cubing the draw favours the front of the list.
                first = self._rows.start + int(starts[int(len(starts) * rng.random() ** 3)])
                return slice(first, first + length)
        return None

    def _candidates_on(self, columns: Ints, row: int) -> Iterator[Assignment]:
        """Yield candidates on these nodes, within the interval around slot `row` in which they are all free."""
        load, mode, origin = self._load, self._mode, self._load.slots.start
        taken = self._rows.start + np.flatnonzero((load.free_gpus[self._rows, columns] < self._gpus).any(axis=1))
        # The free interval runs from just after the last taken row before `row` to the first taken one after it.
        first_free = taken[taken < row].max(initial=self._rows.start - 1) + 1
        rows = slice(first_free, taken[taken > row].min(initial=self._rows.stop))
        if rows.start >= rows.stop:
            return
        levels = self._sample_levels()
        cost, usable = self._cost_and_usable(rows, columns, mode.gpu_w[levels])
        finish_by = self._time_window.finish_by - origin - rows.start
        nodes = tuple((columns + load.nodes.start).tolist())
        # A pace may change the clock in any slot, so where pulses must be longer each candidate keeps to one clock.
        everything = np.arange(len(levels))
        level_sets = [everything] if load.campaign.pulse_slots == 1 else list(everything[:, None])
        for subset in level_sets:
            speed = mode.speed[levels[subset]]
            paced = pace_job(mode.work_slots, speed, cost[:, subset], usable[:, subset], finish_by, self._rng)
            for pace, start in self._picks(paced):
                first = int(origin + rows.start + start)
                own = levels[subset[paced.levels_of(pace, start)]]
                yield Assignment.until_done(self._time_window.job, mode, nodes, first, own, load.campaign.slot_s)

    def _sample_levels(self) -> Ints:
        """Return the clock levels to try: all of them, or a random sample that includes the fastest."""
        by_speed = np.argsort(self._mode.speed)
        if len(by_speed) <= REPAIR.most_levels:
            return by_speed
        return np.append(self._rng.choice(by_speed[:-1], REPAIR.most_levels - 1, replace=False), by_speed[-1])

    def _cost_and_usable(self, rows: slice, columns: Ints, gpu_w: Floats) -> tuple[Floats, Bools]:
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
        merit = finish if self._time_window.prefers_early_finish else paced.cost
        starts = rng.permutation(np.flatnonzero(possible.any(axis=0)))
        # The starts, best first. Single precision makes near ties equal, so that the shuffle decides them.
        best = starts[np.argsort(merit.min(axis=0)[starts].astype(np.float32), kind="stable")]
        # Squaring the draws favours the better starts.
        subset = best[(len(best) * rng.random(REPAIR.random_starts) ** 2).astype(np.int64)]
        # Each of those starts gets its best pace, the earliest start gets both its quickest and its cheapest, and the
        # best start also gets a random one.
        picks = [(merit[:, start].argmin(), start) for start in (*best[: REPAIR.cheapest_starts], *subset)]
        picks += [(table[:, starts.min()].argmin(), starts.min()) for table in (finish, paced.cost)]
        picks += [(rng.choice(np.flatnonzero(possible[:, best[0]])), best[0])]
        return list(dict.fromkeys((int(pace), int(start)) for pace, start in picks))

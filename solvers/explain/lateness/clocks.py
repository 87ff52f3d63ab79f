"""Lower bounds on a job's finish under the temperature limits and the power cap, whatever else runs.

The steady-state temperature is not a valid limit here, since a cool heat sink allows a short sprint. So each slot is
judged from the coldest sink there can be, and a longer run by the heat that the sink can store and pass on.

Times are in slots, and jobs go by their segment numbers. Every figure errs in the job's favour.
"""

import math
from typing import NamedTuple

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.bounds.extremes import Extremes
from pulseplan.solvers.bounds.hull import lines_below
from pulseplan.solvers.explain.lateness.effort import WorkBudget
from pulseplan.solvers.explain.lateness.windows import TimeWindows
from pulseplan.solvers.explain.params import LATENESS
from pulseplan.solvers.kernels.core.records import INLET_CEILING_C, Record

_MARGIN = 2 * TOLERANCE  # kelvin or watts


class _Allowance(NamedTuple):
    """What heat allows one kind of mode on the best nodes of its pool, and the power that it needs there."""

    speed: Floats  # [point]
    need_w: Floats  # [point] above the idle site
    hold: Floats  # [air level, point]: the share of a slot for which heat can allow the point
    slots_per_work: Floats  # [line]: heat makes a run last at least `slots_per_work * work - sprint_slots`
    sprint_slots: Floats


class FinishBounds:
    """Bounds the finish of single jobs, from the highest clocks that heat and the cap could allow in each slot."""

    def __init__(self, windows: TimeWindows, extremes: Extremes, effort: WorkBudget) -> None:
        self.windows = windows
        self.extremes = extremes
        self.effort = effort
        self.instance = windows.instance
        self.problem = windows.instance.problem
        campaign = self.instance.campaign
        self._tau = campaign.cluster.nodes.tau_s[self.instance.machines.node_order] / campaign.slot_s
        inlet_c = self.instance.machines.inlet_c
        self._levels_k: dict[int, Floats] = {}  # by site: a few levels of warmth of its air
        self._level_of_slot: dict[int, Ints] = {}
        for pool in self.problem.pools:
            racks = slice(pool.first_rack, pool.end_rack)
            self._levels_k[pool.site], self._level_of_slot[pool.site] = _air_levels(inlet_c[:, racks])
        self._allowances: dict[tuple[int, int, int], _Allowance] = {}

    def soonest_finish(self, number: int, start: int, *, heat: bool = True, cap: bool = True) -> float:
        """Return a lower bound on the finish of a segment that starts no sooner than slot `start`.

        `heat` and `cap` say which limits to enforce. The bound is infinite if the segment cannot finish inside the
        horizon, and it is weaker once the effort is spent.
        """
        if self.windows.is_fluid[number]:  # it may pause to cool down, or wait for a higher cap
            return start + float(self.windows.length[number])
        finish = min(self._finish_in(mode, start, heat, cap) for mode in self.windows.modes_of(number))
        return max(finish, start + float(self.windows.length[number]))

    def _finish_in(self, mode: Record, start: int, heat: bool, cap: bool) -> float:
        """Return a lower bound on the finish in one mode."""
        site = self.problem.pools[mode.pool].site
        work = mode.work - mode.top_speed * self.windows.tolerance
        allowance = self._allowance(mode)
        if allowance is None:
            return start
        # Look at a few slots first, and at more only if the work does not fit in those.
        span = 2 * math.ceil(work / mode.top_speed) + 16
        while self.effort.spend(span * len(allowance.speed)):
            slots = slice(start, start + span)
            hold = allowance.hold[self._level_of_slot[site][slots]]
            if not heat:
                hold[:] = 1
            if cap:
                spare_w = self.instance.machines.spare_w[site, slots, None] + self.extremes.relief_w + _MARGIN
                hold *= allowance.need_w <= spare_w
            length = _least_length(work, allowance.speed, hold)
            if length < math.inf or start + span >= self.problem.slots:
                heat_length = (allowance.slots_per_work * work - allowance.sprint_slots).max() if heat else 0.0
                return start + max(length, float(heat_length))
            span *= 4
        return start

    def _allowance(self, mode: Record) -> _Allowance | None:
        """Return the mode's allowance, which is cached, or None if too little effort is left to compute it."""
        kind = (mode.first_point, mode.width, mode.gpus)
        pool = self.problem.pools[mode.pool]
        if kind not in self._allowances:
            cells = len(self._levels_k[pool.site]) * (mode.end_point - mode.first_point)
            if not self.effort.spend(cells * (pool.end_node - pool.first_node)):
                return None
            self._allowances[kind] = self._compute_allowance(mode, pool)
        return self._allowances[kind]

    def _compute_allowance(self, mode: Record, pool: Record) -> _Allowance:
        problem = self.problem
        members = slice(pool.first_node, pool.end_node)
        points = problem.points[mode.first_point : mode.end_point]
        nodes = problem.nodes[members]
        tau = self._tau[members]
        gpu_w = points["gpu_w"][:, None]
        heat_w = physics.added_heat_w(gpu_w, nodes["gpu_idle_w"], mode.off_die_w)  # [point, node]
        power_w = physics.gross_added_node_w(mode.gpus, gpu_w, nodes["gpu_idle_w"], nodes["host_extra_w"])
        # A node is warmed by its own exhaust, and by the least that the job's other nodes can send it.
        column = nodes["rack"] - pool.first_rack
        least_k_per_w = problem.warming_k_per_w[np.unique(nodes["rack"])].min(axis=0)[column]
        exhaust_k = problem.warming_k_per_w[nodes["rack"], column] * power_w
        exhaust_k += (mode.width - 1) * least_k_per_w * power_w.min(axis=1, keepdims=True)

        air_c = self.extremes.coolest_air_c[nodes["rack"]]
        headroom_k = (nodes["idle_ceiling_c"] - air_c).clip(0) + _MARGIN
        warmer_k = self._levels_k[pool.site][:, None, None] + exhaust_k  # [air level, point, node]
        sink_headroom_k = headroom_k - nodes["r_fast_k_per_w"] * heat_w
        settled_k = warmer_k + nodes["r_k_per_w"] * heat_w
        hold = physics.time_to_limit(0.0, settled_k, sink_headroom_k, tau)
        hold[air_c + warmer_k > problem.rack_rows[INLET_CEILING_C, nodes["rack"]] + _MARGIN] = 0

        # The die's limit, integrated over a run: a GPU's energy is at most `steady_w * length + stored`.
        above_idle_w = physics.sustainable_w(physics.die_k_per_w(nodes), headroom_k)
        steady_w = np.sort(nodes["gpu_idle_w"] + above_idle_w)[-mode.width] + mode.off_die_w
        intercepts_w, slopes_w = lines_below(points["speed"], points["gpu_w"])
        return _Allowance(
            speed=points["speed"],
            need_w=np.sort(power_w)[:, : mode.width].sum(axis=1),
            hold=np.partition(hold, -mode.width)[:, :, -mode.width].clip(0, 1),
            slots_per_work=slopes_w / (steady_w - intercepts_w),
            sprint_slots=(tau * above_idle_w).max() / (steady_w - intercepts_w),
        )


def _air_levels(inlet_c: Floats) -> tuple[Floats, Ints]:
    """Round each slot's inlet temperature down to one of a few levels.

    Returns the levels, in kelvin by which every rack's air is above its own coolest, and each slot's level as an index.
    """
    warmer_k = (inlet_c - inlet_c.min(axis=0)).min(axis=1)
    levels_k = np.unique(warmer_k)
    if len(levels_k) > LATENESS.air_levels:
        levels_k = np.linspace(0, levels_k[-1], LATENESS.air_levels, endpoint=False)
    return levels_k, np.searchsorted(levels_k, warmer_k, side="right") - 1


def _least_length(work: float, speed: Floats, hold: Floats) -> float:
    """Return the least time from the first slot of `hold` until the work is done, or inf if it does not fit.

    `hold[slot, point]` is the share of the slot for which the point is allowed. A job cannot pause, so a slot that
    allows no point throughout forces it to start later.
    """
    if len(hold) == 0:
        return math.inf
    steady_speed = np.where(hold >= 1, speed, 0.0).max(axis=1)
    total = np.cumsum(steady_speed)
    # The work done before each slot, counted from the last slot that allows no point.
    done = np.append(0.0, total - np.maximum.accumulate(np.where(steady_speed > 0, 0.0, total)))[:-1]
    ends = (hold > 0) & (speed * hold >= (work - done)[:, None])
    if not ends.any():
        return math.inf
    slot = int(ends.any(axis=1).argmax())
    return slot + float((work - done[slot]) / speed[ends[slot]].max())

"""A lower bound on the makespan, from critical paths, the load on each pool, and the energy under the power cap.

`pools` counts capacity in GPUs, and `pools.units` is what each mode takes. A pair of fields `first_x` and `end_x` is a
range of records, with the end exclusive. Segments are numbered parents first. A mode's `work` is in slots at speed 1.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.bounds.ceilings import provable_end_points, top_speeds
from pulseplan.solvers.bounds.floor import energy_range
from pulseplan.solvers.bounds.pools import Pools, tolerance_slots
from pulseplan.solvers.kernels.core.records import Problem
from pulseplan.solvers.problem.instance import Instance


class _Paths(NamedTuple):
    """The heads and tails of the segments in the precedence graph, in slots."""

    head: Floats  # its earliest start
    tail: Floats  # the least time from the end of its last slot to the makespan; negative if it can finish sooner
    longest: float  # the length of the critical path


def makespan_bound_s(instance: Instance, pools: Pools) -> float:
    """Return the highest of the critical-path, load and energy bounds on the makespan, in seconds."""
    problem = instance.problem
    tolerance = tolerance_slots(instance)
    modes, first_modes = problem.modes, problem.segments["first_mode"]

    def least_over_modes(by_mode: Floats) -> Floats:
        """Return each segment's least figure over its modes."""
        return np.minimum.reduceat(by_mode, first_modes)

    lengths = _least_lengths(instance, tolerance)
    held_slots = np.ceil(lengths).clip(1)  # a segment holds its nodes for the whole of its last slot
    # With one point a mode has one length, so it is known how far into its last slot it runs.
    into_last = np.where(modes["end_point"] - modes["first_point"] == 1, lengths - held_slots + 1, 0.0)
    paths = _paths(problem, least_over_modes(lengths), least_over_modes(held_slots), least_over_modes(into_last))
    bounds = [paths.longest, _cap_bound(instance, pools)]
    # All pools together: by whole slots held, and then by the exact lengths, which need no heads or tails.
    bounds.append(_load_bound(paths, least_over_modes(pools.units * held_slots), pools.capacity.sum()))
    bounds.append(float(least_over_modes(pools.units * lengths).sum() / pools.capacity.sum()))
    # Each pool must also carry the segments that can run nowhere else.
    has_one_mode = problem.segments["end_mode"] - first_modes == 1
    for pool in np.unique(modes["pool"][first_modes[has_one_mode]]):
        units = pools.units[first_modes] * (has_one_mode & (modes["pool"][first_modes] == pool))
        capacity = pools.capacity[pool]
        bounds.append(_load_bound(paths, units * held_slots[first_modes], int(capacity)))
        # Segments that each take over half the pool run one after another.
        bounds.append(_load_bound(paths, (2 * units > capacity) * held_slots[first_modes], 1))
    return max(bounds) * instance.campaign.slot_s


def _least_lengths(instance: Instance, tolerance: float) -> Floats:
    """Return each mode's least length in slots, with its whole slots at the top speed that heat allows.

    Lengths are cut off just past the horizon.
    """
    modes, points = instance.problem.modes, instance.problem.points
    steady_speed = top_speeds(points, modes["first_point"], provable_end_points(instance)).clip(1e-300)
    work = (modes["work"] - tolerance * modes["top_speed"]).clip(0)
    # Heat limits only whole slots, so the last, partial one may run at the mode's top speed.
    full_slots = np.ceil(((work - modes["top_speed"]) / steady_speed).clip(0, instance.problem.slots))
    lengths = full_slots + (work - full_slots * steady_speed).clip(0) / modes["top_speed"]
    return np.asarray(lengths.clip(max=instance.problem.slots + 1))


def _paths(problem: Problem, lengths: Floats, held_slots: Floats, into_last: Floats) -> _Paths:
    """Compute heads and tails by a forward and a backward pass.

    For each segment, `lengths` is its least length, `held_slots` the least number of slots that it occupies, and
    `into_last` the least share of its last slot for which it runs.
    """
    head = problem.segments["earliest"].astype(float).tolist()
    # Without children, the makespan may come as soon as the segment finishes, which is before its last slot ends.
    tail = (into_last - 1).tolist()
    relatives = problem.relatives.tolist()
    slots = held_slots.tolist()
    own = lengths.tolist()
    # `relatives` lists a segment's parents from `first_parent`, and then its children from `first_child`.
    parents = [relatives[first:end] for first, end in problem.segments[["first_parent", "first_child"]].tolist()]
    for number, group in enumerate(parents):
        for parent in group:
            head[number] = max(head[number], head[parent] + slots[parent])
    for number in reversed(range(len(parents))):
        for parent in parents[number]:
            tail[parent] = max(tail[parent], own[number], slots[number] + tail[number])
    return _Paths(np.array(head), np.array(tail), float((head + lengths).max()))


def _load_bound(paths: _Paths, load: Floats, capacity: float) -> float:
    """Return the best bound of the form: least head + load / capacity + least tail, over sets of segments.

    The sets tried are those with the largest heads, and those with the largest tails.

    `load` is what each segment takes of `capacity`, times its slots.
    """
    bound = 0.0
    for key in (paths.head, paths.tail):
        order = np.argsort(-key, kind="stable")
        order = order[load[order] > 0]
        ends = np.minimum.accumulate(paths.head[order]) + np.ceil(load[order].cumsum() / capacity)
        bound = max(bound, (ends + np.minimum.accumulate(paths.tail[order])).max(initial=0))
    return float(bound)


def _cap_bound(instance: Instance, pools: Pools) -> float:
    """Return the slots that must pass before the power caps have let through the least energy that the jobs need."""
    # All sites' headroom in each slot, clipped so that its running sum is positive and finite even without a cap.
    spare_w = (instance.machines.spare_w + 2 * TOLERANCE).sum(axis=0).clip(1e-300, 1e300 / instance.problem.slots)
    least_energy, _ = energy_range(instance, pools)  # by mode, in watt-slots
    needed = np.minimum.reduceat(least_energy, instance.problem.segments["first_mode"]).sum()
    return float(np.interp(needed, np.append(0, spare_w.cumsum()), np.arange(len(spare_w) + 1)))

"""One episode of the packing search: annealing one stretch of time from hot to cold, on a copy of the packing."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.bounds.ascent import unit_cost
from pulseplan.solvers.bounds.pools import Pools
from pulseplan.solvers.compiled.layout import HEAP_ENTRY, NONE, Array, Problem
from pulseplan.solvers.packing.moves import repack
from pulseplan.solvers.packing.state import MOST_MOVED, MOVE, Packing, Shift
from pulseplan.solvers.windows.layout import Table

_HOT, _COLD = 0.15, 0.002  # the first and last temperatures, as shares of the mean member's cost
_STEPS = 10  # temperatures in an episode
_CAPACITY_PRICE_WEIGHT = 0.5  # at the first temperature; it falls to 0 at the last
_PENALTY_REPAIR_SHARE = 0.5  # the first part of an episode, in which the weights of missing segments rise
_PENALTY_INCREMENT = 0.1  # what such a weight gains with each move that fails to place the segment


class Stretch(NamedTuple):
    """A range of slots, and the segments that an episode may move within it."""

    start: int
    end: int
    members: Ints  # the segments that may move


@dataclass(frozen=True, eq=False)
class WindowModel:
    """The window model that episodes search: the cost of every window, each pool's capacity, and its dual prices."""

    problem: Problem
    pools: Pools
    table: Table
    capacity: Ints  # [pool, slot]
    capacity_price_before: Floats  # [pool, boundary]: the bound's price of a unit in all slots before it

    @cached_property
    def unit_cost(self) -> float:
        """What a unit of capacity typically costs for one slot."""
        return unit_cost(self.problem, self.pools, self.table)

    @cached_property
    def sizes(self) -> Floats:
        """Each segment's units of capacity times its shortest length in slots."""
        segments = self.problem.segments
        return np.asarray(self.pools.units[segments["first_mode"]] * segments["least_length"])

    def cost_with_capacity_price(self, picks: Array) -> Floats:
        """Return each pick's cost plus the dual price of the capacity that it takes, or 0 if it has no window."""
        pool, capacity_price_before = self.problem.modes["pool"][picks["mode"]], self.capacity_price_before
        capacity_price = self.pools.units[picks["mode"]] * (
            capacity_price_before[pool, picks["end"]] - capacity_price_before[pool, picks["start"]]
        )
        return np.where(picks["mode"] == NONE, 0.0, self.table.costs[picks["entry"]] + capacity_price)


def run_episode(
    model: WindowModel, picks: Array, stretch: Stretch, moves: int, afresh: bool, rng: np.random.Generator, halt: Array
) -> Array:
    """Anneal the stretch for `moves` moves, and return its members' new picks, which may be worse than the old.

    `picks` is not changed. Members without a window are first inserted greedily, largest first. With `afresh` all
    members are, in an order that is only roughly by size.
    """
    problem, members, picks = model.problem, stretch.members, picks.copy()
    if afresh:
        picks["mode"][members] = NONE
    is_placed = picks["mode"] != NONE
    missing = members[~is_placed[members]]
    priority = model.sizes[missing] * rng.lognormal(0, 1.0 if afresh else 0.0, len(missing))
    # A chain goes first and in order, or it might find no room between its own links.
    priority[problem.segments["end_child"][missing] > problem.segments["first_parent"][missing]] = np.inf
    present = np.flatnonzero(is_placed & (picks["end"] > stretch.start) & (picks["start"] < stretch.end))
    order = np.concatenate([present, missing[np.argsort(-priority, kind="stable")]])
    packing = _empty_packing(model, picks)
    shift = _filling_shift(problem, stretch._replace(members=order), rng)
    repack(problem, model.table, packing, shift, len(order), halt)
    if not moves:
        return np.asarray(picks[members])
    for done in np.linspace(0, 1, _STEPS).tolist():
        shift = shift._replace(
            members=members,
            temperature=model.unit_cost * float(model.sizes[members].mean()) * _HOT * (_COLD / _HOT) ** done,
            capacity_price_weight=_CAPACITY_PRICE_WEIGHT * (1 - done),
            penalty_increment=_PENALTY_INCREMENT if done < _PENALTY_REPAIR_SHARE else 0.0,
        )
        repack(problem, model.table, packing, shift, moves // _STEPS, halt)
    return np.asarray(picks[members])


def _empty_packing(model: WindowModel, picks: Array) -> Packing:
    """Return a packing that holds `picks`, but in which none has taken its capacity yet."""
    problem, pools, kept = model.problem, model.pools, picks.copy()
    kept["mode"] = NONE
    shape = (len(problem.pools), problem.slots)
    most_tenants = min((pools.capacity[problem.modes["pool"]] // pools.units).max(), len(picks))
    return Packing(
        picks=picks,
        kept=kept,
        free=model.capacity.astype(np.int32),
        spare_w=model.table.spare_w.copy(),
        tenants=np.zeros((*shape, most_tenants), np.int32),
        tenant_counts=np.zeros(shape, np.int32),
        weights=np.ones(len(picks)),
        moved=np.zeros(len(picks), np.bool_),
        capacity_price_before=model.capacity_price_before,
        unit_cost=model.unit_cost,
        is_capped=bool(np.isfinite(model.table.spare_w).any()),
    )


def _filling_shift(problem: Problem, stretch: Stretch, rng: np.random.Generator) -> Shift:
    """Return the settings, at temperature 0, under which `repack` inserts the members in their order."""
    return Shift(
        *stretch,
        temperature=0.0,
        capacity_price_weight=0.0,
        penalty_increment=0.0,
        stream=rng.integers(2**64, size=1, dtype=np.uint64),
        move=np.zeros(1, MOVE),
        moved=np.zeros(MOST_MOVED, np.int64),
        queue=np.zeros(MOST_MOVED, HEAP_ENTRY),
        faults=np.zeros(len(stretch.members), np.int64),
        price_before=np.zeros(problem.slots + 1),
        reach=np.zeros(problem.slots + 1, np.int64),
        alive=np.zeros(problem.slots + 1, np.int64),
    )

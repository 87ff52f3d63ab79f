"""Annealing one stretch of a packing from hot to cold, on a copy."""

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

_HOT, _COLD, _STEPS = 0.15, 0.002, 10  # temperatures, as shares of the mean member's cost
_CAPACITY_PRICE_WEIGHT = 0.5  # at first; it falls to nothing
_PENALTY_REPAIR_SHARE, _PENALTY_INCREMENT = 0.5, 0.1


class Stretch(NamedTuple):
    start: int
    end: int
    members: Ints  # the segments that may move


@dataclass(frozen=True, eq=False)
class WindowModel:
    problem: Problem
    pools: Pools
    table: Table
    capacity: Ints  # [pool, slot]
    capacity_price_before: Floats  # [pool, boundary]: the bound's price of a unit in all slots before it

    @cached_property
    def unit_cost(self) -> float:
        return unit_cost(self.problem, self.pools, self.table)

    @cached_property
    def sizes(self) -> Floats:
        """[segment] units times slots."""
        segments = self.problem.segments
        return np.asarray(self.pools.units[segments["first_mode"]] * segments["least_length"])

    def cost_with_capacity_price(self, picks: Array) -> Floats:
        pool, capacity_price_before = self.problem.modes["pool"][picks["mode"]], self.capacity_price_before
        capacity_price = self.pools.units[picks["mode"]] * (
            capacity_price_before[pool, picks["end"]] - capacity_price_before[pool, picks["start"]]
        )
        return np.where(picks["mode"] == NONE, 0.0, self.table.costs[picks["entry"]] + capacity_price)


def run_episode(
    model: WindowModel, picks: Array, stretch: Stretch, moves: int, afresh: bool, rng: np.random.Generator, halt: Array
) -> Array:
    """The members' new picks, which may be worse. `afresh` starts by packing them anew, roughly by size."""
    problem, members, picks = model.problem, stretch.members, picks.copy()
    if afresh:
        picks["mode"][members] = NONE
    is_placed = picks["mode"] != NONE
    missing = members[~is_placed[members]]
    priority = model.sizes[missing] * rng.lognormal(0, float(afresh), len(missing))
    # A chain goes first and in order, or it might find no room between its own links.
    priority[problem.segments["end_child"][missing] > problem.segments["first_parent"][missing]] = np.inf
    present = np.flatnonzero(is_placed & (picks["end"] > stretch.start) & (picks["start"] < stretch.end))
    order = np.concatenate([present, missing[np.argsort(-priority, kind="stable")]])
    packing, shift = _empty_packing(model, picks), _filling_shift(problem, stretch._replace(members=order), rng)
    repack(problem, model.table, packing, shift, len(order), halt)
    for done in np.linspace(0, 1, _STEPS).tolist() if moves else []:
        shift = shift._replace(
            members=members,
            temperature=model.unit_cost * float(model.sizes[members].mean()) * _HOT * (_COLD / _HOT) ** done,
            capacity_price_weight=_CAPACITY_PRICE_WEIGHT * (1 - done),
            penalty_increment=_PENALTY_INCREMENT if done < _PENALTY_REPAIR_SHARE else 0.0,
        )
        repack(problem, model.table, packing, shift, moves // _STEPS, halt)
    return np.asarray(picks[members])


def _empty_packing(model: WindowModel, picks: Array) -> Packing:
    problem, pools, kept = model.problem, model.pools, picks.copy()
    kept["mode"] = NONE
    shape = (len(problem.pools), problem.slots)
    seats = min((pools.capacity[problem.modes["pool"]] // pools.units).max(), len(picks))
    return Packing(
        picks=picks,
        kept=kept,
        free=model.capacity.astype(np.int32),
        spare_w=model.table.spare_w.copy(),
        tenants=np.zeros((*shape, seats), np.int32),
        tenant_counts=np.zeros(shape, np.int32),
        weights=np.ones(len(picks)),
        moved=np.zeros(len(picks), np.bool_),
        capacity_price_before=model.capacity_price_before,
        unit_cost=model.unit_cost,
        is_capped=bool(np.isfinite(model.table.spare_w).any()),
    )


def _filling_shift(problem: Problem, stretch: Stretch, rng: np.random.Generator) -> Shift:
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

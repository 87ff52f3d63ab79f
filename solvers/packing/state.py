"""The state of a packing: one window for each segment, within each pool's capacity and each site's power cap.

A window here is the widest of its table entry. It reserves the power of the lowest-power point that does its work.
"""

from typing import NamedTuple

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import NONE, Array, Problem, Record, record
from pulseplan.solvers.windows.layout import Table
from pulseplan.solvers.windows.node_assignment import coolest_point

MOST_MOVED = 64  # segments in one move
TAKE, FREE = -1, 1

MOVE = record(
    capacity_price_weight="f8",  # the weight of the capacity price when its segments choose windows
    delay_penalty="f8",  # a charge for each unit and slot of delay
    count="i8",  # of segments taken out so far
    waiting="i8",  # of those, in the queue
    faults="i8",  # members known to be missing, some perhaps placed since
)


class Packing(NamedTuple):
    """Each segment's window, and the capacity and power that the windows leave."""

    picks: Array  # [segment] PICK
    kept: Array  # likewise, as before the move under way
    free: Array  # [pool, slot] units
    spare_w: Array  # [site, slot]
    tenants: Array  # [pool, slot, tenant]: the segments in `kept` that run then
    tenant_counts: Array  # [pool, slot]
    weights: Array  # [segment] how many times it counts if it is missing
    moved: Array  # [segment] whether the move under way has taken it out
    capacity_price_before: Array  # [pool, boundary]: the bound's price of a unit in all slots before it
    unit_cost: float  # what a unit typically costs in a slot
    is_capped: bool


class Shift(NamedTuple):
    """A stretch of time that one thread improves, with the search's settings and that thread's working memory."""

    start: int
    end: int
    members: Array  # the segments inside it, and the missing ones that it may take in
    temperature: float  # 0 inserts the members in their order, and finds windows for the missing ones
    capacity_price_weight: float  # the weight of the capacity price when a move is judged
    penalty_increment: float  # what a weight gains when a move fails to place a missing segment
    stream: Array  # [1] the state of its random numbers
    move: Array  # [1] MOVE
    moved: Array  # [MOST_MOVED] segment numbers
    queue: Array  # [MOST_MOVED] HEAP_ENTRY
    faults: Array  # [member] the numbers of the missing segments
    price_before: Array  # [boundary] prefix sums of the price that the segment being inserted pays
    reach: Array  # [slot] until when that segment fits if it starts then
    alive: Array  # [start] its starts that are still candidates


@kernel
def reserved_w(problem: Problem, table: Table, mode_number: int, start: int, end: int) -> float:
    """Return the watts above idle that a window reserves under the power cap."""
    mode, offer = problem.modes[mode_number], table.offers[mode_number]
    point = problem.points[coolest_point(problem.points, mode, table.ranges[offer.segment], start, end)]
    pool, share = problem.pools[mode.pool], table.curves[offer.curve].host_share
    return float(mode.width * (mode.gpus * (point.load_w - pool.gpu_idle_w) + share * max(pool.host_extra_w, 0.0)))


@kernel
def change(problem: Problem, table: Table, packing: Packing, pick: Record, sign: int) -> None:
    """Take or free the capacity and the power that a pick needs. `sign` is TAKE or FREE."""
    if pick.mode == NONE:
        return
    pool, units = problem.modes[pick.mode].pool, sign * table.offers[pick.mode].units
    free = packing.free[pool, pick.start : pick.end]
    for index in range(len(free)):
        free[index] += units
    if packing.is_capped:
        power_w = sign * reserved_w(problem, table, pick.mode, pick.start, pick.end)
        spare_w = packing.spare_w[problem.pools[pool].site, pick.start : pick.end]
        for index in range(len(spare_w)):
            spare_w[index] += power_w


@kernel
def keep_moved(problem: Problem, packing: Packing, moved: Array) -> None:
    """Commit the picks of the segments in `moved` to `packing.kept` and to the lists of tenants.

    All old windows are removed before any new one is added, so that those lists cannot overflow.
    """
    tenants, counts = packing.tenants, packing.tenant_counts
    for number in moved:
        old = packing.kept[number]
        if old.mode == NONE or (old.mode == packing.picks[number].mode and old.entry == packing.picks[number].entry):
            continue
        pool = problem.modes[old.mode].pool
        for slot in range(old.start, old.end):
            counts[pool, slot] -= 1
            position = last = counts[pool, slot]
            while tenants[pool, slot, position] != number:
                position -= 1
            tenants[pool, slot, position] = tenants[pool, slot, last]
        old.mode = NONE
    for number in moved:
        new = packing.picks[number]
        if packing.kept[number].mode == NONE and new.mode != NONE:
            pool = problem.modes[new.mode].pool
            for slot in range(new.start, new.end):
                tenants[pool, slot, counts[pool, slot]] = number
                counts[pool, slot] += 1
            packing.kept[number] = new

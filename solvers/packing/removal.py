"""Removing segments from a packing, into the queue of those that must be reinserted."""

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import NONE, Problem, Record
from pulseplan.solvers.kernels.draws import below, chance, uniform
from pulseplan.solvers.kernels.heap import push
from pulseplan.solvers.packing.insertion import find_pick
from pulseplan.solvers.packing.state import FREE, MOST_MOVED, TAKE, Packing, Shift, change
from pulseplan.solvers.windows.layout import Table

_MOST_RELATIVES = 8  # no more relatives are sought once a move has this many segments
_RELATIVE_DRAWS = 4  # relatives drawn for each removed segment
_RELATIVE_CHANCE = 0.7  # the chance that a drawn one is taken out
_MOST_PADDING_SLOTS = 8  # how far outside a window its neighbours may run
_VICTIMS_COMPARED = 4


@kernel
def size_of(problem: Problem, table: Table, number: int) -> float:
    """Return the segment's units of capacity times its shortest length in slots."""
    return float(table.offers[problem.segments[number].first_mode].units * problem.segments[number].least_length)


@kernel
def _can_take(packing: Packing, shift: Shift, number: int) -> bool:
    kept = packing.kept[number]
    is_inside = kept.mode != NONE and kept.start >= shift.start and kept.end <= shift.end
    return bool(is_inside and not packing.moved[number] and shift.move[0].count < MOST_MOVED)


@kernel
def take_out(problem: Problem, table: Table, packing: Packing, shift: Shift, number: int) -> None:
    """Free the segment's window, note it as part of the move, and queue it for reinsertion."""
    change(problem, table, packing, packing.picks[number], FREE)
    packing.picks[number].mode, packing.moved[number] = NONE, True
    shift.moved[shift.move[0].count] = number
    shift.move[0].count += 1
    enqueue(problem, table, shift, number)


@kernel
def enqueue(problem: Problem, table: Table, shift: Shift, number: int) -> None:
    """Queue a segment for reinsertion. The order is random, but large and urgent segments tend to go first."""
    span = table.ranges[number]
    urgency = (problem.segments[number].least_length / (span.due - span.first_start + 1)) ** 0.5
    key = -size_of(problem, table, number) * urgency * uniform(shift.stream)
    shift.move[0].waiting = push(shift.queue, shift.move[0].waiting, key, number)


@kernel
def take_relatives(problem: Problem, table: Table, packing: Packing, shift: Shift) -> None:
    """Take out some relatives of the removed segments, and of those in turn, since a chain can only move together."""
    index = 0
    while index < shift.move[0].count < _MOST_RELATIVES:
        segment = problem.segments[shift.moved[index]]
        index += 1
        relatives = segment.end_child - segment.first_parent
        for _ in range(min(relatives, _RELATIVE_DRAWS)):
            relative = problem.relatives[segment.first_parent + below(shift.stream, relatives)]
            if chance(shift.stream, _RELATIVE_CHANCE) and _can_take(packing, shift, relative):
                take_out(problem, table, packing, shift, relative)


@kernel
def take_neighbours(problem: Problem, table: Table, packing: Packing, shift: Shift, near: Record, count: int) -> None:
    """Take out up to `count` random segments that run in the pool of the pick `near`, at about its time."""
    pool = problem.modes[near.mode].pool
    padding = 1 + int(_MOST_PADDING_SLOTS * uniform(shift.stream) ** 2)
    start, end = max(near.start - padding, shift.start), min(near.end + padding, shift.end)
    for _ in range(count):
        slot = start + below(shift.stream, end - start)
        if packing.tenant_counts[pool, slot] > 0:
            number = packing.tenants[pool, slot, below(shift.stream, packing.tenant_counts[pool, slot])]
            if _can_take(packing, shift, number):
                take_out(problem, table, packing, shift, number)


@kernel
def force_in(
    problem: Problem, table: Table, packing: Packing, shift: Shift, number: int, first: int, last: int, crowding: float
) -> bool:
    """Give the segment a window that starts from `first` to `last`, and eject others until it fits.

    `crowding` is as in `find_pick`. Returns False, with the segment left out, if that fails.
    """
    pick = packing.picks[number]
    if not find_pick(problem, table, packing, shift, number, first, last, crowding):
        return False
    change(problem, table, packing, pick, TAKE)
    pool = problem.modes[pick.mode].pool
    site, slots = problem.pools[pool].site, pick.end - pick.start
    offset = below(shift.stream, slots)
    for turn in range(slots):
        slot = pick.start + (offset + turn) % slots
        while packing.free[pool, slot] < 0 or packing.spare_w[site, slot] < 0:
            victim = _choose_victim(problem, table, packing, shift, pool, slot)
            if victim == NONE:
                change(problem, table, packing, pick, FREE)
                pick.mode = NONE
                return False
            take_out(problem, table, packing, shift, victim)
    return True


@kernel
def _choose_victim(problem: Problem, table: Table, packing: Packing, shift: Shift, pool: int, slot: int) -> int:
    """Choose a segment to eject from a slot, or NONE: of a few, the one that frees most of what is lacking for its size
    and urgency.
    """
    count, lacking = packing.tenant_counts[pool, slot], max(-packing.free[pool, slot], 1)
    victim = NONE
    most_merit = 0.0
    seen = 0
    offset = below(shift.stream, count)
    for turn in range(count):
        number = packing.tenants[pool, slot, (offset + turn) % count]
        if _can_take(packing, shift, number):
            units = table.offers[packing.kept[number].mode].units
            merit = (
                min(units, lacking)
                / units
                * (1 - 1 / (table.ranges[number].starts + 0.1))
                * uniform(shift.stream)
                / packing.weights[number]
            )
            if merit >= most_merit:
                victim, most_merit = number, merit
            seen += 1
            if seen >= _VICTIMS_COMPARED:
                break
    return int(victim)

"""Finding one segment's cheapest window in a packing."""

import math

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import NONE, Problem
from pulseplan.solvers.packing.state import Packing, Shift, reserved_w
from pulseplan.solvers.windows.layout import Table


@kernel
def find_pick(
    problem: Problem, table: Table, packing: Packing, shift: Shift, number: int, first: int, last: int, crowding: float
) -> bool:
    """Find the cheapest window that starts from `first` to `last`, between the segment's placed relatives.

    It is written into `packing.picks`, but no capacity is taken yet. Returns whether there is one. Each unit that the
    window would take from other segments costs `crowding` for a slot; inf forbids that.
    """
    segment, limit = problem.segments[number], min(shift.end, table.ranges[number].end)
    first = max(first, shift.start)
    for relative in range(segment.first_parent, segment.end_child):
        other = packing.picks[problem.relatives[relative]]
        if other.mode != NONE and relative < segment.first_child:
            first = max(first, other.end)
        elif other.mode != NONE:
            limit = min(limit, other.start)
    least = math.inf
    for mode in range(segment.first_mode, segment.end_mode):
        least = _scan(problem, table, packing, shift, mode, first, min(last, limit - 1), limit, crowding, least)
    return least < math.inf


@kernel
def _scan(
    problem: Problem,
    table: Table,
    packing: Packing,
    shift: Shift,
    mode: int,
    first: int,
    last: int,
    limit: int,
    crowding: float,
    least: float,
) -> float:
    """Compare one mode's windows with the best price so far, `least`, and return the new best.

    Lengths are tried shortest first, and a start drops out at the first length that does not fit.
    """
    offer = table.offers[mode]
    pool = problem.modes[mode].pool
    move = shift.move[0]
    span, pick = table.ranges[offer.segment], packing.picks[offer.segment]
    stride = span.stride
    origin = span.first_start
    units = offer.units
    due_end = span.end
    first_index = (max(first - origin, 0) + stride - 1) // stride
    end_index = min((last - origin) // stride + 1, span.starts)
    if first_index >= end_index:
        return least
    limit = min(limit, origin + (end_index - 1 + offer.least + offer.lengths) * stride)
    free = packing.free[pool]
    capacity_price_before = packing.capacity_price_before[pool]
    price_before = shift.price_before
    reach = shift.reach
    capacity_price_weight = move.capacity_price_weight * units
    delay_penalty = move.delay_penalty * units
    forces = crowding < math.inf
    until, extra = limit, 0.0
    price_before[limit] = capacity_price_weight * capacity_price_before[limit]
    for slot in range(limit - 1, origin + first_index * stride - 1, -1):
        if forces:
            extra += crowding * max(units - free[slot], 0)
        else:
            until = slot if free[slot] < units else until
        price_before[slot], reach[slot] = capacity_price_weight * capacity_price_before[slot] - extra, until
    alive, count = shift.alive, 0
    for index in range(first_index, end_index):
        alive[count] = index
        start = origin + index * stride
        count += min(start + (offer.least + 1) * stride, due_end) <= reach[start]
    for length in range(offer.lengths):
        costs = table.costs[offer.at + length * span.starts :]
        slots = (offer.least + length + 1) * stride
        still_alive = 0
        for position in range(count):
            index = alive[position]
            start = origin + index * stride
            end = min(start + slots, due_end)
            alive[still_alive] = index
            still_alive += end < due_end and min(end + stride, due_end) <= reach[start]
            price = costs[index] + price_before[end] - price_before[start] + delay_penalty * (start - origin)
            if price < least and (
                forces or not packing.is_capped or _has_power(problem, table, packing, mode, start, end)
            ):
                least = price
                pick.cost = costs[index]
                pick.mode = mode
                pick.start = start
                pick.end = end
                pick.entry = offer.at + length * span.starts + index
        count = still_alive
        if count == 0:
            break
    return least


@kernel
def _has_power(problem: Problem, table: Table, packing: Packing, mode: int, start: int, end: int) -> bool:
    spare_w = packing.spare_w[problem.pools[problem.modes[mode].pool].site, start:end]
    least_w = math.inf
    for index in range(len(spare_w)):
        least_w = min(least_w, spare_w[index])
    return least_w >= reserved_w(problem, table, mode, start, end)

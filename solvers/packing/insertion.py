"""Finding one segment's best window in a packing."""

import math

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import NONE, Problem
from pulseplan.solvers.packing.state import Packing, Shift, reserved_w
from pulseplan.solvers.windows.layout import Table


@kernel
def find_pick(
    problem: Problem, table: Table, packing: Packing, shift: Shift, number: int, first: int, last: int, crowding: float
) -> bool:
    """Pick the cheapest window that starts from `first` to `last`, between the segment's placed relatives.

    Each unit that it would take from others costs `crowding` for a slot; inf forbids that. Nothing is taken yet.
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
    """Compare one mode's windows with the best so far. A start drops out at the first length that does not fit."""
    offer, pool, move = table.offers[mode], problem.modes[mode].pool, shift.move[0]
    span, pick = table.ranges[offer.segment], packing.picks[offer.segment]
    stride, origin, units, due_end = span.stride, span.first_start, offer.units, span.end
    first_index = (max(first - origin, 0) + stride - 1) // stride
    end_index = min((last - origin) // stride + 1, span.starts)
    if first_index >= end_index:
        return least
    limit = min(limit, origin + (end_index - 1 + offer.least + offer.lengths) * stride)
    free, capacity_price_before, price_before, reach = (
        packing.free[pool],
        packing.capacity_price_before[pool],
        shift.price_before,
        shift.reach,
    )
    capacity_price_weight, delay_penalty, forces = (
        move.capacity_price_weight * units,
        move.delay_penalty * units,
        crowding < math.inf,
    )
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
        costs, slots, survivors = table.costs[offer.at + length * span.starts :], (offer.least + length + 1) * stride, 0
        for position in range(count):
            index = alive[position]
            start = origin + index * stride
            end = min(start + slots, due_end)
            alive[survivors] = index
            survivors += end < due_end and min(end + stride, due_end) <= reach[start]
            price = costs[index] + price_before[end] - price_before[start] + delay_penalty * (start - origin)
            if price < least and (
                forces or not packing.is_capped or _has_power(problem, table, packing, mode, start, end)
            ):
                least, pick.cost, pick.mode, pick.start, pick.end = price, costs[index], mode, start, end
                pick.entry = offer.at + length * span.starts + index
        count = survivors
        if count == 0:
            break
    return least


@kernel
def _has_power(problem: Problem, table: Table, packing: Packing, mode: int, start: int, end: int) -> bool:
    spare_w, least_w = packing.spare_w[problem.pools[problem.modes[mode].pool].site, start:end], math.inf
    for index in range(len(spare_w)):
        least_w = min(least_w, spare_w[index])
    return least_w >= reserved_w(problem, table, mode, start, end)

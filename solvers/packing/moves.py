"""Simulated annealing of a packing, by ruin and recreate with ejection chains.

A move takes a few segments out and puts them back. The first may force its way into any window and eject what is in the
way, as may any that finds no room, so a wide segment moves as easily as a narrow one.
"""

import math

from pulseplan.solvers.compiled.jit import entry_point, kernel
from pulseplan.solvers.compiled.layout import NONE, Array, Problem
from pulseplan.solvers.kernels.draws import below, chance, uniform
from pulseplan.solvers.kernels.heap import drop_first
from pulseplan.solvers.packing.insertion import find_pick
from pulseplan.solvers.packing.removal import enqueue, force_in, size_of, take_neighbours, take_out, take_relatives
from pulseplan.solvers.packing.state import FREE, TAKE, Packing, Shift, change, keep_moved
from pulseplan.solvers.windows.layout import Table

_NOISE = 1e-9
_FORCING_SHARE = 0.6  # the share of moves whose first segment may eject others
_AIMING_SHARE = 0.6  # the share of those in which it must start near a chosen slot
_NUDGE_SLOTS = 4  # how far that slot may be from its old start, if it is chosen near that
_MOST_RADIUS = 0.3  # how far from that slot it may start, as a share of its range of starts
_MOST_NEIGHBOURS, _MOST_NEW_NEIGHBOURS = 6.0, 4.0  # removed near its old window and its new one, on a log scale
_MOST_RIVALS = 4  # the first segment is the largest of up to this many random members
_LATER_FORCINGS = 2  # how many other segments of a move may eject in turn
_MOST_CAPACITY_PRICE_WEIGHT = 1.2
_MOST_DELAY_PENALTY, _MOST_CROWDING, _LATER_CROWDING = 0.002, 0.5, 2.0  # as shares of a unit's cost in a slot
_REPAIR_SHARE, _LATE_REPAIR_SHARE = 0.3, 0.01  # shares of moves for a missing segment: while penalties rise, and after


@entry_point
def repack(problem: Problem, table: Table, packing: Packing, shift: Shift, moves: int, halt: Array) -> int:
    """Try up to `moves` moves on the packing, in place, and return how many were tried before `halt[0]` was set.

    At temperature 0 it builds the packing instead: each move inserts the next member, in its window or else in the
    cheapest free one.
    """
    move = shift.move[0]
    move.faults = 0
    for number in shift.members:
        if packing.picks[number].mode == NONE:
            shift.faults[move.faults] = number
            move.faults += 1
    for turn in range(moves):
        if halt[0]:
            return turn
        if shift.temperature > 0:
            _try_move(problem, table, packing, shift)
        else:
            number = shift.members[turn]
            move.capacity_price_weight, move.delay_penalty = 1.0, 0.0
            if packing.picks[number].mode != NONE or find_pick(
                problem, table, packing, shift, number, 0, problem.slots, math.inf
            ):
                change(problem, table, packing, packing.picks[number], TAKE)
                keep_moved(problem, packing, shift.members[turn : turn + 1])
    return moves


@kernel
def _try_move(problem: Problem, table: Table, packing: Packing, shift: Shift) -> None:
    move, stream = shift.move[0], shift.stream
    first = _choose_first(problem, table, packing, shift)
    repairs = packing.kept[first].mode == NONE
    move.count = move.waiting = 0
    move.capacity_price_weight = _MOST_CAPACITY_PRICE_WEIGHT * uniform(stream)
    move.delay_penalty = _MOST_DELAY_PENALTY * packing.unit_cost * (2 * uniform(stream) - 1) ** 3
    take_out(problem, table, packing, shift, first)
    move.waiting = 0  # the first need not queue
    take_relatives(problem, table, packing, shift)
    forces = repairs or chance(stream, _FORCING_SHARE)
    if not repairs:
        count = int(_MOST_NEIGHBOURS ** uniform(stream)) - int(forces)
        take_neighbours(problem, table, packing, shift, packing.kept[first], count)
    if not forces:
        enqueue(problem, table, shift, first)
    accepted = not forces or _force_first(problem, table, packing, shift, first)
    accepted = accepted and _put_back(
        problem, table, packing, shift, packing.weights[first] + _NOISE if repairs else 0.0
    )
    if accepted and not repairs:
        accepted = _worsening(problem, table, packing, shift) <= -shift.temperature * math.log(1 - uniform(stream))
    if repairs and not accepted:
        packing.weights[first] += shift.penalty_increment
    _commit_or_undo(problem, table, packing, shift, accepted)


@kernel
def _force_first(problem: Problem, table: Table, packing: Packing, shift: Shift, first: int) -> bool:
    """Force the first segment into its best window anywhere, near a random start, or near the one that it had."""
    stream = shift.stream
    span = table.ranges[first]
    earliest = 0
    latest = problem.slots
    if chance(stream, _AIMING_SHARE):
        centre = span.first_start + below(stream, span.starts * span.stride)
        if packing.kept[first].mode != NONE and chance(stream, 0.5):
            centre = packing.kept[first].start + below(stream, 2 * _NUDGE_SLOTS + 1) - _NUDGE_SLOTS
        radius = int(span.starts * span.stride * _MOST_RADIUS * uniform(stream) ** 3) + span.stride // 2
        earliest, latest = centre - radius, centre + radius
    crowding = _MOST_CROWDING * packing.unit_cost * uniform(stream) ** 3
    if not force_in(problem, table, packing, shift, first, earliest, latest, crowding):
        return False
    take_neighbours(
        problem, table, packing, shift, packing.picks[first], int(_MOST_NEW_NEIGHBOURS ** uniform(stream)) - 1
    )
    return True


@kernel
def _put_back(problem: Problem, table: Table, packing: Packing, shift: Shift, forgiven: float) -> bool:
    """Reinsert the queued segments, and return whether the move can stand.

    While penalties are rising, segments whose weights sum to less than `forgiven` may stay out.
    """
    move = shift.move[0]
    forcings = _LATER_FORCINGS
    crowding = _LATER_CROWDING * packing.unit_cost
    while move.waiting > 0:
        number = shift.queue[0].number
        move.waiting = drop_first(shift.queue, move.waiting)
        if find_pick(problem, table, packing, shift, number, 0, problem.slots, math.inf):
            change(problem, table, packing, packing.picks[number], TAKE)
            continue
        forcings -= 1
        if forcings < 0 or not force_in(problem, table, packing, shift, number, 0, problem.slots, crowding):
            forgiven -= packing.weights[number]
            if forgiven <= 0 or shift.penalty_increment == 0:
                return False
    return True


@kernel
def _choose_first(problem: Problem, table: Table, packing: Packing, shift: Shift) -> int:
    """Choose the segment to build a move around: often a missing one; otherwise any, favouring large ones."""
    move, stream = shift.move[0], shift.stream
    if move.faults > 0 and chance(stream, _REPAIR_SHARE if shift.penalty_increment > 0 else _LATE_REPAIR_SHARE):
        index = below(stream, move.faults)
        if packing.kept[shift.faults[index]].mode == NONE:
            return int(shift.faults[index])
    first = shift.members[below(stream, len(shift.members))]
    for _ in range(below(stream, _MOST_RIVALS)):
        rival = shift.members[below(stream, len(shift.members))]
        first = rival if size_of(problem, table, rival) > size_of(problem, table, first) else first
    return int(first)


@kernel
def _worsening(problem: Problem, table: Table, packing: Packing, shift: Shift) -> float:
    """Return how much the move adds to the cost, with capacity prices at the weight that `shift` gives them."""
    worsening = 0.0
    for number in shift.moved[: shift.move[0].count]:
        for pick, sign in ((packing.picks[number], 1.0), (packing.kept[number], -1.0)):
            capacity_price_before = packing.capacity_price_before[problem.modes[pick.mode].pool]
            capacity_price = table.offers[pick.mode].units * (
                capacity_price_before[pick.end] - capacity_price_before[pick.start]
            )
            worsening += sign * (pick.cost + shift.capacity_price_weight * capacity_price)
    return worsening


@kernel
def _commit_or_undo(problem: Problem, table: Table, packing: Packing, shift: Shift, accepted: bool) -> None:
    """Commit the move and update the list of missing segments, or else undo it."""
    move = shift.move[0]
    for number in shift.moved[: move.count]:
        pick, kept = packing.picks[number], packing.kept[number]
        packing.moved[number] = False
        if accepted and pick.mode == NONE and move.faults < len(shift.faults):
            shift.faults[move.faults] = number
            move.faults += 1
        elif not accepted and (pick.mode != kept.mode or pick.entry != kept.entry):
            change(problem, table, packing, pick, FREE)
            packing.picks[number] = kept
            change(problem, table, packing, kept, TAKE)
    if accepted:
        keep_moved(problem, packing, shift.moved[: move.count])
        if packing.kept[shift.moved[0]].mode != NONE:
            for index in range(move.faults):
                if shift.faults[index] == shift.moved[0]:
                    move.faults -= 1
                    shift.faults[index] = shift.faults[move.faults]
                    break

"""One move of the search over packings: ruin and recreate with ejection chains, accepted as in simulated annealing.

A *stretch* is the range of slots that one task works on, and its *members* are the segments inside it. A move takes a
few members out and puts them back. The first may force its way into any window and eject what is in the way, as may any
that finds no room, so a wide segment moves as easily as a narrow one.

*Crowding* is the price of the capacity that a forced window takes from others. A member's *penalty* is what it counts
while it is missing. Chances and weights are in fixed point, out of ONE.
"""

from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.kernels.packing.draws import below, chance, few, mostly_small
from pulseplan.solvers.kernels.packing.layout import (
    AIMING_CHANCE,
    EXPONENTIAL,
    FORCING_CHANCE,
    LATE_REPAIR_CHANCE,
    LATER_CROWDING,
    LATER_FORCINGS,
    LEAST_HOST_WEIGHT,
    MOST_CROWDING,
    MOST_NEIGHBOURS,
    MOST_NEW_NEIGHBOURS,
    MOST_NUDGE,
    MOST_PRICE_WEIGHT,
    MOST_RADIUS,
    MOST_RIVALS,
    NO_CROWDING,
    ONE,
    ONE_BITS,
    REPAIR_CHANCE,
    TAKE,
    Batch,
    Model,
    Workspace,
)
from pulseplan.solvers.kernels.packing.occupancy import occupy, release
from pulseplan.solvers.kernels.packing.removal import insert, take_neighbours, take_out, take_relatives
from pulseplan.solvers.runtime.jit import inlined_kernel, kernel


@kernel
def try_move(
    model: Model, batch: Batch, work: Workspace, temperature: int, judging_weight: int, penalties_rise: bool
) -> None:
    """Make one move, and undo it unless it is accepted.

    A move that places a missing member is always accepted. While `penalties_rise`, it may leave out others whose
    penalties add up to no more than that member's. Any other move is judged by its cost, plus its capacity price times
    `judging_weight`.
    """
    state = work.state[0]
    old_cost, old_price = state.cost, state.capacity_price
    first = _choose_first(model, work, penalties_rise)
    repairs = work.members[first].mode == NONE
    _draw_biases(model, work)
    take_out(model, work, first)
    take_relatives(model, batch, work)
    forces = repairs or chance(state, FORCING_CHANCE)
    if not repairs:
        take_neighbours(model, work, work.undo[0], few(state, MOST_NEIGHBOURS - 1) + int(not forces))
    accepted = not forces or _force_first(model, batch, work, first, repairs)
    accepted = accepted and _put_back(model, batch, work, work.penalties[first] if repairs and penalties_rise else 0)
    if accepted and not repairs:
        worsening = (state.cost - old_cost) * ONE + (state.capacity_price - old_price) * judging_weight
        accepted = worsening <= temperature * model.quantiles[EXPONENTIAL, below(state, ONE)]
    if repairs and penalties_rise and not accepted:
        work.penalties[first] += 1
    _finish_move(model, work, accepted)


@inlined_kernel
def _choose_first(model: Model, work: Workspace, penalties_rise: bool) -> int:
    """Choose the member to build a move around: often a missing one, and otherwise any, favouring large ones."""
    state, members = work.state[0], work.members
    first = below(state, state.count)
    if state.missing > 0 and chance(state, REPAIR_CHANCE if penalties_rise else LATE_REPAIR_CHANCE):
        while members[first].mode != NONE:
            first = first + 1 if first + 1 < state.count else 0
        return first
    for _ in range(below(state, MOST_RIVALS)):
        rival = below(state, state.count)
        if model.segments[members[rival].segment].size > model.segments[members[first].segment].size:
            first = rival
    return first


@inlined_kernel
def _draw_biases(model: Model, work: Workspace) -> None:
    """Draw the weights with which the members of this move choose their windows."""
    state = work.state[0]
    state.price_weight = below(state, MOST_PRICE_WEIGHT)
    state.host_weight = min(LEAST_HOST_WEIGHT + below(state, ONE), ONE)
    delay_price = (model.unit_cost * mostly_small(state)) >> (ONE_BITS + 1)  # at most 0.2% of the unit's cost
    state.delay_price = delay_price if chance(state, ONE // 2) else -delay_price


@inlined_kernel
def _force_first(model: Model, batch: Batch, work: Workspace, first: int, repairs: bool) -> bool:
    """Force the first member into its best window: anywhere, near a random start, or near the one that it had."""
    state, member = work.state[0], work.members[first]
    segment = model.segments[member.segment]
    earliest, latest = state.start, state.end
    if chance(state, AIMING_CHANCE):
        slots = segment.starts * segment.stride
        centre = segment.first_start + below(state, slots)
        if not repairs and chance(state, ONE // 2):
            centre = member.start + below(state, 2 * MOST_NUDGE + 1) - MOST_NUDGE
        radius = ((slots * MOST_RADIUS * mostly_small(state)) >> (2 * ONE_BITS)) + segment.stride // 2
        earliest, latest = centre - radius, centre + radius
    crowding = (model.unit_cost * MOST_CROWDING * mostly_small(state)) >> ONE_BITS
    work.moved[0].priority = NONE
    if not insert(model, batch, work, first, earliest, latest, crowding):
        return False
    take_neighbours(model, work, member, few(state, MOST_NEW_NEIGHBOURS))
    return True


@inlined_kernel
def _put_back(model: Model, batch: Batch, work: Workspace, forgiven: int) -> bool:
    """Insert the move's members by priority. Return False once the penalties of those left out pass `forgiven`."""
    state = work.state[0]
    forcings = LATER_FORCINGS
    while forgiven >= 0:
        moved = work.moved[0]
        for index in range(1, state.moved):
            if work.moved[index].priority > moved.priority:
                moved = work.moved[index]
        if moved.priority == NONE:
            return True
        moved.priority = NONE
        if insert(model, batch, work, moved.position, state.start, state.end, NO_CROWDING):
            continue
        forcings -= 1
        crowding = model.unit_cost * LATER_CROWDING
        if forcings < 0 or not insert(model, batch, work, moved.position, state.start, state.end, crowding):
            forgiven -= work.penalties[moved.position]
    return False


@inlined_kernel
def _finish_move(model: Model, work: Workspace, accepted: bool) -> None:
    """End the move. Unless it is accepted, its members go back to where they were."""
    state = work.state[0]
    for index in range(state.moved):
        position, old = work.moved[index].position, work.undo[index]
        member = work.members[position]
        member.is_moved = False
        is_as_before = (member.mode, member.host, member.start, member.end) == (old.mode, old.host, old.start, old.end)
        if not accepted and not is_as_before:
            release(model, work, member)
            work.members[position] = old
            if old.mode != NONE:
                occupy(model, work, old, TAKE)
    state.moved = 0

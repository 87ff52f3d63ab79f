"""One move of the search over packings: ruin and recreate with ejection chains, accepted as in simulated annealing.

A *task* improves one *stretch*, a range of slots, of one packing. The stretch's *members* are the segments inside it,
and a member's `position` is its index in `work.members`. A member whose mode is NONE is *missing*. A move takes a few
members out and puts them back. The first may force its way into any window and eject what is in the way, as may a few
others that find no room, so a wide segment moves as easily as a narrow one.

`work.moved` lists the members that the move has taken out, and `work.before_move` holds them as they were, with the
first member at index 0. Each draws a priority as it is taken out, which tends to be high if it is large and has little
slack.

- Chances and weights are in fixed point, out of ONE, which is 2 to the power ONE_BITS. A *price* is a cost times ONE.
- `model.unit_cost` is what one GPU typically costs for one slot, and a segment's `size` is its typical cost.
- The *capacity price* is the dual price of the GPUs that windows take, plus a flat charge for each. It is no real cost,
  but steers segments away from slots that others need.
- *Crowding* is the price of each GPU and slot that a forced window takes from others.
- A member's *penalty* is what it counts while it is missing. While `penalties_rise`, each failure to place it adds 1,
  so that in time it may displace others.

`work.state[0]` is the task's one record of running figures, and its `start` and `end` bound the stretch. The state's
`missing_penalty` is above 0 while a member is missing. A priority of NOT_WAITING marks a member that has had its turn
to go back.
"""

from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.kernels.packing.draws import below, chance, cubed_share, skewed_up_to
from pulseplan.solvers.kernels.packing.layout import (
    AIMING_CHANCE,
    EXPONENTIAL,
    FORCING_CHANCE,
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
    NOT_WAITING,
    ONE,
    ONE_BITS,
    REPAIR_CHANCE,
    REPAIR_CHANCE_AFTERWARDS,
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

    A move that places a missing member is accepted whatever it costs. While `penalties_rise`, it may leave out others
    whose penalties add up to no more than that member's. No other move may leave one out. Other moves are judged by the
    change in cost, plus the change in capacity price times `judging_weight`.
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
        # Take out others near the first's old window: at least one if it will not make room by ejecting.
        neighbours = skewed_up_to(state, MOST_NEIGHBOURS - 1) + int(not forces)
        take_neighbours(model, work, work.before_move[0], neighbours)
    accepted = not forces or _force_first(model, batch, work, first, repairs)
    accepted = accepted and _put_back(model, batch, work, work.penalties[first] if repairs and penalties_rise else 0)
    if accepted and not repairs:
        worsening = (state.cost - old_cost) * ONE + (state.capacity_price - old_price) * judging_weight
        # The Metropolis rule: the worsening allowed is the temperature times an exponential random number.
        accepted = worsening <= temperature * model.quantiles[EXPONENTIAL, below(state, ONE)]
    if repairs and penalties_rise and not accepted:
        work.penalties[first] += 1
    _finish_move(model, work, accepted)


@inlined_kernel
def _choose_first(model: Model, work: Workspace, penalties_rise: bool) -> int:
    """Choose the member to build a move around: often a missing one, and otherwise any, favouring large ones."""
    state, members = work.state[0], work.members
    first = below(state, state.member_count)
    if state.missing_penalty > 0 and chance(state, REPAIR_CHANCE if penalties_rise else REPAIR_CHANCE_AFTERWARDS):
        # Take the next missing member from the random one on, wrapping round at the end.
        while members[first].mode != NONE:
            first = first + 1 if first + 1 < state.member_count else 0
        return first
    for _ in range(below(state, MOST_RIVALS)):
        rival = below(state, state.member_count)
        if model.segments[members[rival].segment].size > model.segments[members[first].segment].size:
            first = rival
    return first


@inlined_kernel
def _draw_biases(model: Model, work: Workspace) -> None:
    """Draw the biases with which the members of this move choose their windows.

    `price_weight` scales the capacity price. `host_weight` scales the cost of switching on a shared node, and below ONE
    expects others to join it. `delay_price` is charged for each GPU and slot of delay, and favours late starts if
    negative.
    """
    state = work.state[0]
    state.price_weight = below(state, MOST_PRICE_WEIGHT)
    state.host_weight = min(LEAST_HOST_WEIGHT + below(state, ONE), ONE)
    # The shift leaves a price below `unit_cost / 2`. A price is a cost times ONE, so the charge is below 0.2% of what a
    # GPU costs for a slot.
    delay_price = (model.unit_cost * cubed_share(state)) >> (ONE_BITS + 1)
    state.delay_price = delay_price if chance(state, ONE // 2) else -delay_price


@inlined_kernel
def _force_first(model: Model, batch: Batch, work: Workspace, first: int, repairs: bool) -> bool:
    """Force the first member into its best window: anywhere, near a random start, or near the one that it had."""
    state, member = work.state[0], work.members[first]
    segment = model.segments[member.segment]
    earliest, latest = state.start, state.end
    if chance(state, AIMING_CHANCE):
        slots = segment.start_count * segment.stride  # the range of its starts, which are `stride` slots apart
        centre = segment.first_start + below(state, slots)
        if not repairs and chance(state, ONE // 2):
            centre = member.start + below(state, 2 * MOST_NUDGE + 1) - MOST_NUDGE
        # MOST_RADIUS and the draw are both out of ONE, hence the double shift. Half a stride more reaches the nearest
        # start.
        radius = ((slots * MOST_RADIUS * cubed_share(state)) >> (2 * ONE_BITS)) + segment.stride // 2
        earliest, latest = centre - radius, centre + radius
    crowding = (model.unit_cost * MOST_CROWDING * cubed_share(state)) >> ONE_BITS
    # The first member goes back here, so `_put_back` must pass it over.
    work.moved[0].priority = NOT_WAITING
    # `earliest` and `latest` bound its start. `insert` ejects those in its way, and they join `work.moved`.
    if not insert(model, batch, work, first, earliest, latest, crowding):
        return False
    take_neighbours(model, work, member, skewed_up_to(state, MOST_NEW_NEIGHBOURS))
    return True


@inlined_kernel
def _put_back(model: Model, batch: Batch, work: Workspace, forgiven: int) -> bool:
    """Insert the move's members, highest priority first. Members that are ejected meanwhile go back too.

    Up to LATER_FORCINGS of the members that find no room may eject others. Returns False once the penalties of the
    members left out add up to more than `forgiven`.
    """
    state = work.state[0]
    forcings = LATER_FORCINGS
    while forgiven >= 0:
        moved = work.moved[0]
        for index in range(1, state.moved_count):
            if work.moved[index].priority > moved.priority:
                moved = work.moved[index]
        if moved.priority == NOT_WAITING:
            return True
        moved.priority = NOT_WAITING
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
    for index in range(state.moved_count):
        position, old = work.moved[index].position, work.before_move[index]
        member = work.members[position]
        member.is_moved = False
        is_as_before = (member.mode, member.host, member.start, member.end) == (old.mode, old.host, old.start, old.end)
        if not accepted and not is_as_before:
            release(model, work, member)
            work.members[position] = old
            if old.mode != NONE:
                occupy(model, work, old, TAKE)
    state.moved_count = 0

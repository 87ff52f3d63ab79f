"""Taking members out of a packing, into the list of those that a move must put back.

A *task* improves one *stretch*, a range of slots, of one packing. The stretch's *members* are the segments inside it,
and a member's `position` is its index in `work.members`. A *move* removes a few at random, and ejects others where one
forces its way in. `work.moved` lists them, and `work.before_move` holds them as they were. A member that is out has the
mode NONE.

A *host* is a set of nodes that segments share, and a member's is NONE if it has nodes of its own.
`work.host_taken[host, slot]` sums the shares taken of it, out of WHOLE_HOST, and `work.free[pool, slot]` is a pool's
free GPUs. Both count slots from the start of the stretch. Chances and shares are in fixed point, out of ONE.

`work.state[0]` is the task's one record of running figures, and its `start` and `end` bound the stretch. A member
`is_moved` once the move under way has taken it out, and is then not taken out again. A mode's `whole_node_units` are
all GPUs of its nodes.
"""

from pulseplan.solvers.kernels.core.records import NONE, Record
from pulseplan.solvers.kernels.packing.draws import below, chance, cubed_share, hashed, new_key
from pulseplan.solvers.kernels.packing.insertion import find_window, is_member
from pulseplan.solvers.kernels.packing.layout import (
    LANES,
    MOST_MOVED,
    MOST_PADDING,
    MOST_RELATIVES,
    NO_CROWDING,
    ONE,
    ONE_BITS,
    RELATIVE_CHANCE,
    RELATIVE_DRAWS,
    TAKE,
    WHOLE_HOST,
    Batch,
    Model,
    Workspace,
)
from pulseplan.solvers.kernels.packing.occupancy import is_overloaded, occupy, release
from pulseplan.solvers.runtime.jit import inlined_kernel, kernel


@kernel
def take_out(model: Model, work: Workspace, position: int) -> None:
    """Release a member and add it to the move, with a random priority for going back.

    The priority is drawn below its `urgency`, which is high if it is large and has little slack.
    """
    state, member = work.state[0], work.members[position]
    moved = work.moved[state.moved_count]
    moved.position = position
    moved.priority = below(state, model.segments[member.segment].urgency)
    work.before_move[state.moved_count] = member
    state.moved_count += 1
    release(model, work, member)
    member.is_moved = True


@inlined_kernel
def take_relatives(model: Model, batch: Batch, work: Workspace) -> None:
    """Take out some relatives of the removed members, and of those in turn, since a chain can only move together."""
    state = work.state[0]
    index = 0
    while index < state.moved_count < MOST_RELATIVES:
        segment = model.segments[work.before_move[index].segment]
        index += 1
        relatives = segment.end_child - segment.first_parent  # `model.relatives` lists its parents, then its children
        for _ in range(min(relatives, RELATIVE_DRAWS)):
            number = model.relatives[segment.first_parent + below(state, relatives)]
            if chance(state, RELATIVE_CHANCE) and is_member(model, batch, state, number):
                # `state.child` is the row of the packing that this task makes. `batch.positions[row, segment]` is the
                # segment's index in `work.members`.
                position = batch.positions[state.child, number]
                if work.members[position].mode != NONE and not work.members[position].is_moved:
                    take_out(model, work, position)


@inlined_kernel
def _is_in_the_way(member: Record, pool: int, host: int, slot: int) -> bool:
    """Return whether a member that has not moved runs in this pool and slot, and on this host unless that is NONE."""
    runs_then = (member.start <= slot) & (slot < member.end) & (member.pool == pool)
    return bool(runs_then & (member.is_moved == 0) & ((host == NONE) | (member.host == host)))


@kernel
def take_neighbours(model: Model, work: Workspace, near: Record, count: int) -> None:
    """Take out up to `count` random members that run at about the time of `near`: in its pool, or on its host."""
    state, members = work.state[0], work.members
    # The window is widened on both sides by 1 to MOST_PADDING slots, mostly by few. The shift divides by ONE.
    padding = 1 + ((MOST_PADDING * cubed_share(state)) >> ONE_BITS)
    start, end = max(near.start - padding, state.start), min(near.end + padding, state.end)
    host = near.host if near.host != NONE and chance(state, ONE // 2) else NONE
    for _ in range(min(count, MOST_MOVED - state.moved_count)):
        slot = start + below(state, end - start)
        # The members are shuffled, so the next one from here that runs in the slot is a random one.
        position = below(state, state.member_count)
        for _ in range(state.member_count):
            if _is_in_the_way(members[position], near.pool, host, slot):
                take_out(model, work, position)
                break
            position = position + 1 if position + 1 < state.member_count else 0


@kernel
def insert(model: Model, batch: Batch, work: Workspace, position: int, first: int, last: int, crowding: int) -> bool:
    """Put a member back in a window that starts from `first` to `last`, and eject others until it fits.

    `crowding` is the price of each GPU and slot that it takes from others. With NO_CROWDING it ejects nothing. Returns
    False, with the member left out, if it finds no window or cannot make room.
    """
    if not find_window(model, batch, work, position, first, last, crowding):
        return False
    state, member = work.state[0], work.members[position]
    occupy(model, work, member, TAKE)
    if crowding == NO_CROWDING:
        return True
    mode, slots = model.modes[member.mode], member.end - member.start
    # Go through the window's slots in a circle, from a random one.
    offset = below(state, slots)
    for turn in range(offset, offset + slots):
        slot = member.start - state.start + (turn if turn < slots else turn - slots)
        # A host frees its nodes only when all have left it, so after one victim on a host the next come from there too.
        host_to_empty = NONE
        while is_overloaded(work, mode, member.host, slot):
            is_crowded = member.host != NONE and work.host_taken[member.host, slot] > WHOLE_HOST
            victim = _choose_victim(model, work, mode.pool, member.host if is_crowded else host_to_empty, slot)
            if victim == NONE or state.moved_count == MOST_MOVED:
                release(model, work, member)
                return False
            take_out(model, work, victim)
            host = work.members[victim].host
            is_still_on = host != NONE and work.host_taken[host, slot] > 0
            host_to_empty = host if is_still_on and host != member.host else NONE
    return True


@inlined_kernel
def _choose_victim(model: Model, work: Workspace, pool: int, host: int, slot: int) -> int:
    """Choose a member to eject from a slot of the stretch, or NONE.

    The members are looked at in groups of LANES, as a GPU does, until one is in the way. Within that group, a member is
    likelier to go if it frees little more than is lacking, can move easily, and has a low penalty for being missing.

    `host` is the only one to eject from, or NONE for any member in the pool.
    """
    state = work.state[0]
    lacking = max(-work.free[pool, slot], 1)
    position = below(state, state.member_count)
    key = new_key(state)
    victim = NONE
    most_merit = -1
    for seen in range(1, state.member_count + 1):
        member = work.members[position]
        if _is_in_the_way(member, pool, host, state.start + slot):
            mode = model.modes[member.mode]
            # The share of its nodes that is needed, out of ONE. `mobility` is higher the more starts it has, and its
            # penalty has grown with each failure to place it.
            needed_share = min(mode.whole_node_units, lacking) * ONE // mode.whole_node_units
            # `hashed` is a random factor below ONE, drawn anew for each member.
            merit = needed_share * mode.mobility * hashed(key, position) // work.penalties[position]
            if merit > most_merit:
                victim, most_merit = position, merit
        if victim != NONE and seen % LANES == 0:
            break
        position = position + 1 if position + 1 < state.member_count else 0
    return victim

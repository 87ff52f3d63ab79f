"""Keeping count, in the search over packings, of what is taken of the pools, hosts, power caps, storage and links.

A *task* improves one *stretch*, a range of slots, of one packing. The stretch's *members* are the segments inside it,
and a member's `position` is its index in `work.members`. The workspace's slots count from the start of the stretch, and
the model's from the start of the campaign.

- `work.free[row, slot]` is what is left of each capacity. A pool's row is its number, and is counted in *units*, which
  are GPUs. A mode's `power_row` is NONE if no cap can bind.
- A *host* here is a node, or a set of nodes, that segments of one width share. Elsewhere the word means all of a node
  but its GPUs, which is the part whose cost they share. A member's host is NONE if it has nodes of its own.
  `work.host_taken[host, slot]` sums their shares of it, out of WHOLE_HOST. Whole nodes leave the pool either way: for
  the member, or once for the host while any member is on it.
- A *claim* is a mode's demand on a link in the `transfer_slots` before its start or, if that is 0, on a site's storage
  while it runs.

A segment's windows lie on a grid of `stride` slots. It has `start_count` starts from `first_start` on, and each mode
has `length_count` lengths, of which the shortest is `base_strides + 1` strides. No window ends after `due_end`, its
due time rounded up.

`work.state[0]` is the task's one record of running figures, and its `start` and `end` bound the stretch. A mode's
`own_units` are its own GPUs, its `whole_node_units` all GPUs of its `width` nodes, and its `host_share` what it takes
of a host. `model.host_cost` is for one node and slot.
"""

from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.kernels.packing.layout import RELEASE, WHOLE_HOST, Model, Workspace
from pulseplan.solvers.runtime.jit import inlined_kernel, kernel


@inlined_kernel
def set_window(model: Model, member: Record, mode_number: int, host: int, start_index: int, length_index: int) -> None:
    """Give a member a mode, a host and a window, and look up the window's cost and power. No capacity is taken."""
    segment, mode = model.segments[member.segment], model.modes[mode_number]
    member.mode, member.pool, member.host = mode_number, mode.pool, host
    member.start = segment.first_start + start_index * segment.stride
    member.end = min(member.start + (mode.base_strides + length_index + 1) * segment.stride, segment.due_end)
    # From `costs_at` on, a mode's costs form a table with a row for each length and a column for each start.
    member.cost = model.costs[mode.costs_at + length_index * segment.start_count + start_index]
    # From `power_at` on, each length has two entries. The second is for a window that ends at `due_end`: the due time
    # may fall inside its last slot, so it may have to run faster.
    member.power = model.power[mode.power_at + 2 * length_index + int(member.end == segment.due_end)]


@kernel
def set_gene(model: Model, member: Record, gene: Record) -> None:
    """Give a member the mode, host and window of a *gene*, a segment's entry in a packing. It must have a mode."""
    segment = model.segments[member.segment]
    start_index = (gene.start - segment.first_start) // segment.stride
    length_index = (gene.end - gene.start - 1) // segment.stride - model.modes[gene.mode].base_strides
    set_window(model, member, gene.mode, gene.host, start_index, length_index)


@inlined_kernel
def _subtract(row: Array, start: int, end: int, amount: int) -> None:
    """Subtract an amount from the slots of a row, as far as they lie in it."""
    part = row[max(start, 0) : max(end, 0)]
    for index in range(len(part)):
        part[index] -= amount


@kernel
def occupy(model: Model, work: Workspace, member: Record, sign: int) -> None:
    """Take what a member needs within the stretch if `sign` is TAKE (1), or give it back if it is RELEASE (-1).

    It also updates the task's three sums. `cost` is that of the windows and of the hosts that are on. `capacity_price`
    only guides the search: it is the dual price of the members' own GPUs, plus `scarcity`, a flat charge for each GPU
    and slot. `missing_penalty` adds up the penalties of the members that have no window, so taking a window lowers it.
    A penalty belongs to a segment, but is stored in each of its modes, so any of them gives the same figure.
    """
    state, mode = work.state[0], model.modes[member.mode]
    start, end = member.start - state.start, member.end - state.start
    if member.host == NONE:
        _subtract(work.free[mode.pool], start, end, sign * mode.whole_node_units)
    else:
        taken = work.host_taken[member.host]
        for slot in range(max(start, 0), min(end, state.end - state.start)):
            was_off = taken[slot] == 0
            taken[slot] += sign * mode.host_share
            if was_off or taken[slot] == 0:  # the host goes on or off
                work.free[mode.pool, slot] -= sign * mode.whole_node_units
                state.cost += sign * mode.width * model.host_cost[mode.pool, state.start + slot]
    if mode.power_row != NONE:
        _subtract(work.free[mode.power_row], start, end, sign * member.power)
    for number in range(mode.first_claim, mode.end_claim):
        claim = model.claims[number]
        claim_end = start if claim.transfer_slots else end
        _subtract(work.free[claim.row], start - claim.transfer_slots, claim_end, sign * claim.amount)
    dual_price_before = model.dual_price_before[mode.pool]  # [boundary]: of one unit in all slots before it
    state.cost += sign * member.cost
    unit_price = dual_price_before[member.end] - dual_price_before[member.start] + state.scarcity * (end - start)
    state.capacity_price += sign * mode.own_units * unit_price
    state.missing_penalty -= sign * mode.missing_penalty


@inlined_kernel
def release(model: Model, work: Workspace, member: Record) -> None:
    """Take a member out of the packing, which sets its mode to NONE, unless it is out already."""
    if member.mode != NONE:
        occupy(model, work, member, RELEASE)
        member.mode = member.pool = NONE


@inlined_kernel
def is_overloaded(work: Workspace, mode: Record, host: int, slot: int) -> bool:
    """Return whether the pool, the host or the power cap of a mode is exceeded in a slot of the stretch."""
    if work.free[mode.pool, slot] < 0 or (host != NONE and work.host_taken[host, slot] > WHOLE_HOST):
        return True
    return bool(mode.power_row != NONE and work.free[mode.power_row, slot] < 0)


@kernel
def claims_allow(claims: Array, free: Array, mode: Record, start: int, end: int) -> int:
    """Return the slot, at most `end`, until which a mode has its storage if it starts at `start`.

    The result is `start` itself if its data cannot be sent just before then. Slots count from the start of the stretch.
    Callers pass only starts that leave room in the stretch for the mode's longest transfer, its `lead_slots`, so
    `start - claim.transfer_slots` is never negative here.
    """
    for number in range(mode.first_claim, mode.end_claim):
        claim = claims[number]
        for slot in range(start - claim.transfer_slots, start if claim.transfer_slots else end):
            if free[claim.row, slot] < claim.amount:
                end = max(slot, start)
                break
    return end

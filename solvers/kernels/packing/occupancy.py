"""Keeping count, in the search over packings, of what is taken of the pools, hosts, power caps, storage and links.

A *stretch* is the range of slots that one task works on, and its *members* are the segments inside it. `work.free[row,
slot]` is what is left of each capacity there. A *host* is a node that segments share: `work.taken[host, slot]` sums
their shares of it, and it takes capacity from its pool while any is on it. A *claim* is a mode's demand on a site's
storage while it runs, or on a link in the `slots` just before.
"""

from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.kernels.packing.layout import RELEASE, WHOLE_HOST, Model, Workspace
from pulseplan.solvers.runtime.jit import inlined_kernel, kernel


@inlined_kernel
def set_window(model: Model, member: Record, number: int, host: int, index: int, length: int) -> None:
    """Give a member the mode `number`, a host, and a window by the numbers of its start and its length."""
    segment, mode = model.segments[member.segment], model.modes[number]
    member.mode, member.pool, member.host = number, mode.pool, host
    member.start = segment.first_start + index * segment.stride
    member.end = min(member.start + (mode.least + length + 1) * segment.stride, segment.due_end)
    member.cost = model.costs[mode.costs_at + length * segment.starts + index]
    # Each length has two entries. The second is for a window that ends at the due time, and so must run faster.
    member.power = model.power[mode.power_at + 2 * length + int(member.end == segment.due_end)]


@kernel
def set_gene(model: Model, member: Record, gene: Record) -> None:
    """Give a member the mode, host and window of a gene that is not missing."""
    segment = model.segments[member.segment]
    index = (gene.start - segment.first_start) // segment.stride
    length = (gene.end - gene.start - 1) // segment.stride - model.modes[gene.mode].least
    set_window(model, member, gene.mode, gene.host, index, length)


@inlined_kernel
def _subtract(row: Array, start: int, end: int, amount: int) -> None:
    """Subtract an amount from the slots of a row, as far as they lie in it."""
    part = row[max(start, 0) : max(end, 0)]
    for index in range(len(part)):
        part[index] -= amount


@kernel
def occupy(model: Model, work: Workspace, member: Record, sign: int) -> None:
    """Take what a member needs within the stretch, or release it, and update the costs. `sign` is TAKE or RELEASE."""
    state, mode = work.state[0], model.modes[member.mode]
    start, end = member.start - state.start, member.end - state.start
    if member.host == NONE:
        _subtract(work.free[mode.pool], start, end, sign * mode.pool_units)
    else:
        taken = work.taken[member.host]
        for slot in range(max(start, 0), min(end, state.end - state.start)):
            was_off = taken[slot] == 0
            taken[slot] += sign * mode.host_share
            if was_off or taken[slot] == 0:
                work.free[mode.pool, slot] -= sign * mode.pool_units
                state.cost += sign * mode.width * model.host_cost[mode.pool, state.start + slot]
    if mode.power_row != NONE:
        _subtract(work.free[mode.power_row], start, end, sign * member.power)
    for number in range(mode.first_claim, mode.end_claim):
        claim = model.claims[number]
        _subtract(work.free[claim.row], start - claim.slots, start if claim.slots else end, sign * claim.amount)
    price_before = model.price_before[mode.pool]
    state.cost += sign * member.cost
    unit_price = price_before[member.end] - price_before[member.start] + state.scarcity * (end - start)
    state.capacity_price += sign * mode.units * unit_price
    state.missing -= sign * mode.penalty


@inlined_kernel
def release(model: Model, work: Workspace, member: Record) -> None:
    """Take a member out of the packing, unless it is missing."""
    if member.mode != NONE:
        occupy(model, work, member, RELEASE)
        member.mode = member.pool = NONE


@inlined_kernel
def is_overloaded(work: Workspace, mode: Record, host: int, slot: int) -> bool:
    """Return whether the pool, the host or the power cap of a mode is exceeded in a slot of the stretch."""
    if work.free[mode.pool, slot] < 0 or (host != NONE and work.taken[host, slot] > WHOLE_HOST):
        return True
    return bool(mode.power_row != NONE and work.free[mode.power_row, slot] < 0)


@kernel
def claims_allow(claims: Array, free: Array, mode: Record, start: int, end: int) -> int:
    """Return the slot, at most `end`, until which a mode has its storage if it starts at `start`.

    That is `start` itself if its data cannot be sent just before then. Slots count from the start of the stretch.
    """
    for number in range(mode.first_claim, mode.end_claim):
        claim = claims[number]
        for slot in range(start - claim.slots, start if claim.slots else end):
            if free[claim.row, slot] < claim.amount:
                end = max(slot, start)
                break
    return end

"""Finding the cheapest window for one member of a stretch, in the search over packings.

A *task* improves one *stretch*, a range of slots, of one packing. The stretch's *members* are the segments inside it,
and a member's `position` is its index in `work.members`. A *gene* is a segment's mode, window and *host*, the nodes
that it shares with others. A missing segment has the mode NONE, and one with nodes of its own the host NONE. The task
starts from the genes of its *mother*, a row of `batch.parents`.

A segment's windows lie on a grid of `stride` slots. It has `start_count` starts from `first_start` on, and each mode
has `length_count` lengths, of which the shortest is `base_strides + 1` strides. No window ends after `due_end`, its
due time rounded up.

A *price* is a cost plus the search's biases, in fixed point: times ONE. Capacity is counted in *units*, which are GPUs.
A mode pays the dual price for its `own_units`, but the pool must have the `whole_node_units` of its nodes free, unless
its host is on already.

A GPU gives each candidate start to a thread, which walks through its own window. Here one backward pass over the slots
serves all starts. Both compare the same windows, and a tie goes to the first mode, host, start and length.

`work.state[0]` is the task's one record of running figures, and its `start` and `end` bound the stretch. The state's
`price_weight`, `host_weight` and `delay_price` are the biases on the capacity price, on hosts and on later starts, and
its `most_starts` limits the starts compared. `work.free[row, slot]` is what is left of a pool or a power cap, and
`work.host_taken[host, slot]` the shares taken of a host. A mode's *claims* are what it takes of storage and links.
"""

from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.kernels.packing.draws import below, chance, hashed, new_key
from pulseplan.solvers.kernels.packing.layout import (
    BAND_CHANCE,
    BY_PLACE,
    BY_START,
    GUMBEL,
    MOST_HOSTS,
    NO_CROWDING,
    NO_PRICE,
    NO_WINDOW,
    ONE,
    ONE_BITS,
    OPTIONS,
    WHOLE_HOST,
    Batch,
    Model,
    Workspace,
)
from pulseplan.solvers.kernels.packing.occupancy import claims_allow, set_window
from pulseplan.solvers.kernels.packing.prefetch import prefetch
from pulseplan.solvers.runtime.jit import inlined_kernel, kernel

_COSTS_IN_A_LINE = 16  # the costs that one line of the CPU's cache holds


class Starts(NamedTuple):
    """The starts that an insertion compares: `count` of a segment's start indices, from `first` and `step` apart."""

    first: int
    step: int
    count: int  # type: ignore[assignment]


@inlined_kernel
def is_inside(model: Model, state: Record, gene: Record) -> bool:
    """Return whether a gene's window lies in the stretch, with the `lead_slots` in which its data is sent."""
    if gene.mode == NONE or gene.start < state.start or gene.end > state.end:
        return False
    return bool(gene.start - model.modes[gene.mode].lead_slots >= state.start)


@inlined_kernel
def is_member(model: Model, batch: Batch, state: Record, number: int) -> bool:
    """Return whether the task may move a segment, because its window is inside the stretch.

    A missing segment has no window, so it belongs to the stretch that holds `batch.sought`, a slot drawn for it.
    """
    gene = batch.parents[state.mother, number]
    if gene.mode == NONE:
        return bool(state.start <= batch.sought[number] < state.end)
    return is_inside(model, state, gene)


@inlined_kernel
def between_relatives(model: Model, batch: Batch, work: Workspace, segment: Record) -> tuple[int, int]:
    """Return the first slot and the end slot that the stretch and a segment's placed relatives leave it."""
    state = work.state[0]
    ready, limit = state.start, min(state.end, segment.due_end)
    for relative in range(segment.first_parent, segment.end_child):  # its parents, then from `first_child` its children
        number = model.relatives[relative]
        if is_member(model, batch, state, number):
            # `state.child` is no relative, but the row of `batch.children` to which the task writes its packing.
            # `batch.positions[row, segment]` is that segment's index in `work.members`.
            member = work.members[batch.positions[state.child, number]]
            mode, start, end = member.mode, member.start, member.end
        else:
            gene = batch.parents[state.mother, number]
            mode, start, end = gene.mode, gene.start, gene.end
        if mode != NONE and relative < segment.first_child:
            ready = max(ready, end)
        elif mode != NONE:
            limit = min(limit, start)
    return ready, limit


@kernel
def find_window(
    model: Model, batch: Batch, work: Workspace, position: int, first: int, last: int, crowding: int
) -> bool:
    """Give a member that is out its cheapest window with a start from `first` to `last`. Return whether there is one.

    No capacity is taken yet. Unless `crowding` is NO_CROWDING, the window may take capacity that others hold, at that
    price for each unit and slot.
    """
    state, member = work.state[0], work.members[position]
    segment = model.segments[member.segment]
    state.insertions += 1
    ready, limit = between_relatives(model, batch, work, segment)
    least_price = NO_PRICE
    best = (0, 0, 0, 0)  # the mode, the host, the start index and the length index
    for mode_number in range(segment.first_mode, segment.end_mode):
        mode = model.modes[mode_number]
        # A window may be cut short by the segment's own due time, but not by a child or the stretch.
        shortest = 1 if limit == segment.due_end else (mode.base_strides + 1) * segment.stride
        earliest, latest = max(first, ready, state.start + mode.lead_slots), min(last, limit - shortest)
        starts = _sample_starts(state, segment, member.start, earliest, latest)
        if starts.count <= 0:
            continue
        first_host, hosts = _sample_hosts(state, mode, member.host, starts.count)
        key = new_key(state) if state.noise else 0
        last_start = segment.first_start + (starts.first + (starts.count - 1) * starts.step) * segment.stride
        scan_start = segment.first_start + starts.first * segment.stride - state.start
        scan_end = min(limit, last_start + (mode.base_strides + mode.length_count) * segment.stride) - state.start
        _prefetch_costs(model.costs, segment, mode, starts)
        has_tried_unused = False
        for host in range(first_host, first_host + hosts):
            if host != NONE and not state.noise and _is_unused(work.host_taken[host, scan_start:scan_end]):
                if has_tried_unused:
                    continue  # unused hosts are alike, and the first wins a tie
                has_tried_unused = True
            _scan_slots(model, work, mode, host, scan_start, scan_end, crowding)
            for turn in range(starts.count):
                start_index = starts.first + turn * starts.step
                bias = state.delay_price * mode.own_units * start_index * segment.stride
                if state.noise:  # only the ants of `aco` have noise
                    # The host may be NONE, which is -1, so 1 is added to keep the place from being negative.
                    bias += _ant_bias(model, batch, state, member.segment, mode_number + host + 1, start_index, key)
                price, length_index = _best_length(
                    model, work, segment, mode, start_index, bias, least_price, crowding == NO_CROWDING
                )
                if length_index != NONE:
                    least_price, best = price, (mode_number, host, start_index, length_index)
    if least_price < NO_PRICE:
        best_mode, best_host, best_start_index, best_length_index = best
        set_window(model, member, best_mode, best_host, best_start_index, best_length_index)
    return least_price < NO_PRICE


@kernel
def _sample_starts(state: Record, segment: Record, old_start: int, earliest: int, latest: int) -> Starts:
    """Return the starts from `earliest` to `latest`.

    If there are too many, it returns a coarse grid over all of them or else a band of adjacent ones. The sample holds
    `old_start`, or the start nearest to it.
    """
    if latest < segment.first_start:
        return Starts(0, 1, 0)
    # From here on these are offsets from the first start, and then start indices.
    first, last = max(earliest - segment.first_start, 0), latest - segment.first_start
    old = old_start - segment.first_start
    if segment.stride > 1:
        first, last = (first + segment.stride - 1) // segment.stride, last // segment.stride
        old = max(old, 0) // segment.stride
    last = min(last, segment.start_count - 1)
    count = last - first + 1
    if count <= state.most_starts:
        return Starts(first, 1, count)
    old = min(max(old, first), last)
    if state.moved_count and chance(state, BAND_CHANCE):  # a band only in a move, and not while a stretch is built
        first = min(max(old - below(state, state.most_starts), first), last + 1 - state.most_starts)
        return Starts(first, 1, state.most_starts)
    step = (count + state.most_starts - 1) // state.most_starts
    first += (old - first) % step
    return Starts(first, step, (last - first) // step + 1)


@kernel
def _sample_hosts(state: Record, mode: Record, old_host: int, starts: int) -> tuple[int, int]:
    """Return the first host to compare and their number: all, or a band that half the time holds `old_host`."""
    if mode.host_count == 0:
        return NONE, 1  # a mode that does not share has one choice, which is no host
    # The pairs of a host and a start are limited, so fewer starts allow more hosts.
    count = MOST_HOSTS * state.most_starts // starts
    if mode.host_count <= count:
        return mode.first_host, mode.host_count
    centre = old_host - mode.first_host
    if chance(state, ONE // 2) or not 0 <= centre < mode.host_count:
        centre = below(state, mode.host_count)
    return mode.first_host + min(max(centre - below(state, count), 0), mode.host_count - count), count


@inlined_kernel
def _prefetch_costs(costs: Array, segment: Record, mode: Record, starts: Starts) -> None:
    """Fetch the windows' costs while the slots are scanned. A large campaign's table is far beyond the caches."""
    span = (starts.count - 1) * starts.step
    for length_index in range(mode.length_count):
        # A mode's costs have a row for each length and a column for each start.
        first = mode.costs_at + length_index * segment.start_count + starts.first
        for entry in range(first, first + span, max(starts.step, _COSTS_IN_A_LINE)):
            prefetch(costs, entry)
        prefetch(costs, first + span)


@kernel
def _is_unused(taken: Array) -> bool:
    """Return whether nothing is taken of a host in any of these slots."""
    shares = 0
    for slot in range(len(taken)):
        shares |= taken[slot]
    return shares == 0


@inlined_kernel
def _scan_slots(model: Model, work: Workspace, mode: Record, host: int, start: int, end: int, crowding: int) -> None:
    """Fill `work.price_from` and `work.reach` for a mode on one host. Slots count from the start of the stretch.

    A window's price for capacity, hosts and crowding is then `price_from[start] - price_from[end]`, and it fits if it
    ends by `reach[start]`.

    The capacity price is the dual price, of which `dual_price_before` has the prefix sums, plus `scarcity`, a flat
    charge for each unit and slot. A host costs only in slots in which it is off so far, and has room while its shares
    add up to at most WHOLE_HOST.
    """
    state = work.state[0]
    free = work.free[mode.pool, start:end]
    price_from = work.price_from[start:]
    reach = work.reach[start:]
    dual_price_before = model.dual_price_before[mode.pool, state.start + start :]
    weight = state.price_weight * mode.own_units
    whole_node_units = mode.whole_node_units
    scarcity_price = weight * state.scarcity
    host_weight = state.host_weight * mode.width
    forces = crowding != NO_CROWDING
    until = end
    other_price = 0  # all but the dual price, summed over the slots from this one on
    price_from[end - start] = -weight * dual_price_before[end - start]
    for slot in range(end - start - 1, -1, -1):
        other_price += scarcity_price
        lacking = max(whole_node_units - free[slot], 0)
        if host != NONE:
            taken = work.host_taken[host, start + slot]
            if taken == 0:
                other_price += host_weight * model.host_cost[mode.pool, state.start + start + slot]
            else:
                lacking = mode.own_units if taken + mode.host_share > WHOLE_HOST else 0
        if forces:
            other_price += crowding * lacking
        elif lacking:
            until = start + slot
        price_from[slot], reach[slot] = other_price - weight * dual_price_before[slot], until


@inlined_kernel
def _best_length(
    model: Model,
    work: Workspace,
    segment: Record,
    mode: Record,
    start_index: int,
    bias: int,
    least_price: int,
    needs_power: bool,
) -> tuple[int, int]:
    """Return the price and the index of the best length for one start. The index is NONE unless it beats `least_price`.

    With `needs_power`, the window must also fit under the power cap. A cost of NO_WINDOW means that the work does not
    fit.
    """
    origin = work.state[0].start
    start, due_end = segment.first_start + start_index * segment.stride - origin, segment.due_end - origin
    reach = work.reach[start]
    best = NONE
    if mode.end_claim > mode.first_claim:
        longest = (mode.base_strides + mode.length_count) * segment.stride
        reach = claims_allow(model.claims, work.free, mode, start, min(reach, start + longest))
    bias += work.price_from[start]
    end = start + mode.base_strides * segment.stride
    spare_power = NO_WINDOW  # the largest 32-bit number, here as the start of a minimum
    checked = start
    for length_index in range(mode.length_count):
        if end >= due_end:
            break
        end = min(end + segment.stride, due_end)
        if end > reach:
            break
        cost = model.costs[mode.costs_at + length_index * segment.start_count + start_index]
        price = cost * ONE + bias - work.price_from[end]
        if price < least_price and cost != NO_WINDOW:
            if needs_power and mode.power_row != NONE:
                # Each length has two entries. The second is for a window that ends at `due_end`: the due time may fall
                # inside its last slot, so it may have to run faster.
                power = model.power[mode.power_at + 2 * length_index + int(end == due_end)]
                while checked < end:  # only as far as needed, and each slot once
                    spare_power = min(spare_power, work.free[mode.power_row, checked])
                    checked += 1
                if spare_power < power:
                    continue
            least_price, best = price, length_index
    return least_price, best


@inlined_kernel
def _ant_bias(model: Model, batch: Batch, state: Record, number: int, place: int, start_index: int, key: int) -> int:
    """Return what an ant adds to the price of a start: its aversion to options with little pheromone, and noise.

    With Gumbel noise, taking the least price draws each option in proportion to its weight, as a roulette wheel does.

    An ant makes two decisions, each binned into OPTIONS: the start, and the `place`, a number made of the mode and the
    host.
    """
    segment, aversion = model.segments[number], batch.aversion[number]
    start_option = start_index * OPTIONS // segment.start_count
    aversion_cost = aversion[BY_START, start_option] + aversion[BY_PLACE, place % OPTIONS]
    # `size` is the segment's typical cost, and `noise` a share of it out of ONE * ONE. The quantiles are times ONE.
    spread = (segment.size * state.noise) >> (2 * ONE_BITS)
    return int(aversion_cost * ONE - spread * model.quantiles[GUMBEL, hashed(key, start_index)])

"""The Lagrangian subproblem: each segment's cheapest window when capacity has a price instead of a limit.

It also measures what those windows use, for the subgradient. Each segment keeps at most one parent, so precedence is a
forest, which is solved by dynamic programming from the leaves. *Cuts* price the other parents and further constraints,
by *surcharges* that depend on a window's start or on its end.

Capacity is counted in *units*, which are GPUs. The table of costs has an entry for each length and each start of a
mode, with starts `stride` slots apart. A *pick* is the entry that a segment chooses. If the stride is above 1, an entry
stands for several windows, and the pick holds only the slots that they all have in common.

`table.ranges` gives each segment a number of `starts`, from `first_start` on and `stride` slots apart.
`table.tabulated_modes` gives each mode a number of `lengths`, in the shortest of which the last slot is `least` strides
after the first. From its `at` on, a mode's entries in `table.costs` have a row for each length and a column for each
start. A mode pays the capacity price for its `priced_units`: all its units, or 0 if it is so short that an entry's
windows may have no slot in common. A range's `parent` is the one parent that the segment keeps, or NONE, and its `at`
is where its starts begin in `choices.onward`.

A *curve* holds the operating points and watts that several modes have in common. A mode takes `gpus` GPUs on each of
`width` nodes. A pick's `mode` is NONE if the segment has no window, and its `cost` includes its descendants.
`table.spare_w` is the watts under the cap, and `table.derating_w` what warm air takes off a GPU's limit.
"""

import math
from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import NONE, Array, Problem, Record, record
from pulseplan.solvers.kernels.placing.windows import point_at_pace
from pulseplan.solvers.kernels.windows.costs import end_point_under_cap, end_point_under_heat, host_share
from pulseplan.solvers.kernels.windows.layout import Prices, Surcharges, Table
from pulseplan.solvers.runtime.jit import entry_point, inlined_kernel, kernel

ONWARD = record(cost="f8", index="i8")


class Choices(NamedTuple):
    """The prices that `choose` reads, and the arrays that it writes."""

    capacity_price_before: Array  # [pool, boundary]: the price of one unit of capacity in all slots before it
    surcharges: Surcharges
    onward: Array  # ONWARD, by start: the best start from this one on, and its cost with all descendants
    picks: Array  # [segment] PICK


class Usage(NamedTuple):
    """The capacity, power and hosts that the picks take, by [pool, slot]."""

    units: Array
    power_w: Array
    hosts: Array  # the shares of hosts that are charged to segments which share nodes


@entry_point
def choose(problem: Problem, table: Table, choices: Choices, trees: Array, work_rows: Array) -> tuple[float, int]:
    """Write the cheapest windows of the segments in `trees` into `choices.picks`.

    `trees` lists the segments of whole precedence trees, parents first. `work_rows` is two rows of working memory.
    Returns the total cost, dual prices included, and the number of trees left out of it because they have no
    windows.
    """
    for position in range(len(trees) - 1, -1, -1):
        _price_starts(problem, table, choices, trees[position], work_rows[0], work_rows[1])
    total, infeasible_trees = 0.0, 0
    for number in trees:
        span, pick = table.ranges[number], choices.picks[number]
        pick.mode = NONE
        pick.cost = math.inf
        index = 0
        if span.parent != NONE:
            parent = choices.picks[span.parent]
            # An index of `span.starts` is past the last start: a segment whose parent has no window gets none either.
            index = span.starts if parent.mode == NONE else _index_from(span, parent.end)
        if index < span.starts and choices.onward[span.at + index].cost < math.inf:
            _pick_length(problem, table, choices, number, choices.onward[span.at + index].index)
        if span.parent == NONE:
            total += 0.0 if pick.mode == NONE else pick.cost
            infeasible_trees += pick.mode == NONE
    return total, infeasible_trees


@kernel
def _index_from(span: Record, slot: int) -> int:
    """Return the number of a segment's first start that may lie at or after `slot`."""
    return int(max(slot - span.first_start, 0) // span.stride)


@kernel
def _children_cost(problem: Problem, table: Table, onward: Array, number: int, end: int) -> float:
    """Return the least cost of a segment's descendants if it ends at `end`."""
    cost = 0.0
    # From `first_child` up to `end_child`, `problem.relatives` lists the numbers of the segment's children.
    for relative in range(problem.segments[number].first_child, problem.segments[number].end_child):
        span = table.ranges[problem.relatives[relative]]
        # A child with several parents counts only under the one that it keeps.
        if span.parent == number:
            index = _index_from(span, end)
            cost += onward[span.at + index].cost if index < span.starts else math.inf
    return cost


@inlined_kernel
def _least_lateness(segment: Record, end: int, tolerance: float) -> float:
    """Return the slots by which a segment is certain to be late, if the slot in which it finishes is `end - 1`."""
    finish = max(end - 1.0, segment.earliest + segment.least_length)
    # Replay forgives a little on the start, on the work and on the deadline.
    return float(max(finish - 3 * tolerance - segment.deadline, 0.0))


@inlined_kernel
def _start_surcharge(surcharges: Surcharges, span: Record, tabulated: Record, start: int) -> float:
    """Return the part of a window's surcharges that depends on its start."""
    running_before, started_before = surcharges.running_before, surcharges.started_before
    offset = min(start - span.first_start, span.slots)
    surcharge = 0.0
    if len(running_before) > 0:
        surcharge -= running_before[tabulated.cells_at + offset]
    if len(started_before) > 0:
        surcharge += started_before[span.cells_at + span.slots] - started_before[span.cells_at + offset]
    return surcharge


@inlined_kernel
def _end_surcharge(
    surcharges: Surcharges, segment: Record, span: Record, tabulated: Record, end: int, tolerance: float
) -> float:
    """Return the part of a window's surcharges that depends on its end."""
    running_before, unfinished_before = surcharges.running_before, surcharges.unfinished_before
    offset = min(end - span.first_start, span.slots)
    surcharge = 0.0
    if len(running_before) > 0:
        surcharge += running_before[tabulated.cells_at + offset]
    if len(unfinished_before) > 0:
        surcharge += unfinished_before[span.cells_at + offset] - unfinished_before[span.cells_at]
    lateness = _least_lateness(segment, end, tolerance)
    if lateness > 0:
        surcharge += segment.weight * (surcharges.late_price + surcharges.lateness_price * lateness)
    return surcharge


@kernel
def _price_starts(problem: Problem, table: Table, choices: Choices, number: int, least: Array, ending: Array) -> None:
    """Fill `choices.onward` for a segment whose children are done. `least` and `ending` are working memory."""
    segment, span = problem.segments[number], table.ranges[number]
    starts = span.starts
    stride = span.stride
    surcharges = choices.surcharges
    onward = choices.onward[span.at : span.at + span.starts]
    for index in range(starts):
        onward[index].cost, onward[index].index = math.inf, index
    for mode in range(segment.first_mode, segment.end_mode):
        tabulated = table.tabulated_modes[mode]
        capacity_price_before = choices.capacity_price_before[problem.modes[mode].pool]
        # A window's capacity price is a difference of prefix sums. `ending` takes the part that depends on its end,
        # with the cost of the descendants, and the part for its start is subtracted last.
        for index in range(starts + tabulated.lengths - 1):
            end = min(span.first_start + (tabulated.least + index) * stride + 1, problem.slots)
            ending[index] = tabulated.priced_units * capacity_price_before[end]
            ending[index] += _end_surcharge(surcharges, segment, span, tabulated, end, table.tolerance)
            if segment.end_child > segment.first_child:
                ending[index] += _children_cost(problem, table, choices.onward, number, end)
        for index in range(starts):
            least[index] = math.inf
        for length_index in range(tabulated.lengths):
            _lower(least[:starts], table.costs[tabulated.at + length_index * starts :], ending[length_index:])
        for index in range(starts):
            start = min(span.first_start + index * stride + stride - 1, problem.slots)
            cost = least[index] - tabulated.priced_units * capacity_price_before[start]
            onward[index].cost = min(onward[index].cost, cost + _start_surcharge(surcharges, span, tabulated, start))
    # A segment may also start later, so each start takes the best of those from it on.
    for index in range(starts - 2, -1, -1):
        if onward[index + 1].cost < onward[index].cost:
            onward[index] = onward[index + 1]


@kernel
def _lower(least: Array, costs: Array, ending: Array) -> None:
    """Lower each start's `least` cost to that of one length: its entry's cost plus the part for its end."""
    for index in range(len(least)):
        cost = costs[index] + ending[index]
        least[index] = cost if cost < least[index] else least[index]


@kernel
def _pick_length(problem: Problem, table: Table, choices: Choices, number: int, index: int) -> None:
    """Pick the segment's cheapest mode and length for the start with the given index."""
    segment = problem.segments[number]
    span = table.ranges[number]
    pick = choices.picks[number]
    first = span.first_start + index * span.stride
    # For example, with a stride of 4, a `first` of 8 and a length of 2 strides, the entry's windows start in slots 8 to
    # 11 and last at least into slot 16. All of them hold slots 11 to 16, so the pick's start is 11 and its end 17.
    pick.start = min(first + span.stride - 1, problem.slots)
    for mode in range(segment.first_mode, segment.end_mode):
        tabulated = table.tabulated_modes[mode]
        capacity_price_before = choices.capacity_price_before[problem.modes[mode].pool]
        for length_index in range(tabulated.lengths):
            entry = tabulated.at + length_index * span.starts + index
            end = min(first + (tabulated.least + length_index) * span.stride + 1, problem.slots)
            cost = table.costs[entry] + tabulated.priced_units * (
                capacity_price_before[end] - capacity_price_before[pick.start]
            )
            cost += _start_surcharge(choices.surcharges, span, tabulated, pick.start)
            cost += _end_surcharge(choices.surcharges, segment, span, tabulated, end, table.tolerance)
            cost += _children_cost(problem, table, choices.onward, number, end)
            if cost < pick.cost:
                pick.cost = cost
                pick.mode = mode
                pick.end = end
                pick.entry = entry
    pick.lateness = _least_lateness(segment, pick.end, table.tolerance)


@entry_point
def measure(problem: Problem, table: Table, prices: Prices, picks: Array, usage: Usage, with_power: bool) -> None:
    """Add what the picks take to `usage`: their units and, if `with_power`, their power and hosts.

    Power and hosts are estimates, which steer the prices and prove nothing.
    """
    for pick in picks:
        if pick.mode == NONE:
            continue
        mode, tabulated = problem.modes[pick.mode], table.tabulated_modes[pick.mode]
        for slot in range(pick.start, pick.end):
            usage.units[mode.pool, slot] += tabulated.priced_units
        curve = table.curves[tabulated.curve]
        work_left = mode.work
        # The multiplier on the work that gave this entry its cost, for one GPU. It says which point each slot takes.
        pace = table.paces[tabulated.curve, table.pace_of[pick.entry]] / mode.gpus
        for slot in range(pick.start, pick.end if with_power else pick.start):
            # A curve's points are in order of watts. The cap and then the heat cut off the highest, which leaves those
            # from `curve.first_point` up to, but not including, `end_point`.
            end_point = end_point_under_cap(problem.points, curve, table.spare_w[problem.pools[mode.pool].site, slot])
            end_point = end_point_under_heat(problem.points, curve, table.derating_w[mode.pool, slot], end_point)
            tariff = prices.tariff[mode.pool, slot]
            point = problem.points[point_at_pace(problem.points, curve.first_point, end_point, tariff, pace)]
            # The last slot counts only for the share that the remaining work takes.
            node_slots = mode.width * (min(max(work_left / point.speed, 0.0), 1.0) if slot == pick.end - 1 else 1.0)
            work_left -= point.speed
            # `host_w` is what a host draws above idle. A curve `shares` if its modes leave room on a node for other
            # segments. Its `host_share` is then their part of the node's GPUs, and otherwise 1.
            node_w = mode.gpus * (point.gpu_w - curve.gpu_idle_w) + curve.host_w * curve.host_share
            usage.power_w[mode.pool, slot] += node_slots * node_w
            if curve.shares:
                # The segment is charged for that same part, or for the whole host where the host's price is negative.
                usage.hosts[mode.pool, slot] += node_slots * host_share(prices, curve, slot)

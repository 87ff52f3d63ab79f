"""Filling the table of window costs, in which each entry is a Lagrangian lower bound for one mode in one window.

For any *pace* (the multiplier on the work), `pace * work` plus each slot's least `cost - pace * speed` is a lower bound
on a window's cost. The bound is concave in the pace, so hill climbing from the neighbouring window's pace finds the
highest in a few steps.

Modes whose nodes cost the same for each unit of work share a *curve*, and with it the prefix sums of those slot terms.
A curve's operating points are in order of power, so heat and the cap allow those before some *end point*. A point is
*steady* if heat allows it for a whole slot.

`table.ranges` gives each segment a number of `starts`, from `first_start` on and `stride` slots apart.
`table.tabulated_modes` gives each mode a number of `lengths`, in the shortest of which the last slot is `least` strides
after the first. From its `at` on, a mode's entries in `table.costs` have a row for each length and a column for each
start. A segment must finish by `due`, and its `end` is that rounded up.

A mode takes `gpus` GPUs on each of `width` nodes. A curve's `steady_w` is the most that heat lets a GPU draw in the
coolest air. `prices` has, by [pool, slot], the cost of a watt (`tariff`), of an idle GPU (`idle`) and of a host that is
on (`host`, or `shared_host` for a curve that `shares` nodes). `table.paces` lists each curve's paces, and
`table.pace_of` gets the column that gave each entry. Another thread sets `halt[0]` to cut the work short.
"""

import math
from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import Array, Problem, Record, record
from pulseplan.solvers.kernels.windows.layout import Prices, Table
from pulseplan.solvers.runtime.jit import entry_point, kernel

# Prefix sums of the most work in whole slots, of the most in parts of slots, and of the slots with no steady point.
REACH = record(whole="f8", part="f8", barred="i8")
_ROUNDING = 2.0**-23  # the relative precision of float32: costs are lowered by it so that they stay lower bounds


class Sums(NamedTuple):
    """Prefix sums for one node on one curve, over the slots from the curve's first to each boundary."""

    whole: Array  # [boundary, pace]: of the least `cost - pace * speed` of running for the whole slot
    part: Array  # [boundary, pace]: likewise for any part of the slot, or none
    reach: Array  # [boundary] REACH


@kernel
def host_share(prices: Prices, curve: Record, slot: int) -> float:
    """Return the share of a host that a segment pays for: its part of the node, or all if the price is negative."""
    return float(curve.host_share) if prices.host[curve.pool, slot] >= 0 else 1.0


@kernel
def end_point_under_cap(points: Array, curve: Record, spare_w: float) -> int:
    """Return the end of the curve's points at which a segment draws at most `spare_w` above idle.

    A curve's `width` is 0 if the cap never holds its modes back, and then all points are allowed.
    """
    end_point: int = curve.end_point
    while end_point > curve.first_point and curve.width > 0:
        if curve.width * (curve.gpus * (points[end_point - 1].gpu_w - curve.gpu_idle_w) + curve.host_w) <= spare_w:
            break
        end_point -= 1
    return end_point


@kernel
def end_point_under_heat(points: Array, curve: Record, derating_w: float, end_point: int) -> int:
    """Return the end of the steady points before `end_point`, in air that costs a GPU `derating_w` of its watts."""
    while end_point > curve.first_point and points[end_point - 1].gpu_w > curve.steady_w - derating_w:
        end_point -= 1
    return end_point


@entry_point
def tabulate(problem: Problem, table: Table, prices: Prices, sums: Sums, modes: Array, halt: Array) -> bool:
    """Fill `table.costs` and `table.pace_of` for the given modes, and return False if `halt` cut that short.

    `modes` should be grouped by curve, since the prefix sums are recomputed whenever it changes. `sums` is working
    memory.
    """
    summed_curve = -1
    for number in modes:
        if halt[0]:
            return False
        if table.tabulated_modes[number].curve != summed_curve:
            summed_curve = table.tabulated_modes[number].curve
            _sum_curve(problem, table, prices, sums, summed_curve)
        tabulated = table.tabulated_modes[number]
        _fill_mode(table, sums, problem.segments[tabulated.segment], problem.modes[number], tabulated)
    return True


@kernel
def _sum_curve(problem: Problem, table: Table, prices: Prices, sums: Sums, number: int) -> None:
    """Fill `sums` for one curve."""
    curve, paces = table.curves[number], table.paces[number, : table.pace_counts[number]]
    pool, site = curve.pool, problem.pools[curve.pool].site
    for slot in range(curve.first_slot, curve.end_slot):
        row = slot - curve.first_slot
        whole, part = sums.whole[row + 1], sums.part[row + 1]
        end_point = end_point_under_cap(problem.points, curve, table.spare_w[site, slot])
        end_steady = end_point_under_heat(problem.points, curve, table.derating_w[pool, slot], end_point)
        is_barred = end_steady == curve.first_point
        for column in range(len(paces)):
            whole[column], part[column] = 0.0 if is_barred else math.inf, 0.0
        host = prices.shared_host[pool, slot] if curve.shares else prices.host[pool, slot]
        # The part of a node's cost that is the same at every point: its host, less what its GPUs cost when idle.
        base = host * host_share(prices, curve, slot) - curve.gpus * prices.idle[pool, slot]
        whole_speed = part_speed = 0.0
        # Unless `heat_binds_parts`, a point that is too hot for a whole slot may still run for part of one.
        for index in range(curve.first_point, end_steady if table.heat_binds_parts else end_point):
            point = problem.points[index]
            cost = base + prices.tariff[pool, slot] * curve.gpus * point.gpu_w
            if index < end_steady:
                whole_speed = max(whole_speed, point.speed)
                _lower(whole, paces, cost, point.speed)
            part_speed = max(part_speed, point.speed)
            _lower(part, paces, cost, point.speed)
        _add(whole, sums.whole[row], len(paces))
        _add(part, sums.part[row], len(paces))
        before, after = sums.reach[row], sums.reach[row + 1]
        after.whole, after.part = before.whole + whole_speed, before.part + part_speed
        after.barred = before.barred + is_barred


@kernel
def _lower(least: Array, paces: Array, cost: float, speed: float) -> None:
    """Lower each pace's `least` to this point's `cost - pace * speed`."""
    for column in range(len(paces)):
        net = cost - paces[column] * speed
        least[column] = net if net < least[column] else least[column]


@kernel
def _add(row: Array, before: Array, columns: int) -> None:
    for column in range(columns):
        row[column] += before[column]


@kernel
def _fill_mode(table: Table, sums: Sums, segment: Record, mode: Record, tabulated: Record) -> None:
    """Fill the entries of one mode.

    In a coarse table an entry stands for several windows, whose starts and ends lie within one stride. All of those
    windows run from slot `sure` up to `last`, and may use the slots from `first` to `end`. Slots count from the curve's
    first.
    """
    span = table.ranges[tabulated.segment]
    origin = table.curves[tabulated.curve].first_slot
    reach = sums.reach
    paces = table.paces[tabulated.curve]
    top = table.pace_counts[tabulated.curve] - 1
    work = mode.work
    tolerance = table.tolerance * mode.top_speed
    stride = span.stride
    due_end = span.end - origin
    late_after = segment.late_after + table.tolerance - origin
    late_cost = segment.late_cost / mode.width  # for one node, as the sums are
    column = top
    for length_index in range(tabulated.lengths):
        for start_index in range(span.starts):
            entry = tabulated.at + length_index * span.starts + start_index
            first = span.first_start + start_index * stride - origin
            last = first + (tabulated.least + length_index) * stride
            sure, end = min(first + stride - 1, last), min(last + stride, due_end)
            table.costs[entry] = math.inf
            # There is no window if it would pass the due time, or run right through a slot with no steady point.
            if last >= end or reach[last].barred > reach[sure].barred:
                continue
            overdue = span.end - span.due if end == due_end else 0.0  # the share of the last slot that is too late
            most_work = reach[sure].part - reach[first].part + reach[last].whole - reach[sure].whole
            most_work += reach[end].part - reach[last].part - overdue * (reach[end].part - reach[end - 1].part)
            if most_work < work - tolerance:
                continue
            # The work takes until `soonest` even at top speed. If that is late, the charge until then is certain.
            soonest = max(first + (work - tolerance) / mode.top_speed, float(last))
            charged_from = max(soonest, late_after)
            # Running on from there is charged too. This is the share of the last slot for which it could.
            optional = min(max(end - overdue - charged_from, 0.0), 1.0 - overdue)
            # Climb from the last entry's pace: upwards, or downwards if the first step up does not gain.
            best = -math.inf
            trial = column
            first_column = column
            step = 1 if column < top else -1
            while 0 <= trial <= top:
                # The slots from `sure` to `last` are used whole. The slots around them may be used in part, or not at
                # all.
                bound = paces[trial] * work - abs(paces[trial]) * tolerance
                bound += sums.whole[last, trial] - sums.whole[sure, trial] + sums.part[end, trial]
                bound -= sums.part[last, trial] + overdue * (sums.part[end, trial] - sums.part[end - 1, trial])
                if stride > 1:
                    bound += sums.part[sure, trial] - sums.part[first, trial]
                if optional > 0:  # the bound gains from that share only what is left after the charge
                    bound += optional * min(sums.part[end - 1, trial] - sums.part[end, trial], late_cost)
                if bound > best:
                    best, column = bound, trial
                elif step > 0 and column == first_column:
                    step = -1
                else:
                    break
                trial = column + step
            cost = (best + late_cost * max(soonest - late_after, 0.0)) * mode.width
            table.costs[entry], table.pace_of[entry] = cost - _ROUNDING * abs(cost), column

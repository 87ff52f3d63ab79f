"""Placing one segment as `scratch.wish` asks. Each function returns the value added, or FAILED."""

import math

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import (
    FREE,
    INLET_C,
    NONE,
    Ledger,
    Placements,
    Problem,
    Record,
    Scratch,
)
from pulseplan.solvers.kernels.bits import NO_BITS, bit_of, fill_row
from pulseplan.solvers.kernels.ledger import STRIKE, book
from pulseplan.solvers.placing.earliest import place_earliest
from pulseplan.solvers.placing.fitting import FAILED, fit
from pulseplan.solvers.placing.nodes import choose_nodes, chosen_until, find_free
from pulseplan.solvers.placing.windows import find_window, point_at_pace

EARLY_ON_TIES = 1e-6  # a haste too small to outweigh any real cost
_MOST_WINDOWS = 4


@kernel
def reset_wish(wish: Record, earliest: int, limit: int, due: float) -> None:
    """The plainest wish: start at once, on the coolest nodes."""
    wish.earliest = wish.first_start = wish.last_start = earliest
    wish.limit, wish.last_resort, wish.due = limit, limit - 1, due
    wish.pace = wish.host_weight = 1.0
    wish.jitter = wish.rent = wish.haste = wish.caution = wish.clock_mhz = 0.0
    wish.margin_k = wish.most_w = math.inf
    wish.effort = 0
    wish.mode = wish.rack = wish.greed = wish.rule = NONE
    wish.snug = wish.stretch = wish.sprint = False


@kernel
def place_in_window(problem: Problem, ledger: Ledger, placed: Placements, scratch: Scratch, number: int) -> float:
    """Book the cheapest window that meets the due time."""
    wish, window = scratch.wish[0], scratch.window[0]
    starts = wish.last_start - wish.first_start + 1
    for index in range(starts):
        scratch.lane[index].barred = False
    for attempt in range(_MOST_WINDOWS):
        if not find_window(problem, ledger, scratch, number):
            break
        for _ in range(1 if wish.margin_k == math.inf and not wish.snug and wish.greed == NONE else 2):
            value = _take_window(problem, ledger, placed, scratch, number)
            if value != FAILED:
                return value
            wish.margin_k, wish.snug, wish.greed, wish.rack = math.inf, False, NONE, NONE
        # Heat spoils neighbouring starts too, so each failure bars a wider stretch.
        radius = attempt * (window.end - window.start) // 2
        centre = window.start - wish.first_start
        for index in range(max(centre - radius, 0), min(centre + radius + 1, starts)):
            scratch.lane[index].barred = True
    return FAILED


@kernel
def place(problem: Problem, ledger: Ledger, placed: Placements, scratch: Scratch, number: int) -> float:
    """Book the cheapest window that meets the due time, or failing that the earliest start at top speed."""
    value = place_in_window(problem, ledger, placed, scratch, number)
    if value != FAILED:
        return value
    wish = scratch.wish[0]
    wish.margin_k, wish.snug, wish.greed = math.inf, False, NONE
    value = place_earliest(problem, ledger, placed, scratch, number)
    spot = placed.spots[number]
    if value == FAILED or problem.by_finish or spot.finish > wish.due:
        return value
    # The estimates missed this start. It is in time, so there is no need to run flat out.
    mode = spot.mode
    book(problem, ledger, placed, scratch, number, STRIKE)
    end = min(wish.limit, spot.start + problem.segments[number].most_slots) if wish.stretch else spot.end
    end = chosen_until(
        ledger.fits, scratch.masks, problem.modes[mode], problem.pools[problem.modes[mode].pool], spot.end, end
    )
    value = fit(problem, ledger, placed, scratch, number, min(float(end), wish.due), problem.by_finish)
    return value if value != FAILED else place_earliest(problem, ledger, placed, scratch, number)


@kernel
def _take_window(problem: Problem, ledger: Ledger, placed: Placements, scratch: Scratch, number: int) -> float:
    wish, window, spot = scratch.wish[0], scratch.window[0], placed.spots[number]
    mode = problem.modes[window.mode]
    pool = problem.pools[mode.pool]
    spot.mode, spot.start, spot.end = window.mode, window.start, window.end
    if window.anchor == NONE:
        find_free(ledger.fits, scratch.masks, mode, pool, window.start, window.end)
    else:
        fill_row(scratch.masks, FREE, pool.end_word - pool.first_word, NO_BITS)
        scratch.masks[FREE, (window.anchor - pool.first_node) >> 6] = bit_of(window.anchor - pool.first_node)
    least_tariff, warm_slot = math.inf, window.start
    for slot in range(window.start, window.end):
        least_tariff = min(least_tariff, problem.tariff[pool.site, slot])
        if ledger.air[slot, INLET_C, pool.first_rack] > ledger.air[warm_slot, INLET_C, pool.first_rack]:
            warm_slot = slot
    hottest = point_at_pace(problem.points, mode.first_point, mode.end_point, least_tariff, window.pace)
    choose_nodes(problem, ledger, placed, scratch, number, problem.points[hottest].load_w, warm_slot)
    end = min(wish.limit, window.start + problem.segments[number].most_slots) if wish.stretch else window.end
    end = chosen_until(ledger.fits, scratch.masks, mode, pool, window.end, end)
    return fit(problem, ledger, placed, scratch, number, min(float(end), wish.due), problem.by_finish)

"""Putting a segment back where an earlier plan had it, with pulses shaped afresh."""

from pulseplan.solvers.compiled.jit import kernel
from pulseplan.solvers.compiled.layout import CHOSEN, NONE, Home, Ledger, Placements, Problem, Scratch
from pulseplan.solvers.kernels.bits import NO_BITS, bit_of, fill_row
from pulseplan.solvers.placing.fitting import FAILED, fit
from pulseplan.solvers.placing.nodes import chosen_until


@kernel
def go_home(problem: Problem, ledger: Ledger, placed: Placements, scratch: Scratch, home: Home, number: int) -> float:
    """Book the earlier start and nodes: cheaply by the earlier finish, or else flat out. May be FAILED."""
    segment, was, spot, wish = problem.segments[number], home.spots[number], placed.spots[number], scratch.wish[0]
    if was.mode == NONE or was.start < wish.earliest:
        return FAILED
    mode = problem.modes[was.mode]
    pool = problem.pools[mode.pool]
    fill_row(scratch.masks, CHOSEN, pool.end_word - pool.first_word, NO_BITS)
    for position in range(segment.nodes_at, segment.nodes_at + mode.width):
        placed.nodes[position] = home.nodes[position]
        index = home.nodes[position] - pool.first_node
        scratch.masks[CHOSEN, index >> 6] |= bit_of(index)
    end = chosen_until(
        ledger.fits, scratch.masks, mode, pool, was.start, min(was.end, wish.limit, was.start + segment.most_slots)
    )
    for attempt in range(1 if problem.by_finish else 0, 2):
        until = min(float(end), was.finish, wish.due) if attempt == 0 else float(end)
        if until > was.start:
            spot.mode, spot.start = was.mode, was.start
            value = fit(problem, ledger, placed, scratch, number, until, attempt == 1)
            if value != FAILED:
                return value
    return FAILED


@kernel
def moving_cost(problem: Problem, placed: Placements, home: Home, number: int) -> float:
    """What a segment is charged if it has another start or other nodes than before."""
    if home.change_cost == 0 or home.spots[number].mode == NONE or placed.spots[number].mode == NONE:
        return 0.0
    was, spot, nodes_at = home.spots[number], placed.spots[number], problem.segments[number].nodes_at
    if spot.mode != was.mode or spot.start != was.start:
        return home.change_cost
    sums = squares = 0  # the order of the nodes does not matter, and other sets hardly agree in both
    for position in range(nodes_at, nodes_at + problem.modes[was.mode].width):
        node, before = int(placed.nodes[position]), int(home.nodes[position])
        sums, squares = sums + node - before, squares + (node - before) * (node + before)
    return home.change_cost if sums != 0 or squares != 0 else 0.0

"""Booking a whole schedule."""

from pulseplan.solvers.compiled.jit import entry_point, kernel
from pulseplan.solvers.compiled.layout import NONE, Array, Home, Ledger, Placements, Problem, Scratch
from pulseplan.solvers.kernels.bits import bit_of
from pulseplan.solvers.kernels.claims import allowed_until
from pulseplan.solvers.kernels.heat import first_breach
from pulseplan.solvers.kernels.ledger import ENTER, STRIKE, book, left_on_node
from pulseplan.solvers.kernels.score import write_score
from pulseplan.solvers.placing.homing import moving_cost


@entry_point
def load(problem: Problem, ledger: Ledger, placed: Placements, scratch: Scratch, home: Home, scores: Array) -> None:
    """Book `placed` into an empty ledger and put its score in `scores[0]`. What breaks a limit is left out."""
    value, count = 0.0, len(problem.segments)
    for turn in range(2 * count):  # running segments have the first claim
        number = turn % count
        spot = placed.spots[number]
        if spot.mode == NONE or problem.segments[number].is_running != (turn < count):
            continue
        if not _has_room(problem, ledger, placed, number):
            spot.mode = NONE
            continue
        value += book(problem, ledger, placed, scratch, number, ENTER)
        if first_breach(problem, ledger, spot) != NONE:
            value += book(problem, ledger, placed, scratch, number, STRIKE)
            spot.mode = NONE
        value += moving_cost(problem, placed, home, number)
    write_score(problem, placed.spots, value, scores[0])


@kernel
def _has_room(problem: Problem, ledger: Ledger, placed: Placements, number: int) -> bool:
    spot, nodes_at = placed.spots[number], problem.segments[number].nodes_at
    mode = problem.modes[spot.mode]
    pool = problem.pools[mode.pool]
    for position in range(nodes_at, nodes_at + mode.width):
        index = placed.nodes[position] - pool.first_node
        for slot in range(spot.start, spot.end):
            if not ledger.fits[mode.need, slot, pool.first_word + (index >> 6)] & bit_of(index):
                return False
            point = problem.points[placed.points[problem.segments[number].pulses_at + slot - spot.start]]
            if point.bandwidth > left_on_node(problem, ledger, placed, pool, placed.nodes[position], slot)[1]:
                return False
    if not mode.is_bound:
        return True
    until = allowed_until(problem.claims, ledger.spare, mode, spot, float(spot.end), min(spot.sent, spot.start))
    return bool(until > spot.start and until >= spot.finish - problem.epsilon)

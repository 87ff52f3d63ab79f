"""The decoder, which turns a genome into a schedule that keeps every hard rule (a serial generation scheme).

A genome has five genes for each segment, each from 0 to 1. Segments are placed in order of PRIORITY, parents first.
Each takes the cheapest start within the share of its slack that PATIENCE gives, in a window as long as PACE makes it.
OPENING moves that range of starts later, and PLACE names a pool and a rack; both are ignored if they leave no window. A
segment that fits nowhere in the horizon is left out, and the score counts it.

Slack is measured to a segment's `due` time, which can be before its `deadline` so that its descendants can meet theirs.
Its *contribution* is what it adds to the objective, plus a penalty if it is late or left out.

Another thread sets `halt[0]` to cut the work short. `scratch.params[0]` is the record that tells the placing kernels
how to place the next segment: they compare the starts from `first_start` to `last_start`.
"""

import math
from typing import NamedTuple

from pulseplan.solvers.kernels.core.heap import drop_first, push
from pulseplan.solvers.kernels.core.precedence import ready_slot
from pulseplan.solvers.kernels.core.profile import reset_profile
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, Record, ResourceProfile, Scratch
from pulseplan.solvers.kernels.core.score import write_score
from pulseplan.solvers.kernels.placing.fitting import FAILED
from pulseplan.solvers.kernels.placing.place import EARLY_ON_TIES, place, place_in_window, reset_params
from pulseplan.solvers.runtime.jit import entry_point, kernel

GENES = 5
PRIORITY, PACE, PATIENCE, OPENING, PLACE = range(GENES)
UNSET = 0.5  # an OPENING or PLACE gene up to this value leaves the choice to the decoder
MARGIN_K = 3.0  # a node with this much thermal headroom suffices, which leaves cooler ones for other segments
_FAULTS_IF_LEFT_OUT = 100.0  # a missing segment's contribution, as a multiple of Genomes.fault_penalty


class Genomes(NamedTuple):
    """A batch of genomes, with what decoding them gave."""

    genes: Array  # [row, segment, gene] float32
    contributions: Array  # [row, segment]: the value that it added; at least `fault_penalty` if late or left out
    scores: Array  # [row] SCORE
    fault_penalty: float  # for a segment that is late or missing: more than twice the value of any segment


class Workspace(NamedTuple):
    """The memory that one thread needs to decode a genome."""

    profile: ResourceProfile
    placed: Placements
    scratch: Scratch
    ready: Array  # a heap with room for every segment


@entry_point
def decode(
    problem: Problem, blank: ResourceProfile, workspace: Workspace, genomes: Genomes, row: int, halt: Array
) -> None:
    """Decode one of the genomes, and write its score and contributions. Its schedule stays in `workspace.placed`.

    `blank` is the profile of the empty cluster. If `halt` cuts it short, infinitely many segments count as left out.
    """
    score = genomes.scores[row]
    reset_profile(problem, workspace.profile, blank, workspace.placed)
    value = _place_all(problem, workspace, genomes.genes[row], genomes.contributions[row], genomes.fault_penalty, halt)
    write_score(problem, workspace.placed.assignments, value, score)
    score.lateness = math.floor(score.lateness * 1e9 + 0.5) / 1e9  # rounding noise must not outrank value
    if halt[0]:
        score.unplaced = math.inf


@kernel
def _place_all(
    problem: Problem, workspace: Workspace, genome: Array, contributions: Array, fault_penalty: float, halt: Array
) -> float:
    """Place the segments in order of priority, note each one's contribution, and return the total value."""
    assignments, ready = workspace.placed.assignments, workspace.ready
    size = 0
    value = 0.0
    for number in range(len(problem.segments)):
        contributions[number] = _FAULTS_IF_LEFT_OUT * fault_penalty
        size = _push_if_ready(problem, assignments, ready, size, genome, number)
    while size > 0 and not halt[0]:
        # The top of the heap is the ready segment with the lowest PRIORITY gene.
        number = ready[0].number
        size = drop_first(ready, size)
        segment = problem.segments[number]
        added_value = _place_one(problem, workspace, genome[number], number)
        if added_value != FAILED:
            value += added_value
            lateness = assignments[number].finish - segment.deadline
            contributions[number] = added_value
            if lateness > problem.epsilon:
                # Twice the penalty, so that the sum reaches `fault_penalty` even if the value is negative.
                contributions[number] += fault_penalty * (2 + lateness / problem.slots)
            # This range of `problem.relatives` holds the numbers of the segment's children.
            for relative in range(segment.first_child, segment.end_child):
                size = _push_if_ready(problem, assignments, ready, size, genome, problem.relatives[relative])
    return value


@kernel
def _push_if_ready(problem: Problem, assignments: Array, ready: Array, size: int, genome: Array, number: int) -> int:
    """Push the segment onto the heap `ready` if all its parents are placed, and return the heap's new size."""
    segment = problem.segments[number]
    # `ready_slot` is the first slot that its release and its parents allow, or NONE while a parent has no place.
    if ready_slot(segment, problem.relatives, assignments) == NONE:
        return size
    return push(ready, size, float(genome[number, PRIORITY]), number)


@kernel
def _place_one(problem: Problem, workspace: Workspace, genes: Array, number: int) -> float:
    """Place a segment as its genes say or, if OPENING and PLACE leave it no window, without those two."""
    segment = problem.segments[number]
    params = workspace.scratch.params[0]
    earliest = ready_slot(segment, problem.relatives, workspace.placed.assignments)
    opening, position = _past_unset(genes[OPENING]), _past_unset(genes[PLACE])
    if opening > 0 or position > 0:
        _params_for(problem, segment, params, earliest, opening, genes[PATIENCE], genes[PACE])
        if position > 0:
            params.mode, node = place_at(problem, segment, position)
            params.rack = problem.nodes[node].rack
        value = place_in_window(problem, workspace.profile, workspace.placed, workspace.scratch, number)
        if value != FAILED:
            return value
    # If a late opening failed, use full patience, so that later starts are still compared.
    # Unlike `place_in_window`, `place` falls back on the earliest start if no window meets the due time.
    _params_for(problem, segment, params, earliest, 0.0, 1.0 if opening > 0 else genes[PATIENCE], genes[PACE])
    return place(problem, workspace.profile, workspace.placed, workspace.scratch, number)


@kernel
def _past_unset(gene: float) -> float:
    """Rescale a gene so that every value up to UNSET becomes 0, and 1 stays 1."""
    return max((float(gene) - UNSET) / (1 - UNSET), 0.0)


@kernel
def _params_for(
    problem: Problem, segment: Record, params: Record, earliest: int, opening: float, patience: float, pace: float
) -> None:
    """Set the starts to compare and the pace from the genes.

    `least_length` is the segment's run time at top speed, and `lookahead_slots` limits how many starts are compared.
    """
    reset_params(params, earliest, problem.slots, segment.due)  # the defaults leave the mode and the rack free
    slack = max(segment.due - segment.least_length - earliest, 0.0)
    params.first_start = earliest + int(opening * slack)
    params.last_start = params.first_start + int(float(patience) * min(slack, float(problem.lookahead_slots)) + 0.5)
    params.pace = pace
    params.delay_penalty = EARLY_ON_TIES  # so small that it only picks the earliest of equally cheap starts
    params.margin_k = MARGIN_K


@kernel
def place_at(problem: Problem, segment: Record, position: float) -> tuple[int, int]:
    """Return the mode and the node that a position from 0 to 1 stands for.

    The position passes through the segment's modes, and within each from cool nodes to warm ones.
    """
    along = min(position, 1 - 1e-9) * (segment.end_mode - segment.first_mode)
    mode = segment.first_mode + int(along)
    pool = problem.pools[problem.modes[mode].pool]
    return mode, pool.first_node + int((along - int(along)) * (pool.end_node - pool.first_node))

"""Short descents from one finished plan on several variants of a campaign, with common random numbers."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.kernels.core.records import Array, Placements
from pulseplan.solvers.problem.instance import Instance, Score
from pulseplan.solvers.problem.memory import profiles_that_fit
from pulseplan.solvers.problem.schedules import from_schedule
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.search.island import Island

_COLD = 1e-300  # a temperature for pure descent: annealing would first worsen the plan, with no time to recover
_LEAST_ROUND = 60  # moves
_ROUNDS_PER_PASS = 4  # this many rounds make about one move for each segment
_MOVES_PER_SEED = 2  # reseeding keeps the searches on the same moves, so that their luck cancels out


def replan(
    instance: Instance, schedule: Schedule, variants: Iterable[Instance], moves: int, threads: int, stop: Stop
) -> list[list[Score]]:
    """Improve the schedule by about `moves` moves, on the instance and on each variant of it.

    Returns a list of best scores for the start, and one for each round that every search finished. Each list has the
    instance's score first, and then those of the variants. The first round moves one job at a time. If time or memory
    is short, the last variants are left out.
    """
    placed = from_schedule(instance, schedule)
    islands = [Island(instance, placed)]
    for variant in variants:
        if stop() or profiles_that_fit(len(islands) + 1, islands[0].profile) <= len(islands):
            break
        has_same_modes = len(variant.problem.modes) == len(instance.problem.modes)
        start = _renumbered(placed, instance, variant) if has_same_modes else from_schedule(variant, schedule)
        islands.append(Island(variant, start))
    rounds = [[island.score() for island in islands]]
    size = max(len(placed.assignments) // _ROUNDS_PER_PASS, _LEAST_ROUND)
    for seed in range(1 + moves // size):
        tasks = [
            partial(_descend, island, size, seed) if seed else partial(_reinsert_singly, island) for island in islands
        ]
        if stop() or not all(run_on_threads(tasks, threads, stop)):
            break
        rounds.append([min(best, island.score()) for best, island in zip(rounds[-1], islands, strict=True)])
    return rounds


def _renumbered(placed: Placements, instance: Instance, variant: Instance) -> Placements:
    """Translate the placements' node numbers from the instance's numbering to the variant's."""
    names, index_of = instance.campaign.cluster.nodes.names, variant.campaign.cluster.nodes.index_of
    number_of = np.argsort(variant.machines.node_order)[[index_of[name] for name in names]]
    return placed._replace(nodes=number_of[instance.machines.node_order[placed.nodes]].astype(placed.nodes.dtype))


def _reinsert_singly(island: Island, halt: Array) -> bool:
    """Reinsert the segments one at a time. Returns False if it was halted."""
    [region] = island.regions(1, 0.0, 0.0, np.random.default_rng(0))
    island.placed_value += island.improve(region, len(region.members), halt)[1]
    return not halt[0]


def _descend(island: Island, moves: int, seed: int, halt: Array) -> bool:
    """Make random moves that do not worsen the solution. Returns False if it was halted."""
    rng = np.random.default_rng(seed)
    [region] = island.regions(1, _COLD, 0.0, rng)
    for state in rng.integers(2**64, size=moves // _MOVES_PER_SEED, dtype=np.uint64):
        if halt[0]:
            return False
        region.stream[0] = state
        island.placed_value += island.improve(region, _MOVES_PER_SEED, halt)[1]
    return not halt[0]

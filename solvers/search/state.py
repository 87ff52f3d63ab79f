"""What a population search saves in a checkpoint, or sends to another machine.

A *packing* gives each segment a mode and a window, with nodes only counted, so a window may yet fail on real nodes. The
ant colony's *pheromone* is its learned preference for each option of each decision about a segment.
"""

from dataclasses import dataclass

from pulseplan.solvers.kernels.core.records import Array

MOST_SAVED = 256  # individuals in a State


@dataclass(frozen=True, eq=False)
class State:
    """All that a population search needs to start or to resume."""

    seed: int
    generation: int = 0
    improved_at: int = 0  # the last generation in which the best individual improved
    packings: Array | None = None  # [individual, segment], best first: the population of `ga`, or the best of `aco`
    failures: Array | None = None  # a row of (segment, mode, start, end) for each window that failed on real nodes
    pheromone: Array | None = None  # [segment, decision, option], of `aco`
    genomes: Array | None = None  # [individual, segment, gene] random keys, best first: of `ga-serial`

"""The arrays of the genetic algorithm and the ant colony. They live on the device that runs the search.

A *step* is an entry point `step(first, stride, ...)` that handles the items `first`, `first + stride` and so on. No
item reads what another writes, so one thread may run them all, or a GPU may give each a thread.
"""

from typing import NamedTuple

from pulseplan.solvers.compiled.layout import Array, Placements, ResourceProfile, Scratch, record

GENES = 5
PRIORITY, PACE, PATIENCE, OPENING, PLACE = range(GENES)
UNSET = 0.5  # up to here, OPENING and PLACE leave the choice to the decoder

SURVIVAL = record(age="i8", is_copy="?")


class Population(NamedTuple):
    """Each row is a survivor or a newcomer. Rows never move: `ranked` says which is which."""

    genomes: Array  # [row, segment, gene] float32
    contributions: Array  # [row, segment]: the value that it added, and at least `fault` if it is late or left out
    scores: Array  # [row] SCORE
    survivals: Array  # [row] SURVIVAL
    ranked: Array  # rows, best first: the survivors, then the rows that the next newcomers overwrite
    best: Array  # [1] SCORE
    streams: Array  # [newcomer, 1]
    survivors: int
    fault: float  # more than twice the value of any segment


class Workspace(NamedTuple):
    """What one thread needs to decode."""

    profile: ResourceProfile
    placed: Placements
    scratch: Scratch
    ready: Array  # a heap with room for every segment


class Rates(NamedTuple):
    crossover: float  # the share of children that have two parents
    mutation: float  # the share of a child's segments in which a gene is redrawn


DECISIONS, OPTIONS = 4, 8
BY_ORDER, BY_PACE, BY_WINDOW, BY_PLACE = range(DECISIONS)
DECISION_OF_GENE = (BY_ORDER, BY_PACE, BY_WINDOW, BY_WINDOW, BY_PLACE)


class Trails(NamedTuple):
    """What an ant goes by. For each segment it takes one option in each decision."""

    genes: Array  # [segment, option, gene]: what an option writes into the genes of its decision
    appeal: Array  # [segment, decision, option]: the greedy term times the knowledge that does not change
    pheromone: Array  # likewise, from LEAST_PHEROMONE to 1
    weights: Array  # likewise: the whole transition rule, as running sums over the options
    evaporation: float
    elite_weight: float  # how much more an option weighs if all elite plans share it


LEAST_PHEROMONE = 0.01

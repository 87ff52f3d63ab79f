"""The arrays of the genetic algorithm and the ant colony. They live on the device that runs the search.

The operators on them are entry points of the form `operator(first, stride, ...)`, which handle the items `first`,
`first + stride` and so on. No item reads what another writes, so one thread may run them all, or a GPU may give each
item a thread.
"""

from typing import NamedTuple

from pulseplan.solvers.compiled.layout import Array, Placements, ResourceProfile, Scratch, record

GENES = 5
PRIORITY, PACE, PATIENCE, OPENING, PLACE = range(GENES)  # search.decoder says what each means
UNSET = 0.5  # up to here, OPENING and PLACE leave the choice to the decoder

SURVIVAL = record(age="i8", is_copy="?")  # what ranks a row besides its score; see operators.selection


class Population(NamedTuple):
    """The genomes of a search, with their scores.

    Each row is a survivor of the last selection or a newcomer (a child or an ant). Rows never move: `ranked` says which
    is which.
    """

    genomes: Array  # [row, segment, gene] float32
    contributions: Array  # [row, segment]: the value that it added, and at least `fault` if it is late or left out
    scores: Array  # [row] SCORE
    survivals: Array  # [row] SURVIVAL
    ranked: Array  # rows, best first: the survivors, then the rows that the next newcomers overwrite
    best: Array  # [1] SCORE
    streams: Array  # [newcomer, 1] the state of its random numbers
    survivors: int
    fault: float  # the penalty for a late or missing segment: more than twice the value of any segment


class Workspace(NamedTuple):
    """The memory that one thread needs to decode a genome."""

    profile: ResourceProfile
    placed: Placements
    scratch: Scratch
    ready: Array  # a heap with room for every segment


class Rates(NamedTuple):
    """The crossover and mutation rates of the genetic algorithm."""

    crossover: float  # the share of children that have two parents
    mutation: float  # the share of a child's segments in which a gene is redrawn


DECISIONS, OPTIONS = 4, 8
BY_ORDER, BY_PACE, BY_WINDOW, BY_PLACE = range(DECISIONS)
DECISION_OF_GENE = (BY_ORDER, BY_PACE, BY_WINDOW, BY_WINDOW, BY_PLACE)


class Trails(NamedTuple):
    """The pheromone and the heuristic information that guide the ants.

    For each segment, an ant takes one option in each decision.
    """

    genes: Array  # [segment, option, gene]: what an option writes into the genes of its decision
    appeal: Array  # [segment, decision, option]: the greedy term times the knowledge that does not change
    pheromone: Array  # likewise, from LEAST_PHEROMONE to 1
    weights: Array  # likewise: the whole transition rule, as running sums over the options
    evaporation: float
    elite_weight: float  # how much more an option weighs if all elite plans share it


LEAST_PHEROMONE = 0.01

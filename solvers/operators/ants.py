"""The operators of a max-min ant system. An ant's choices are written as a genome, which the decoder then builds.

An option's weight is pheromone x greedy term x knowledge term. Each stretch of consecutive segments takes its pheromone
from the plan that did best there, for the reason given in `breeding`.
"""

from pulseplan.solvers.compiled.jit import entry_point, kernel
from pulseplan.solvers.compiled.layout import Array, Problem
from pulseplan.solvers.compiled.population import (
    BY_ORDER,
    DECISION_OF_GENE,
    DECISIONS,
    GENES,
    LEAST_PHEROMONE,
    OPTIONS,
    Population,
    Trails,
)
from pulseplan.solvers.kernels.draws import start_stream, uniform
from pulseplan.solvers.operators.breeding import is_separable
from pulseplan.solvers.operators.selection import contribution_of

STRETCH = 40  # segments that take their pheromone from the same plan
_LATENESS_DISCOUNT = (
    0.97  # the share of weight lost with each later priority class, if all elite plans have the segment late
)


@kernel
def _took(genes: Array, option_genes: Array, decision: int) -> bool:
    """Return whether a segment's genes match an option in all the genes of one decision."""
    took = True
    for gene in range(GENES):
        took &= DECISION_OF_GENE[gene] != decision or genes[gene] == option_genes[gene]
    return took


@entry_point
def weigh(first: int, stride: int, population: Population, trails: Trails) -> None:
    """Compute each segment's transition rule into `trails.weights`. The survivors are the elite.

    An option weighs more the more of the elite took it. A later priority class weighs less the more of them have the
    segment late or missing.
    """
    elite = population.survivors
    for number in range(first, len(trails.genes), stride):
        late = 0
        for rank in range(elite if trails.elite_weight > 0 else 0):
            late += population.contributions[population.ranked[rank], number] >= population.fault
        for decision in range(DECISIONS):
            total, discount = 0.0, 1.0
            for option in range(OPTIONS):
                takers, genes = 0, trails.genes[number, option]
                for rank in range(elite):
                    takers += _took(population.genomes[population.ranked[rank], number], genes, decision)
                at, consensus = (number, decision, option), 1 + trails.elite_weight * takers / elite
                total += trails.pheromone[at] * trails.appeal[at] * consensus * discount
                trails.weights[at] = total
                discount *= 1 - _LATENESS_DISCOUNT * late / elite if decision == BY_ORDER else 1.0


@entry_point
def walk(first: int, stride: int, population: Population, trails: Trails, key: int) -> None:
    """Overwrite each newcomer's genome with the choices of one ant, drawn by roulette wheel. `key` seeds the draws."""
    for ant in range(first, len(population.streams), stride):
        stream = population.streams[ant]
        genome = population.genomes[population.ranked[population.survivors + ant]]
        start_stream(stream, key, ant)
        for number in range(len(genome)):
            for decision in range(DECISIONS):
                option, pick = 0, uniform(stream) * trails.weights[number, decision, OPTIONS - 1]
                while option < OPTIONS - 1 and pick >= trails.weights[number, decision, option]:
                    option += 1
                for gene in range(GENES):
                    if DECISION_OF_GENE[gene] == decision:
                        genome[number, gene] = trails.genes[number, option, gene]


@entry_point
def deposit(
    first: int, stride: int, problem: Problem, population: Population, trails: Trails, key: int, restart: bool
) -> None:
    """Evaporate the pheromone, and reinforce the options of the plan that did best in each stretch of segments.

    If stretches cannot be judged on their own, the best plan overall is used. `key` shifts the cuts between stretches.
    A `restart` resets all pheromone to its maximum instead.
    """
    segments = len(problem.segments)
    for stretch in range(first, segments // STRETCH + 2, stride):
        start = stretch * STRETCH - key % STRETCH  # the cuts move, so that no two neighbours are always apart
        start, end = max(start, 0), min(start + STRETCH, segments)
        row = _least_contributing(population, start, end) if is_separable(problem) else population.ranked[0]
        for number in range(start, end):
            for decision in range(DECISIONS):
                for option in range(OPTIONS):
                    level = (1 - trails.evaporation) * trails.pheromone[number, decision, option]
                    if _took(population.genomes[row, number], trails.genes[number, option], decision):
                        level += trails.evaporation
                    trails.pheromone[number, decision, option] = 1.0 if restart else max(level, LEAST_PHEROMONE)


@kernel
def _least_contributing(population: Population, start: int, end: int) -> int:
    """Return the row whose segments from `start` to `end` cost least, of those that leave out no more than the best
    row.
    """
    best = population.ranked[0]
    least = contribution_of(population.contributions, best, start, end)
    for rank in range(1, len(population.ranked)):
        row = population.ranked[rank]
        contribution = contribution_of(population.contributions, row, start, end)
        if contribution < least and population.scores[row].unplaced <= population.best[0].unplaced:
            best, least = row, contribution
    return int(best)

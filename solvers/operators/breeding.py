"""Making the offspring of the genetic algorithm: tournament selection, crossover and mutation.

Segments are numbered by release, so a stretch of the genome is a stretch of time, and what happens in one says little
about another. A child takes each stretch from the parent that did better there, and so one generation can keep many
small gains even though most mutations do harm.
"""

import numpy as np

from pulseplan.solvers.compiled.jit import entry_point, kernel
from pulseplan.solvers.compiled.layout import Array, Problem
from pulseplan.solvers.compiled.population import (
    GENES,
    OPENING,
    PACE,
    PATIENCE,
    PLACE,
    PRIORITY,
    Population,
    Rates,
)
from pulseplan.solvers.kernels.draws import below, chance, start_stream, uniform
from pulseplan.solvers.operators.selection import contribution_of

LONGEST_STRETCH = 150  # segments
BLIND_SHARE = 0.02  # the share of stretches that come from a random parent, whatever they cost
FEW_SEGMENTS = 50  # up to here all segments crowd each other, so a stretch's contribution misleads
SWEEP_CHANCE = 0.3  # that a whole stretch gets one pace or one patience
WHOLE_SWEEP_CHANCE = 0.25  # that all segments do
HURRY_CHANCE = 0.8  # that a late or missing segment is moved forward in the order
BLEND_SHARE, MOST_BLEND = 0.2, 0.7  # the share of crossovers that blend priorities instead, and by how much at most
TOURNAMENT = 4  # survivors drawn for each parent
GENE_ODDS = (0.35, 0.6, 0.8, 0.95, 1.0)  # cumulative probabilities of the gene that a mutation redraws
LEAP_CHANCE = 0.4  # that a priority is drawn afresh, not shifted
TOP_DRAW = 1.1  # draws past 1 count as 1, so that the extreme has a chance


@entry_point
def breed(first: int, stride: int, problem: Problem, population: Population, rates: Rates, key: int) -> None:
    """Overwrite the newcomers with children of the survivors. `key` seeds the draws."""
    for child in range(first, len(population.streams), stride):
        stream, row = population.streams[child], population.ranked[population.survivors + child]
        start_stream(stream, key, child)
        mother, father = _tournament(population, stream), _tournament(population, stream)
        crosses = chance(stream, rates.crossover)
        blends = crosses and chance(stream, BLEND_SHARE)
        _cross(problem, population, stream, row, mother, father if crosses and not blends else mother)
        if blends:
            other_row = population.ranked[below(stream, population.survivors)]
            _blend(population.genomes[row], population.genomes[other_row], MOST_BLEND * uniform(stream))
        _mutate(
            problem, population.genomes[row], population.contributions[row], population.fault, stream, rates.mutation
        )


@kernel
def _tournament(population: Population, stream: Array) -> int:
    rank = population.survivors
    for _ in range(TOURNAMENT):
        rank = min(rank, below(stream, population.survivors))
    return int(population.ranked[rank])


@kernel
def _blend(genome: Array, other: Array, share: float) -> None:
    """Move every priority of `genome` a share of the way towards that of `other`."""
    for number in range(len(genome)):
        own = np.float64(genome[number, PRIORITY])
        genome[number, PRIORITY] = own + share * (np.float64(other[number, PRIORITY]) - own)


@kernel
def stretch_length(segments: int, draw: float) -> int:
    """Turn a uniform draw into the length of a stretch, in segments."""
    return 1 + int(draw * min(LONGEST_STRETCH, segments))


@kernel
def is_separable(problem: Problem) -> bool:
    """Return whether a stretch of the genome can be judged by its own segments' contributions."""
    return len(problem.segments) > FEW_SEGMENTS and not problem.minimises_makespan


@kernel
def _cross(problem: Problem, population: Population, stream: Array, row: int, mother: int, father: int) -> None:
    """Fill `row` by multi-point crossover, with each stretch from the parent in which it costs less or else from
    either.
    """
    genomes = population.genomes
    contributions = population.contributions
    segments = len(problem.segments)
    blind_share = BLIND_SHARE if is_separable(problem) else 1.0
    start = 0
    while start < segments:
        end = min(start + stretch_length(segments, uniform(stream)), segments)
        if chance(stream, blind_share):
            parent = father if chance(stream, 0.5) else mother
        else:
            parent = (
                father
                if contribution_of(contributions, father, start, end)
                < contribution_of(contributions, mother, start, end)
                else mother
            )
        for number in range(start, end):
            contributions[row, number] = contributions[parent, number]
            for gene in range(GENES):
                genomes[row, number, gene] = genomes[parent, number, gene]
        start = end


@kernel
def _mutate(problem: Problem, genome: Array, contributions: Array, fault: float, stream: Array, rate: float) -> None:
    if rate == 0:
        return
    segments = len(problem.segments)
    if chance(stream, WHOLE_SWEEP_CHANCE):
        _mutate_stretch(genome, 0, segments, stream)
    if chance(stream, SWEEP_CHANCE):
        start = below(stream, segments)
        _mutate_stretch(genome, start, min(start + stretch_length(segments, uniform(stream)), segments), stream)
    for number in range(segments):
        if contributions[number] >= fault and chance(stream, HURRY_CHANCE):
            _prioritise(genome[number], stream)
        elif chance(stream, rate):
            segment = problem.segments[number]
            _redraw(genome[number], max(segment.due - segment.earliest, 1.0) / problem.slots, stream)


@kernel
def _mutate_stretch(genome: Array, start: int, end: int, stream: Array) -> None:
    """Give all segments from `start` to `end` the same random pace, or the same random patience."""
    gene, value = PACE if chance(stream, 0.5) else PATIENCE, min(TOP_DRAW * uniform(stream), 1.0)
    for number in range(start, end):
        genome[number, gene] = value


@kernel
def _prioritise(genes: Array, stream: Array) -> None:
    """Move a late or missing segment forward in the order, and leave its first start and its place to the decoder."""
    genes[PRIORITY] = float(genes[PRIORITY]) * uniform(stream)
    genes[OPENING] = genes[PLACE] = 0.0


@kernel
def _redraw(genes: Array, window: float, stream: Array) -> None:
    """Change one gene. A priority mostly shifts by up to `window`, its time window as a share of the horizon."""
    gene, pick, value = 0, uniform(stream), TOP_DRAW * uniform(stream)
    while pick >= GENE_ODDS[gene]:
        gene += 1
    if gene == PRIORITY and not chance(stream, LEAP_CHANCE):
        value = float(genes[PRIORITY]) + window * (uniform(stream) - uniform(stream))
    genes[gene] = min(max(value, 0.0), 1.0)

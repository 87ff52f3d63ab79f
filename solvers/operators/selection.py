"""Survivor selection: the best rows survive, but duplicates of a score rank last, to keep the population diverse."""

import math

from pulseplan.solvers.compiled.jit import entry_point, kernel
from pulseplan.solvers.compiled.layout import Array, Record
from pulseplan.solvers.compiled.population import GENES, Population


@kernel
def compare(score: Record, other: Record) -> int:
    """Compare two SCORE records: -1 if `score` is better, 1 if `other` is, and 0 if they are equal."""
    if score.unplaced != other.unplaced:
        return -1 if score.unplaced < other.unplaced else 1
    if score.late != other.late:
        return -1 if score.late < other.late else 1
    if score.lateness != other.lateness:
        return -1 if score.lateness < other.lateness else 1
    return 0 if score.value == other.value else -1 if score.value < other.value else 1


@kernel
def contribution_of(contributions: Array, row: int, start: int, end: int) -> float:
    """Return the sum of a row's contributions over the segments from `start` to `end`."""
    total = 0.0
    for number in range(start, end):
        total += contributions[row, number]
    return total


@entry_point
def mark_copies(first: int, stride: int, population: Population) -> None:
    """Set each row's age, and mark it as a copy if a younger row has the same score.

    Keeping the youngest lets the search drift across a plateau.
    """
    ranked, rows = population.ranked, len(population.ranked)
    for age in range(first, rows, stride):
        row = ranked[(age + population.survivors) % rows]
        survival = population.survivals[row]
        survival.age, survival.is_copy = age, population.scores[row].unplaced == math.inf  # unscored rows go last
        for younger in range(age):
            other = ranked[(younger + population.survivors) % rows]
            if compare(population.scores[row], population.scores[other]) == 0:
                survival.is_copy = True
                break


@entry_point
def rank(first: int, stride: int, population: Population) -> None:
    """Sort the rows into `population.ranked`, with copies last, then by score, then by age, and note the best score.

    Each row counts those ahead of it. Beside decoding that is cheap, and no thread waits for another.
    """
    scores, survivals = population.scores, population.survivals
    for row in range(first, len(scores), stride):
        ahead = 0
        for other in range(len(scores)):
            order = int(survivals[other].is_copy) - int(survivals[row].is_copy)
            order = order if order != 0 else compare(scores[other], scores[row])
            if order < 0 or (order == 0 and survivals[other].age < survivals[row].age):
                ahead += 1
        population.ranked[ahead] = row
        if ahead == 0:
            population.best[0] = scores[row]


@entry_point
def copy_genomes(first: int, stride: int, source: Array, source_rows: Array, target: Array, target_rows: Array) -> None:
    """Copy the genomes in `source_rows` of one array to `target_rows` of another."""
    for index in range(first, len(target_rows), stride):
        for number in range(source.shape[1]):
            for gene in range(GENES):
                target[target_rows[index], number, gene] = source[source_rows[index], number, gene]

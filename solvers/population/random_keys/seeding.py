"""The first population of random-key genomes: copies of the baselines, and the usual priority rules.

A genome gives each segment five genes from 0 to 1: its PRIORITY in the order of placing, its PACE (how fast it runs),
its PATIENCE (how long it may wait for a cheaper start), and two optional hints: OPENING for a later start, and PLACE
for its nodes.

A segment's `due` time is the finish that lets it and its descendants meet their deadlines, and `least_length` is its
run time at top speed. Its first mode is its fastest.

`earliest` is a segment's first possible start. A mode takes `gpus` GPUs on each of `width` nodes.
"""

from collections.abc import Mapping

import numpy as np

from pulseplan.solvers.kernels.core.records import NONE, Array, Problem
from pulseplan.solvers.kernels.moves.decoder import GENES, OPENING, PACE, PATIENCE, PRIORITY
from pulseplan.solvers.population.params import SERIAL
from pulseplan.solvers.problem.instance import Solution
from pulseplan.solvers.search.state import MOST_SAVED


def initial_population(
    problem: Problem, baselines: Mapping[int, Solution] | None, size: int, rng: np.random.Generator
) -> Array:
    """Return up to `size` starting genomes, as [genome, segment, gene], and no more than a checkpoint holds.

    Some copy the order and clock of the best `baselines`, which are keyed by the level of their highest clock. The
    other genomes follow the usual priority rules at random paces. If `baselines` is None, all are random.
    """
    genomes = np.zeros((min(size, MOST_SAVED), len(problem.segments), GENES), np.float32)
    if baselines is None:  # only the genes before OPENING are drawn, so the two hints stay unset
        genomes[..., :OPENING] = rng.random((*genomes.shape[:2], OPENING), np.float32)
        return genomes
    rules = priority_rules(problem)
    levels = np.unique(problem.points["level"])
    best_first = sorted(baselines.items(), key=lambda baseline: baseline[1].score)
    best_baselines = best_first[: max(int(SERIAL.baseline_share * size), 1)]
    for index, genome in enumerate(genomes):
        if index % 2 == 0 and index // 2 < len(best_baselines):  # every second genome copies a baseline
            # A solution is its score and its placements. A missing segment has the mode NONE, and is put first.
            top_level, (_, placed) = best_baselines[index // 2]
            starts = np.where(placed.assignments["mode"] == NONE, 0, placed.assignments["start"])
            genome[:, PRIORITY] = starts / problem.slots
            # The pace is the share of all levels that are no higher than the baseline's, so the top clock gives 1.
            genome[:, PACE] = np.searchsorted(levels, top_level, side="right") / len(levels)
        else:
            genome[:, PRIORITY] = rules[rng.integers(len(rules))]
            genome[:, PACE] = rng.uniform(*SERIAL.first_pace_range)
            genome[:, PATIENCE] = rng.choice(SERIAL.first_patiences)
    return genomes


def priority_rules(problem: Problem) -> list[Array]:
    """Return each segment's priority, from 0 (first) to 1, under four rules: latest start, size, slack, release."""
    segments, modes = problem.segments, problem.modes[problem.segments["first_mode"]]
    latest_start = np.minimum(segments["due"], segments["free_due"]) - segments["least_length"]
    by_size = share_before(-modes["work"] * modes["width"] * modes["gpus"])
    by_slack = share_before((latest_start - segments["earliest"]) / segments["least_length"])
    rules = [latest_start / problem.slots, by_size, by_slack, segments["earliest"] / problem.slots]
    return [rule.clip(0, 1) for rule in rules]


def share_before(keys: Array) -> Array:
    """Return, for each key, the share of the keys that sort before it."""
    return np.argsort(np.argsort(keys, kind="stable")) / len(keys)

"""Running the genetic algorithm over random-key genomes as one stage of the solver `ga-serial`.

A *random-key* genome has a few numbers from 0 to 1 for each segment. A `State` is what a checkpoint saves of a search.
`context.resumed` is such a state or None. With `options.seeding`, some first genomes copy the baselines in
`context.backfiller.solutions`.

`stop()` is true once the time is up or after Ctrl-C, and `stop(count)` also once `count` iterations use up the budget
`stop.iterations`, which is None if there is none.
"""

import numpy as np

from pulseplan.solvers.population.config import require_population_fits
from pulseplan.solvers.population.devices.device import MOST_POPULATION_BYTES
from pulseplan.solvers.population.params import SERIAL
from pulseplan.solvers.population.random_keys.seeding import initial_population
from pulseplan.solvers.population.running import IsDone, generations_around_gain
from pulseplan.solvers.problem.instance import Solution
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.genome_decoder import genome_bytes
from pulseplan.solvers.search.reporting import report_score
from pulseplan.solvers.search.state import State


def search_genomes(
    context: SolveContext, rng: np.random.Generator, stop: Stop, progress: ProgressCallback, is_done: IsDone
) -> Solution | None:
    """Evolve random-key genomes, and return the best schedule, or None if no genome was decoded in time.

    `is_done` is asked after each generation, with the best score and the generations before and since its last gain.
    """
    from pulseplan.solvers.population.random_keys.serial import Serial  # other solvers need not import DEAP

    instance = context.instance
    options = context.options
    state = context.resumed
    size = options.population or SERIAL.population
    # Twice the size, since parents and children are held at once.
    require_population_fits(size, int(MOST_POPULATION_BYTES / (2 * genome_bytes(instance.problem))))
    if state is None or state.genomes is None:
        baselines = dict(sorted(context.backfiller.solutions.items())) if options.seeding else None
        state = State(int(rng.integers(2**63)), genomes=initial_population(instance.problem, baselines, size, rng))
    search = Serial(instance, state, size, options)
    first = state.generation
    search.begin(stop)
    while True:
        report_score(progress, search.stage, search.generation, instance, search.best, search.state)
        before_gain, since_gain = generations_around_gain(first, search.improved_at, search.generation)
        if stop(search.generation - first) or is_done(search.best, before_gain, since_gain):
            break
        search.advance(stop)
    if search.best.unplaced == np.inf:  # the mark of a genome whose decoding was cut short
        return None
    # The population is kept best first. Its first genome is decoded again, which may briefly pass the time limit.
    return search.decoder.solution_of(search.population[0].genome, lambda: stop.remaining_s < -SERIAL.most_overrun_s)

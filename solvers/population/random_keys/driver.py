"""Running the DEAP genetic algorithm as one stage of the solver `ga-serial`."""

import numpy as np

from pulseplan.models.errors import InputError
from pulseplan.solvers.population.devices.device import MOST_POPULATION_BYTES
from pulseplan.solvers.population.random_keys.seeding import SERIAL_POPULATION, initial_population
from pulseplan.solvers.population.running import IsDone
from pulseplan.solvers.problem.instance import Solution
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.genome_decoder import genome_bytes
from pulseplan.solvers.search.reporting import report_score
from pulseplan.solvers.search.state import State

_MOST_OVERRUN_S = 1.0  # by which decoding the best genome may pass the time limit


def search_genomes(
    context: SolveContext, rng: np.random.Generator, stop: Stop, progress: ProgressCallback, is_done: IsDone
) -> Solution | None:
    """Evolve random-key genomes, and return the best schedule, or None if no genome was decoded in time."""
    from pulseplan.solvers.population.random_keys.serial import Serial  # other solvers need not import DEAP

    instance, options, state = context.backfiller.instance, context.options, context.resumed
    size, most = (
        options.population or SERIAL_POPULATION,
        int(MOST_POPULATION_BYTES / (2 * genome_bytes(instance.problem))),
    )
    if size > most:
        limit_gb = MOST_POPULATION_BYTES / 1e9
        raise InputError(f"a population of {size:,} needs more than {limit_gb:g} GB; give at most {most:,}")
    if state is None or state.genomes is None:
        baselines = dict(sorted(context.backfiller.solutions.items())) if options.seeding else None
        state = State(int(rng.integers(2**63)), genomes=initial_population(instance.problem, baselines, size, rng))
    search, first = Serial(instance, state, size, options), state.generation
    search.begin(stop)
    while True:
        report_score(progress, search.stage, search.generation, instance, search.best, search.state)
        gained_at = max(search.improved_at, first)
        if stop(search.generation - first) or is_done(search.best, gained_at - first, search.generation - gained_at):
            break
        search.advance(stop)
    if search.best.unplaced == np.inf:
        return None
    return search.decoder.solution_of(search.population[0].genome, lambda: stop.remaining_s < -_MOST_OVERRUN_S)

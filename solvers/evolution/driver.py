"""Running a genetic algorithm or an ant colony as one stage of a solver."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from pulseplan.solvers.baselines import backfill_conservatively
from pulseplan.solvers.compiled.instance import Score, Solution
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.evolution.config import METHODS, POPULATION, PopulationConfig, check_fits, evolve
from pulseplan.solvers.evolution.genetic import initial_population
from pulseplan.solvers.evolution.search import Evolving, State
from pulseplan.solvers.heuristics.local_search import is_enough
from pulseplan.solvers.interface import ProgressCallback, Stop

Variant = Literal["ga", "ga-serial", "aco"]


def run_population_search(
    variant: Variant,
    context: SolveContext,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    share: float,
    patience: float,
) -> Solution:
    """Run a population search, and return the best solution among its own and, with seeding, the baselines.

    The search takes at most `share` of the time that is left. It ends sooner after `patience` generations in a row
    without a gain, or once it is close enough to the lower bound.
    """
    instance, certificate = context.backfiller.instance, context.certificate
    empty = Solution(Score(len(instance.problem.segments), 0, 0, 0), instance.new_placements())
    baselines = [solution for _, solution in sorted(context.backfiller.solutions.items())]
    best = min(baselines, key=lambda solution: solution.score) if context.options.seeding else empty
    if is_enough(instance, best.score, certificate) or stop():
        return best
    stage = stop.stage(share)
    found = [best, backfill_conservatively(instance, stage) if context.options.seeding else None]

    def is_done(score: Score, idle_generations: int) -> bool:
        return idle_generations >= patience or is_enough(instance, score, certificate)

    genome = _best_genome(variant, context, rng, stage, progress, is_done)
    if genome is not None:
        found.append(Cpu(instance, 1).solution_of(genome, lambda: stop.remaining_s < -1))
    return min(filter(None, found), key=lambda solution: solution.score)


def _best_genome(
    variant: Variant,
    context: SolveContext,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    is_done: Callable[[Score, int], bool],
) -> Array | None:
    """Run the search on Dask workers, with DEAP, or on a device. Returns None if no genome was decoded in time."""
    instance, options = context.backfiller.instance, context.options
    config = PopulationConfig(
        METHODS[variant], options, context.dual_prices.capacity_price if context.dual_prices else None
    )
    state = context.resumed or _first_state(variant, context, rng)
    search: Evolving | None
    if options.scheduler is not None:
        from pulseplan.solvers.evolution.islands import evolve_islands

        score, state = evolve_islands(instance, config, state, stop, progress, is_done)
        return state.genomes[0] if score.unplaced < np.inf else None
    if variant == "ga-serial":
        from pulseplan.solvers.evolution.serial import Serial

        check_fits(instance, options.population or 0)
        search = Serial(instance, state, options.population or POPULATION, options)
        search.begin(stop)
    elif (search := config.begun(instance, state, context.threads, stop, progress)) is None:
        return None
    evolve(instance, search, stop, progress, is_done)
    return search.state().genomes[0] if search.best.unplaced < np.inf else None


def _first_state(variant: Variant, context: SolveContext, rng: np.random.Generator) -> State:
    """Return the state of a new search.

    Ants need no initial genomes. A population that is larger than its initial genomes is filled with copies of them.
    """
    options = context.options
    size = 0 if variant == "aco" else options.population or POPULATION
    baselines = dict(sorted(context.backfiller.solutions.items())) if options.seeding else None
    return State(
        int(rng.integers(2**63)), initial_population(context.backfiller.instance.problem, baselines, size, rng)
    )

"""Running `ga` or `aco` as one stage of a solver: from a compiled problem to the best schedule found.

It builds the *window model*, which has a cost for every window of every job, makes the first packings, and evolves
them.

A `State` is what a checkpoint saves of a search. `context.resumed` is such a state or None, `context.start_from` is the
*warm start*, a schedule to start from, and `context.backfiller.solutions` holds the baselines. `is_done` says whether
the search may end before the stopping rule `stop` ends it. A segment `is_placeable` if it has any window at all.
"""

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.bounds.table import entries_within
from pulseplan.solvers.kernels.core.records import Placements
from pulseplan.solvers.population.config import POPULATION, Method, PopulationConfig, fitted_to
from pulseplan.solvers.population.crowding import crowded_ceilings_w
from pulseplan.solvers.population.model import WindowModel
from pulseplan.solvers.population.running import Evolution, IsDone
from pulseplan.solvers.problem.instance import Solution
from pulseplan.solvers.problem.schedules import from_schedule
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.genome_decoder import GenomeDecoder
from pulseplan.solvers.search.state import State

# Windows may end up to this multiple of a baseline's makespan, since the model may not admit the baseline itself.
_MAKESPAN_ALLOWANCE = 1.1
_CAUTIOUS_SHARE = 0.2  # of the time


def search_packings(
    method: Method,
    context: SolveContext,
    seeds: list[Solution],
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    is_done: IsDone,
) -> Solution | None:
    """Run a population search, here or on Dask workers, and return its best schedule.

    Unless it resumes from a checkpoint, it starts from a greedy packing, the warm start and the `seeds`, which are
    schedules found earlier. The result is None if time ran out first, or if no segment has a window.

    In a full cluster the cheapest packings often find too few cool nodes. There a *cautious* search with few hot jobs
    comes first. It gives a good schedule to fall back on, and to go on from.
    """
    instance, threads = context.instance, context.threads

    def search(starts: list[Solution], most_gpu_w: Floats | None, stage: Stop) -> Solution | None:
        progress(Progress("packing"))
        # `entries_within` limits the size of the model's table of window costs by the time that is left.
        limits = (entries_within(stage), _latest_end(context), most_gpu_w)
        config = PopulationConfig(method, context.options, context.dual_prices, *limits)
        model = config.model_of(instance, threads, stage)
        if model is None or not model.is_placeable.any():
            return None
        state = fitted_to(model, _first_state(context, model, starts, rng, stage), threads, stage)
        # `scheduler` is the address of a Dask scheduler, whose workers each evolve an island of the population.
        if context.options.scheduler is not None:
            from pulseplan.solvers.population.islands import evolve_islands

            return evolve_islands(instance, config, state, stage, progress, is_done, context.statistics)
        return Evolution(config, model, threads, stage, progress, is_done, context.statistics).run(state).solution

    by_score = attrgetter("score")
    may_begin_cautiously = seeds and context.options.local_search and context.resumed is None
    most_gpu_w = crowded_ceilings_w(instance, min(seeds, key=by_score)) if may_begin_cautiously else None
    cautious = None if most_gpu_w is None else search(seeds, most_gpu_w, stop.stage(_CAUTIOUS_SHARE))
    found = None if cautious and stop() else search([*seeds, *filter(None, [cautious])], None, stop)
    return min(filter(None, [found, cautious]), key=by_score, default=None)


def _latest_end(context: SolveContext) -> int | None:
    """For the makespan, return a slot past which no window is of use, if a baseline shows one."""
    if not context.instance.problem.minimises_makespan:
        return None
    # With this objective, a score's value is the makespan in slots.
    on_time_makespans = [each.score.value for each in context.backfiller.solutions.values() if each.score.is_on_time]
    return math.ceil(_MAKESPAN_ALLOWANCE * min(on_time_makespans)) if on_time_makespans else None


def _first_state(
    context: SolveContext, model: WindowModel, seeds: list[Solution], rng: np.random.Generator, stop: Stop
) -> State:
    """Return the checkpoint's state or a new one. Its packings have yet to be fitted to the model."""
    instance, state = model.instance, context.resumed
    if state and state.packings is not None:
        return state
    starts: list[Placements] = []
    if state and state.genomes is not None:  # the checkpoint is from `ga-serial`, or in format 1
        first_run.compile_now("decoder")
        decoder = GenomeDecoder(instance, 1)
        genomes = state.genomes[: context.options.population or POPULATION]
        starts = [solution.placed for genome in genomes if (solution := decoder.solution_of(genome, stop))]
    if state and starts:
        return replace(state, packings=np.stack([model.genes_of(each) for each in starts]), genomes=None)
    if context.start_from is not None:
        starts.append(from_schedule(instance, context.start_from))
    starts += [seed.placed for seed in seeds]
    # The first argument is the search's seed. `no_genes` is the empty packing, which fitting turns into the greedy one.
    return State(int(rng.integers(2**63)), packings=np.stack([model.no_genes(), *map(model.genes_of, starts)]))

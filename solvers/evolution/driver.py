"""From a solver's groundwork to the best schedule that its population finds."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from pulseplan.solvers.baselines import backfill_conservatively
from pulseplan.solvers.compiled.instance import Draft, Score
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.evolution.genetic import founders
from pulseplan.solvers.evolution.recipe import METHODS, POPULATION, Recipe, check_fits, evolve
from pulseplan.solvers.evolution.search import Evolving, State
from pulseplan.solvers.groundwork import Groundwork
from pulseplan.solvers.heuristics.local_search import is_enough
from pulseplan.solvers.interface import ProgressCallback, Stop

Variant = Literal["ga", "ga-serial", "aco"]


def evolved(
    variant: Variant,
    groundwork: Groundwork,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    share: float,
    patience: float,
) -> Draft:
    """The best plan within a share of the time, or until `patience` generations in a row bring nothing better."""
    instance, certificate = groundwork.backfiller.instance, groundwork.certificate
    nothing = Draft(Score(len(instance.problem.segments), 0, 0, 0), instance.new_placements())
    baselines = [draft for _, draft in sorted(groundwork.backfiller.drafts.items())]
    best = min(baselines, key=lambda draft: draft.score) if groundwork.options.seeding else nothing
    if is_enough(instance, best.score, certificate) or stop():
        return best
    stage = stop.stage(share)
    found = [best, backfill_conservatively(instance, stage) if groundwork.options.seeding else None]

    def is_done(score: Score, idle_generations: int) -> bool:
        return idle_generations >= patience or is_enough(instance, score, certificate)

    genome = _best_genome(variant, groundwork, rng, stage, progress, is_done)
    if genome is not None:
        found.append(Cpu(instance, 1).draft_of(genome, lambda: stop.remaining_s < -1))
    return min(filter(None, found), key=lambda draft: draft.score)


def _best_genome(
    variant: Variant,
    groundwork: Groundwork,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    is_done: Callable[[Score, int], bool],
) -> Array | None:
    instance, options = groundwork.backfiller.instance, groundwork.options
    recipe = Recipe(METHODS[variant], options, groundwork.charges.rent if groundwork.charges else None)
    state = groundwork.resumed or _first_state(variant, groundwork, rng)
    search: Evolving | None
    if options.scheduler is not None:
        from pulseplan.solvers.evolution.islands import evolve_islands

        score, state = evolve_islands(instance, recipe, state, stop, progress, is_done)
        return state.genomes[0] if score.unplaced < np.inf else None
    if variant == "ga-serial":
        from pulseplan.solvers.evolution.serial import Serial

        check_fits(instance, options.population or 0)
        search = Serial(instance, state, options.population or POPULATION, options)
        search.begin(stop)
    elif (search := recipe.begun(instance, state, groundwork.threads, stop, progress)) is None:
        return None
    evolve(instance, search, stop, progress, is_done)
    return search.state().genomes[0] if search.best.unplaced < np.inf else None


def _first_state(variant: Variant, groundwork: Groundwork, rng: np.random.Generator) -> State:
    """Ants need no genomes to start from. A population larger than the founders begins with copies of them."""
    options = groundwork.options
    size = 0 if variant == "aco" else options.population or POPULATION
    baselines = dict(sorted(groundwork.backfiller.drafts.items())) if options.seeding else None
    return State(int(rng.integers(2**63)), founders(groundwork.backfiller.instance.problem, baselines, size, rng))

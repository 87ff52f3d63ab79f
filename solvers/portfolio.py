"""The solvers `auto`, `ga` and `aco`: which methods each one runs, and how it divides its time among them."""

from typing import Literal

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.session import Session
from pulseplan.solvers.milp.size import is_full_model_small
from pulseplan.solvers.milp.solver import SEARCH
from pulseplan.solvers.pooled.driver import solve_pooled
from pulseplan.solvers.pooled.scope import suits
from pulseplan.solvers.population.driver import search_packings
from pulseplan.solvers.population.random_keys.driver import search_genomes
from pulseplan.solvers.problem.instance import Score, Solution
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.baselines import backfill_conservatively
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.local_search import anneal, is_enough, repaired

Variant = Literal["ga", "ga-serial", "aco"]

_AUTO_VARIANT: Variant = "aco"
_SHARE_BEFORE_LOCAL = 0.5  # the most of the time that the population takes before local search
_BRIEF_SHARE = 0.1  # likewise, where local search gains more in a second than the population does
_LEAST_PATIENCE = 50  # generations without a gain, after which local search may take over
_SHARE_BEFORE_EXACT = 0.5  # at most; local search on a small campaign usually ends much sooner
_LEAST_EXACT_S = 2.0  # the MILP's process needs about a second to start


def auto(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Solve by the pooled model or the full MILP where one applies, and otherwise by the heuristics alone."""
    if campaign.is_plain and suits(campaign):
        return solve_pooled(_search_briefly_then_anneal, context, campaign, rng, stop, progress)
    if campaign.is_plain and is_full_model_small(campaign, _on_time_value(context), stop.iterations):
        return _anneal_then_prove(context, campaign, rng, stop, progress)
    if campaign.objective == "makespan":
        return _search_briefly_then_anneal(context, campaign, rng, stop, progress)
    return evolutionary(_AUTO_VARIANT, context, campaign, rng, stop, progress)


def evolutionary(
    variant: Variant,
    context: SolveContext,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    share: float = _SHARE_BEFORE_LOCAL,
) -> Schedule:
    """Solve with a genetic algorithm or an ant colony, then repair and anneal unless local search is off.

    Before local search, the population takes at most `share` of the time.
    """
    instance, options, certificate = context.backfiller.instance, context.options, context.certificate
    stage = stop.stage(share) if options.local_search else stop
    seeds = _seeds(context, stage) if options.seeding else []
    found = None
    if not stop() and not any(is_enough(instance, seed.score, certificate) for seed in seeds):
        found = _search_population(variant, context, seeds, rng, stage, progress)
    if found and options.local_search and not certificate.rules_out_on_time:
        found = repaired(instance, found, context.threads, rng, stop, progress)
    empty = Solution(Score(len(instance.problem.segments), 0, 0, 0), instance.new_placements())
    best = min(filter(None, [found, *seeds, empty]), key=lambda solution: solution.score)
    if options.local_search and not stop():
        starts = [best.placed]
        if context.start_from is not None:
            starts.append(from_schedule(instance, context.start_from))
        best = anneal(instance, starts, context.threads, rng, stop, progress, certificate)
    return to_schedule(instance, best.placed)


def _seeds(context: SolveContext, stop: Stop) -> list[Solution]:
    """Return the best of the baselines and, unless that is good enough, a schedule by conservative backfilling."""
    instance = context.backfiller.instance
    baselines = [solution for _, solution in sorted(context.backfiller.solutions.items())]
    best = min(baselines, key=lambda solution: solution.score)
    if stop() or is_enough(instance, best.score, context.certificate):
        return [best]
    return list(filter(None, [best, backfill_conservatively(instance, stop)]))


def _search_population(
    variant: Variant,
    context: SolveContext,
    seeds: list[Solution],
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Solution | None:
    """Run the population until `stop`, until it is near the bound or, before local search, until it stalls."""
    instance = context.backfiller.instance

    def is_done(score: Score, gainful_generations: int, idle_generations: int) -> bool:
        patience = max(_LEAST_PATIENCE, gainful_generations)
        if variant != "ga-serial":  # its generations are short, and a large campaign has more to try
            patience = max(patience, len(instance.problem.segments))
        has_stalled = context.options.local_search and idle_generations >= patience
        return has_stalled or is_enough(instance, score, context.certificate)

    if variant == "ga-serial":
        return search_genomes(context, rng, stop, progress, is_done)
    return search_packings(variant, context, seeds, rng, stop, progress, is_done)


def _search_briefly_then_anneal(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    return evolutionary(_AUTO_VARIANT, context, campaign, rng, stop, progress, _BRIEF_SHARE)


def _anneal_then_prove(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    """Run local search, then solve the full MILP with that plan as its incumbent."""
    certificate = context.certificate
    has_time = (1 - _SHARE_BEFORE_EXACT) * stop.remaining_s >= _LEAST_EXACT_S
    stage = stop.stage(_SHARE_BEFORE_EXACT) if has_time else stop
    best = Evaluated.of(campaign, _search_briefly_then_anneal(context, campaign, rng, stage, progress))
    if stop() or stop.remaining_s < _LEAST_EXACT_S or (best.is_on_time and certificate.is_met_by(best.replay.value)):
        return best.schedule
    with Session(SEARCH, campaign, best, certificate, context.threads, rng, stop) as session:
        return (session.finish("exact search", progress) or best).schedule


def _on_time_value(context: SolveContext) -> float:
    """Return the makespan in seconds of the best baseline without late jobs, or inf if there is none.

    The result has a meaning only when the objective is the makespan.
    """
    backfiller = context.backfiller
    slots = [solution.score.value for solution in backfiller.solutions.values() if solution.score[:2] == (0, 0)]
    return min(slots, default=np.inf) * backfiller.instance.campaign.slot_s

"""The solvers `auto`, `ga`, `aco` and `local`: which methods each one runs, and how it divides its time among them.

The heuristics are a population search followed by local search. Before each, the feasibility search works on any late
jobs. `auto` adds an exact model where one is small enough: a *pooled* one, which only counts interchangeable nodes, or
the *full MILP*, which also chooses each job's nodes.

`context.certificate` holds the lower bound, and the gap to it at which a search may end. `stop.stage(share)` is a
stopping rule for that share of the time left, and `stop()` says whether the time is up. A solution's `placed` is its
schedule as arrays. The option `seeding` starts the population from backfilled schedules, which are its *seeds*.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

import numpy as np

from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.session import search_exactly
from pulseplan.solvers.levers.context import PlanContext
from pulseplan.solvers.levers.search import search_settings
from pulseplan.solvers.milp.size import is_full_model_small, is_worth_proving
from pulseplan.solvers.milp.solver import SEARCH
from pulseplan.solvers.pooled.driver import solve_pooled
from pulseplan.solvers.pooled.scope import suits
from pulseplan.solvers.population.driver import search_packings
from pulseplan.solvers.population.random_keys.driver import search_genomes
from pulseplan.solvers.problem.instance import Score, Solution
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.baselines import backfill_conservatively
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.feasibility.search import meet_deadlines
from pulseplan.solvers.search.incumbent import Incumbent
from pulseplan.solvers.search.local_search import anneal, best_of_repairs, is_enough

PopulationMethod = Literal["ga", "ga-serial", "aco"]


@dataclass(frozen=True)
class PortfolioParams:
    """How `auto`, `ga` and `aco` divide their time.

    The population searches until its share of the time is over or it stalls, and local search goes on from its best
    schedule. On a small campaign, `auto` then hands over to a MILP. Each share is of the time that is left.

    Attributes:
        auto_method: The population search that `auto` runs.
        share_before_local: The most that the population takes before local search.
        brief_share: Replaces `share_before_local` before an exact model, and for the makespan, where local search gains
            more in a second than the population does.
        least_patience: The generations without a gain after which local search may take over.
        first_feasibility_share: The most of the population's time that the feasibility search takes before it.
        feasibility_share: The most that the feasibility search takes after the population.
        costly_repair: If repairs raise the value by more than this share, the population searches again.
        share_before_milp: The most that the heuristics take before the MILP. On a small campaign they end much sooner.
        share_before_lever_milp: Replaces `share_before_milp` for a campaign with levers.
        least_milp_s: The least time for which the MILP is started, since its process needs about a second.
    """

    auto_method: PopulationMethod = "aco"
    share_before_local: float = 0.5
    brief_share: float = 0.1
    least_patience: int = 50
    first_feasibility_share: float = 0.3
    feasibility_share: float = 0.5
    costly_repair: float = 0.005
    share_before_milp: float = 0.5
    share_before_lever_milp: float = 0.6
    least_milp_s: float = 2.0


PORTFOLIO = PortfolioParams()


def auto(context: PlanContext, stop: Stop) -> None:
    """The solver `auto`. It searches the levers' settings, and ends with their MILP if the campaign is small."""
    incumbent, campaign = context.incumbent, context.incumbent.campaign
    # `is_worth_proving` says whether the levers' MILP is small enough for HiGHS to be likely to finish.
    ends_exactly = not campaign.is_plain and is_worth_proving(campaign, stop)
    # This runs `_best_method` at each setting of the levers that is worth a try. A plain campaign has only one.
    search_settings(_best_method, context, stop.stage(PORTFOLIO.share_before_lever_milp) if ends_exactly else stop)
    if ends_exactly and not incumbent.is_gap_closed:
        search_exactly(SEARCH, incumbent, context.default_context, stop)


def _best_method(context: SolveContext, stop: Stop) -> Schedule:
    """Solve by the pooled model or the full MILP where one applies, and otherwise by the heuristics alone."""
    campaign = context.campaign
    # `suits` says whether a pooled model can describe the campaign.
    if campaign.is_plain and suits(campaign):
        return solve_pooled(_search_briefly_then_anneal, context, stop)
    if campaign.is_plain and is_full_model_small(campaign, _best_baseline_makespan_s(context), stop.iterations):
        return _anneal_then_prove(context, stop)
    if campaign.objective == "makespan":
        return _search_briefly_then_anneal(context, stop)
    return evolutionary(PORTFOLIO.auto_method, context, stop)


def evolutionary(
    method: PopulationMethod, context: SolveContext, stop: Stop, share: float = PORTFOLIO.share_before_local
) -> Schedule:
    """Solve with a genetic algorithm or an ant colony, then repair and anneal unless local search is off.

    Before local search, the population takes at most `share` of the time.
    """
    instance, options, certificate = context.instance, context.options, context.certificate
    stage = stop.stage(share) if options.local_search else stop
    seeds = _starting_solutions(context, stage) if options.seeding else []
    found = None
    if not stop() and not any(is_enough(instance, seed.score, certificate) for seed in seeds):
        found = _search_population(method, context, seeds, stage)
    if found and options.local_search and not found.score.is_on_time:
        late_value, found = found.score.value, _repaired(context, found, seeds, stop)
        is_costly = found.score.value - late_value > PORTFOLIO.costly_repair * abs(late_value)
        if found.score.is_on_time and is_costly and method != "ga-serial" and not stop():  # `ga-serial` takes no seeds
            seeds.append(found)
            found = _search_population(method, replace(context, resumed=None), seeds, stop.stage(share))
    # The last resort is the schedule in which every segment is missing.
    empty = Solution(Score(len(instance.problem.segments), 0, 0, 0), instance.new_placements())
    best = min(filter(None, [found, *seeds, empty]), key=attrgetter("score"))
    return _annealed(context, best, stop) if options.local_search else to_schedule(instance, best.placed)


def local(context: SolveContext, stop: Stop) -> Schedule:
    """Repair and anneal the best backfilled schedule, with no population. It is the control for `evolutionary`."""
    best = min(_starting_solutions(context, stop), key=attrgetter("score"))
    return _annealed(context, _repaired(context, best, [], stop), stop)


def _annealed(context: SolveContext, best: Solution, stop: Stop) -> Schedule:
    """Anneal from the better of `best` and the given start, if there is time."""
    instance = context.instance
    if not stop():
        starts = [best.placed]
        if context.start_from is not None:
            starts.append(from_schedule(instance, context.start_from))
        best = anneal(instance, starts, context.threads, context.rng, stop, context.progress, context.certificate)
    return to_schedule(instance, best.placed)


def _starting_solutions(context: SolveContext, stop: Stop) -> list[Solution]:
    """Return the best of the baselines and, unless that is good enough, a schedule by conservative backfilling.

    If both are late, a brief feasibility search adds a third. A population that starts late tends to stay late.
    """
    instance = context.instance
    best = context.backfiller.best_solution()
    if stop() or is_enough(instance, best.score, context.certificate):
        return [best]
    seeds = list(filter(None, [best, backfill_conservatively(instance, stop)]))
    if not context.options.local_search:
        return seeds
    best, stage = min(seeds, key=attrgetter("score")), stop.stage(PORTFOLIO.first_feasibility_share)
    [rng] = context.rng.spawn(1)  # a population that has no use for this seed then goes just as it would without it
    repaired = meet_deadlines(instance, best, rng, stage, context.progress, is_brief=True)
    return seeds if repaired is best else [*seeds, repaired]


def _repaired(context: SolveContext, found: Solution, seeds: list[Solution], stop: Stop) -> Solution:
    """Work on the late jobs of `found` and then, if the `seeds` are late too, on those of the best of all."""
    instance, rng, progress = context.instance, context.rng, context.progress
    found = meet_deadlines(instance, found, rng, stop.stage(PORTFOLIO.brief_share), progress, is_brief=True)
    # These repairs see heat exactly. They cannot succeed if `rules_out_on_time` proves that some job must be late.
    if not context.certificate.rules_out_on_time:
        is_hopeful = any(seed.score.is_on_time for seed in seeds)  # an overload needs the time for the last step
        stage = stop.stage(1 if is_hopeful else PORTFOLIO.feasibility_share)
        found = best_of_repairs(instance, found, context.threads, rng, stage, progress)
    best = min([found, *seeds], key=attrgetter("score"))
    if best.score.is_on_time:
        return found
    return meet_deadlines(instance, best, rng, stop.stage(PORTFOLIO.feasibility_share), progress)


def _search_population(
    method: PopulationMethod, context: SolveContext, seeds: list[Solution], stop: Stop
) -> Solution | None:
    """Run the population until `stop`, until it is near the bound or, before local search, until it stalls."""
    instance = context.instance

    def is_done(score: Score, gainful_generations: int, idle_generations: int) -> bool:
        # The longer the population has gone on gaining, the longer it may go without a gain.
        patience = max(PORTFOLIO.least_patience, gainful_generations)
        if method != "ga-serial":  # `ga` and `aco` have short generations, and a large campaign needs more of them
            patience = max(patience, len(instance.problem.segments))
        has_stalled = context.options.local_search and idle_generations >= patience
        return has_stalled or is_enough(instance, score, context.certificate)

    if method == "ga-serial":
        return search_genomes(context, context.rng, stop, context.progress, is_done)
    return search_packings(method, context, seeds, context.rng, stop, context.progress, is_done)


def _search_briefly_then_anneal(context: SolveContext, stop: Stop) -> Schedule:
    return evolutionary(PORTFOLIO.auto_method, context, stop, PORTFOLIO.brief_share)


def _anneal_then_prove(context: SolveContext, stop: Stop) -> Schedule:
    """Run local search, then solve the full MILP with that plan as its incumbent."""
    incumbent = Incumbent(context.campaign, context.certificate, context.progress)
    has_time = (1 - PORTFOLIO.share_before_milp) * stop.remaining_s >= PORTFOLIO.least_milp_s
    incumbent.update(
        _search_briefly_then_anneal(context, stop.stage(PORTFOLIO.share_before_milp) if has_time else stop)
    )
    if stop.remaining_s >= PORTFOLIO.least_milp_s and not incumbent.is_gap_closed:
        search_exactly(SEARCH, incumbent, context, stop)
    return incumbent.plan.schedule


def _best_baseline_makespan_s(context: SolveContext) -> float:
    """Return the least makespan in seconds of the baselines without late jobs, or inf. Only for that objective."""
    backfiller = context.backfiller
    slots = [solution.score.value for solution in backfiller.solutions.values() if solution.score.is_on_time]
    return min(slots, default=np.inf) * backfiller.instance.campaign.slot_s

"""Replanning near an earlier plan: running jobs stay in place, and every other job moves only if that pays."""

from collections.abc import Collection, Mapping

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.held_rates import held_rates, with_cautious_rates
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, ReferenceSchedule
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.island import Island
from pulseplan.solvers.search.local_search import anneal, repair, typical_change
from pulseplan.solvers.search.overruns import SEARCH_SHARE, pull_in_overruns

_FIRST_TEMPERATURE = 0.01  # low, so that annealing keeps the shape of the earlier plan


def stay_near(
    earlier: Schedule,
    running: Mapping[str, float],
    min_gain: float,
    threads: int,
    only_fit: bool,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    """Plan the campaign by local search from the schedule `earlier`, with a charge for each job that moves.

    With its first five arguments bound, this is a solver.

    Args:
        earlier: The earlier plan. It has complete pulses for each job that it has.
        running: The jobs that must keep their start and nodes, each with the latest finish, in seconds, that it may
            choose.
        min_gain: The charge for moving a job, as a share of the mean segment's value.
        threads: The number of threads for the search.
        only_fit: Whether to end once every job has a place, without improving the value.
    """

    def search(seen: Campaign, within: Stop) -> Schedule:
        return _search(earlier, running, min_gain, threads, only_fit, seen, rng, within, progress)

    if only_fit or not held_rates(campaign):
        return search(with_cautious_rates(campaign), stop)
    schedule = search(with_cautious_rates(campaign), stop.stage(SEARCH_SHARE))
    return schedule if stop() else pull_in_overruns(campaign, schedule, lambda pinned: search(pinned, stop.stage()))


def _search(
    earlier: Schedule,
    running: Mapping[str, float],
    min_gain: float,
    threads: int,
    only_fit: bool,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    """Put the jobs back in their earlier places, running ones first, insert those that do not fit there, and anneal."""
    instance = Instance(campaign)
    first_run.compile_now("anneal", progress=progress)
    problem, reference = instance.problem, from_schedule(instance, earlier)
    numbers = np.argsort(instance.job_order)[[campaign.jobs.index_of[job] for job in running]]
    problem.segments["is_running"][numbers] = True
    reference.assignments["end"] = problem.slots
    instance.reference = ReferenceSchedule(
        reference.assignments.copy(), reference.nodes, min_gain * typical_change(problem)
    )
    island = Island(instance, from_schedule(instance, _unchanged_part(campaign, earlier, running)))
    _reinsert_each(island, np.intersect1d(numbers, _missing(island.placed)), rng, may_move=False)
    if len(np.intersect1d(numbers, _missing(island.placed))):  # the others are in its way, so it goes first
        island = Island(instance, instance.new_placements())
        _reinsert_each(island, np.sort(numbers), rng, may_move=False)
    _reinsert_each(island, _missing(island.placed), rng, may_move=False)
    island = Island(instance, _without_orphans(problem, island.placed))
    _reinsert_each(island, _missing(island.placed), rng, may_move=True)

    if only_fit:
        placed = island.placed
        if len(_missing(placed)):
            placed = repair(instance, placed, threads, rng, stop).placed
        return to_schedule(instance, placed)

    # Once all have a place, each may stretch into the time that is free after it.
    instance.reference.assignments["finish"] = problem.slots
    instance.reference.assignments["finish"][numbers] = np.array(list(running.values())) / campaign.slot_s
    _reinsert_each(island, np.flatnonzero(island.placed.assignments["mode"] != NONE), rng, may_move=False)
    return to_schedule(
        instance,
        anneal(instance, [island.placed], threads, rng, stop, progress, first_temperature=_FIRST_TEMPERATURE).placed,
    )


def _unchanged_part(campaign: Campaign, earlier: Schedule, running: Collection[str]) -> Schedule:
    """Return the earlier pulses of the jobs that are running or whose rows are still usable."""
    usable, pulses = Evaluated.of(campaign, earlier).usable_part().pulses, earlier.pulses
    return Schedule.from_frame(pulses[pulses["job"].isin({*usable["job"], *running})])


def _missing(placed: Placements) -> Array:
    return np.flatnonzero(placed.assignments["mode"] == NONE)


def _reinsert_each(island: Island, members: Array, rng: np.random.Generator, *, may_move: bool) -> None:
    """Remove and reinsert each member in turn. Unless `may_move`, it may take only its earlier place."""
    if len(members):
        [region] = island.regions(1, 0.0, 0.0, rng)
        island.improve(region._replace(members=members, may_move=may_move), len(members), np.zeros(1, np.bool_))


def _without_orphans(problem: Problem, placed: Placements) -> Placements:
    """Unplace the descendants of missing segments in `placed`: a job that finds a new place may push them along."""
    modes = placed.assignments["mode"]
    for number, (first, end) in enumerate(problem.segments[["first_parent", "first_child"]].tolist()):
        if first < end and (modes[problem.relatives[first:end]] == NONE).any():
            modes[number] = NONE
    return placed

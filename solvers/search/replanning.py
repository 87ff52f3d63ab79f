"""Local search near an earlier plan: running jobs stay in place, and every other job moves only if that pays."""

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.kernels.core.records import NONE, Placements, Problem, ReferenceSchedule
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.island import Island
from pulseplan.solvers.search.local_search import ANNEALING, anneal, repair, typical_change


class StayNear:
    """A search from an earlier plan, with a charge for each job that moves.

    Creating it puts the jobs back in their earlier places, running ones first, and inserts those that do not fit there.

    Args:
        campaign: What is left to plan, with its running jobs marked.
        earlier: The earlier plan. It has complete pulses for each job that it has.
        min_gain: The charge for moving a job, as a share of the mean segment's value.
        threads: The number of threads for the search.
        rng: The search's random generator.
    """

    def __init__(
        self, campaign: Campaign, earlier: Schedule, min_gain: float, threads: int, rng: np.random.Generator
    ) -> None:
        self._threads, self._rng = threads, rng
        self._instance = instance = Instance(campaign)  # a copy of its own, since it gets the earlier plan
        self._running = np.flatnonzero(instance.problem.segments["is_running"])
        self._latest_finishes = instance.reference.assignments["finish"][self._running]
        instance.reference = self._reference(earlier, min_gain)
        self._island = self._reinserted(_unchanged_part(campaign, earlier))

    def places_all(self, stop: Stop) -> bool:
        """Return whether every job has a place, or gets one by repairs before `stop`."""
        if not len(self._island.missing()):
            return True
        return repair(self._instance, self._island.placed, self._threads, self._rng, stop).score.unplaced == 0

    def improve(self, stop: Stop, progress: ProgressCallback) -> Schedule:
        """Anneal at a low temperature, which keeps the shape of the earlier plan, and return the best schedule."""
        instance, island = self._instance, self._island
        # Now that all have a place, each may stretch into the time that is free after it.
        instance.reference.assignments["finish"] = instance.problem.slots
        instance.reference.assignments["finish"][self._running] = self._latest_finishes
        island.reinsert_each(np.flatnonzero(island.placed.assignments["mode"] != NONE), self._rng, may_move=False)
        best = anneal(
            instance, [island.placed], self._threads, self._rng, stop, progress, first_temperature=ANNEALING.gentle
        )
        return to_schedule(instance, best.placed)

    def _reference(self, earlier: Schedule, min_gain: float) -> ReferenceSchedule:
        """Return the earlier plan as a reference. A running job that it cannot describe keeps just its nodes."""
        problem, pinned = self._instance.problem, self._instance.reference
        assignments, nodes, _ = from_schedule(self._instance, earlier)
        for number in self._running[assignments["mode"][self._running] == NONE].tolist():
            assignments[number] = pinned.assignments[number]
            first = problem.segments[number].nodes_at
            own = slice(first, first + problem.modes[assignments[number].mode].width)
            nodes[own] = pinned.nodes[own]
        assignments["end"] = problem.slots
        return ReferenceSchedule(assignments, nodes, min_gain * typical_change(problem))

    def _reinserted(self, unchanged: Schedule) -> Island:
        instance, running, rng = self._instance, self._running, self._rng
        island = Island(instance, from_schedule(instance, unchanged))
        island.reinsert_each(np.intersect1d(running, island.missing()), rng, may_move=False)
        if len(np.intersect1d(running, island.missing())):  # the others are in its way, so it goes first
            island = Island(instance, instance.new_placements())
            island.reinsert_each(running, rng, may_move=False)
        island.reinsert_each(island.missing(), rng, may_move=False)
        island = Island(instance, _without_orphans(instance.problem, island.placed))
        island.reinsert_each(island.missing(), rng, may_move=True)
        return island


def _unchanged_part(campaign: Campaign, earlier: Schedule) -> Schedule:
    """Return the earlier pulses of the jobs that are running or whose rows are still usable."""
    # The plant's tables are left out, since the campaign has its fans and its supply air as fixed inputs.
    transfers = earlier.tables.get("transfers")
    usable = Evaluated.of(campaign, Schedule.from_frame(earlier.pulses, transfers=transfers)).usable_part()
    running = [campaign.jobs.ids[job] for job, own in campaign.jobs.extras.items() if own.running]
    is_kept = earlier.pulses["job"].isin({*usable.pulses["job"], *running})
    return Schedule.from_frame(earlier.pulses[is_kept], transfers=transfers)


def _without_orphans(problem: Problem, placed: Placements) -> Placements:
    """Unplace the descendants of missing segments in `placed`: a job that finds a new place may push them along."""
    modes = placed.assignments["mode"]
    for number, (first, end) in enumerate(problem.segments[["first_parent", "first_child"]].tolist()):
        if first < end and (modes[problem.relatives[first:end]] == NONE).any():
            modes[number] = NONE
    return placed

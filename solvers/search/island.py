"""One schedule under local search, and the regions of time in which threads improve it.

An *island* is a copy of a schedule that evolves apart from any others. A *region* is a range of its slots, with the
segments inside it as its members. Each segment has a *penalty*, which is how many times it counts while it is late or
missing, and which rises whenever a move fails to repair it.

A *move* removes a few members and inserts them again. A segment is *missing* if it has no place, which its mode of NONE
shows. `problem.memory_slots` is how long a change of power still shows in a heat sink.

An *assignment* has a segment's mode, its `start` slot, its exclusive `end` slot, and the instant at which its work is
done (`finish`). The instance's *reference* holds the places of running jobs, or those of an earlier plan.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.solvers.kernels.core.records import HEAP_ENTRY, NONE, SCORE, Array, Placements, Problem
from pulseplan.solvers.kernels.moves.loading import load
from pulseplan.solvers.kernels.moves.region import MOST_REMOVED, MOVE, TIME_WINDOW, Region
from pulseplan.solvers.kernels.moves.reinsertion import improve
from pulseplan.solvers.problem import memory
from pulseplan.solvers.problem.instance import Instance, Score

_FEW_LATE = 20  # with more late segments than this, every region has some to repair, so cuts need not avoid them
_CUT_JITTER = 0.4  # of a region's segments: how far a cut varies, so that no slot is always between two regions


class MovesOutcome(NamedTuple):
    """What some moves in one region did."""

    moves_tried: int
    value_change: float  # negative for a gain


class Island:
    """A private copy of a schedule, with its resource profile, that local search changes in place.

    Segments of the given placements that break a limit are left out.
    """

    def __init__(self, instance: Instance, placed: Placements) -> None:
        self.problem = problem = instance.problem
        self._reference = instance.reference
        self.profile = instance.new_profile()
        self.placed = memory.copy_placements(placed)
        scores = np.zeros(1, SCORE)
        # `load` adds the segments to the profile, unplaces those that break a limit, and writes the score.
        load(problem, self.profile, self.placed, memory.new_scratch(problem), self._reference, scores)
        self.placed_value = float(scores[0].value)  # what the placed segments add to the objective
        self._saved = memory.copy_placements(self.placed)  # where a move keeps what it needs to undo itself
        self._penalties = np.ones(len(problem.segments))

    def score(self) -> Score:
        """Return the score of the schedule as it stands, without the search's penalties."""
        return Score.of_assignments(self.problem, self.placed.assignments, self.placed_value)

    def regions(
        self, count: int, temperature: float, penalty_increment: float, rng: np.random.Generator
    ) -> list[Region]:
        """Split the horizon into up to `count` regions with about as many segments each, one for each thread.

        They lie so far apart that heat from one does not reach the next. While a segment is missing there is only one.
        At a `temperature` of 0, moves reinsert the members one at a time, in order of start. A `penalty_increment` of 0
        also resets the penalties.
        """
        problem, assignments = self.problem, self.placed.assignments
        if not penalty_increment:
            self._penalties[:] = 1
        cuts = self._cuts(count, penalty_increment > 0, rng)
        regions = []
        starts = [0, *(cut + problem.memory_slots + 1 for cut in cuts)]
        ends = [*cuts, problem.slots]
        for start, end in zip(starts, ends, strict=True):
            # Missing segments are members too. There is then only one region, so no two threads share them.
            inside = (assignments["mode"] == NONE) | ((assignments["start"] >= start) & (assignments["end"] <= end))
            members = np.flatnonzero(inside)
            if len(members) == 0:
                continue
            region = Region(
                start=start,
                end=end,
                members=members if temperature else members[np.argsort(assignments["start"][members], kind="stable")],
                temperature=temperature,
                penalty_increment=penalty_increment,
                penalties=self._penalties,
                reference=self._reference,
                may_move=True,
                # `stream` is the state of the region's random numbers. The arrays after it are a move's working memory.
                stream=rng.integers(2**64, size=1, dtype=np.uint64),
                move=np.zeros(1, MOVE),
                removed=np.zeros(MOST_REMOVED, np.int64),
                order=np.zeros(max(MOST_REMOVED, len(problem.nodes)), HEAP_ENTRY),
                clearing_cost=np.zeros(len(problem.nodes)),
                time_windows=np.zeros(len(problem.segments), TIME_WINDOW),
                scores=np.zeros(2, SCORE),
            )
            regions.append(region)
        return regions

    def improve(self, region: Region, moves: int, halt: Array) -> MovesOutcome:
        """Try up to `moves` moves in one region, or until `halt[0]` is set.

        The caller must add the change in value to `placed_value`, since threads may be improving other regions.
        """
        scratch = memory.new_scratch(self.problem)
        return MovesOutcome(
            *improve(self.problem, self.profile, self.placed, self._saved, scratch, region, moves, halt)
        )

    def missing(self) -> Array:
        """Return the numbers of the segments that have no place."""
        return np.flatnonzero(self.placed.assignments["mode"] == NONE)

    def reinsert_each(self, members: Array, rng: np.random.Generator, *, may_move: bool) -> None:
        """Remove and reinsert these segments in turn.

        Unless `may_move`, each may take only its place in the instance's reference: that of a running job, or of an
        earlier plan.
        """
        if len(members):
            [region] = self.regions(1, temperature=0.0, penalty_increment=0.0, rng=rng)
            region = region._replace(members=members, may_move=may_move)
            never_halt = np.zeros(1, np.bool_)
            self.placed_value += self.improve(region, len(members), never_halt).value_change

    def _cuts(self, count: int, avoids_late: bool, rng: np.random.Generator) -> list[int]:
        """Draw the slots at which regions end, so that about as many segments start in each.

        With `avoids_late`, drop each cut that would separate a late segment from its earliest start. A segment cannot
        leave its region, so it could not be repaired.
        """
        problem, assignments = self.problem, self.placed.assignments
        if (assignments["mode"] == NONE).any():
            return []
        shares = (np.arange(1, count) + rng.uniform(-_CUT_JITTER, _CUT_JITTER, count - 1)) / count
        cuts: list[int] = np.quantile(assignments["start"], shares).astype(int).tolist()
        if not avoids_late:
            return cuts
        # `epsilon` is the tolerance on times, in slots.
        late = assignments["finish"] > problem.segments["deadline"] + problem.epsilon
        # A region begins only once the heat from before its cut has faded, so the cut must be that much earlier.
        last_harmless_cuts = problem.segments["earliest"][late] - problem.memory_slots - 1
        ends = assignments["end"][late]
        kept = [cut for cut in cuts if not ((last_harmless_cuts < cut) & (cut < ends)).any()]
        return kept if len(last_harmless_cuts) <= _FEW_LATE else cuts


def with_running_jobs(instance: Instance) -> Island:
    """Return an island with only the running jobs, on their nodes and at the cheapest pulses that end them in time."""
    island = Island(instance, instance.new_placements())
    running = np.flatnonzero(instance.problem.segments["is_running"])
    island.reinsert_each(running, np.random.default_rng(0), may_move=False)
    return island


def without_orphans(problem: Problem, placed: Placements) -> Placements:
    """Unplace the descendants of missing segments in `placed`: a job that finds a new place may push them along."""
    modes = placed.assignments["mode"]
    # `relatives` lists each segment's parents and then its children. Parents are numbered first, so one pass is enough.
    for number, (first, end) in enumerate(problem.segments[["first_parent", "first_child"]].tolist()):
        if first < end and (modes[problem.relatives[first:end]] == NONE).any():
            modes[number] = NONE
    return placed

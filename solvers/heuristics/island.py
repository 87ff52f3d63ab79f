"""One schedule under local search, and the regions of time in which threads improve it."""

import numpy as np

from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.instance import Instance, Score
from pulseplan.solvers.compiled.layout import HEAP_ENTRY, NONE, SCORE, Array, Placements
from pulseplan.solvers.search.loading import load
from pulseplan.solvers.search.region import MOST_REMOVED, MOVE, ROOM, Region
from pulseplan.solvers.search.reinsertion import improve

_FEW_LATE = 20  # with more, there is enough to mend inside every region


class Island:
    def __init__(self, instance: Instance, placed: Placements) -> None:
        self.problem = problem = instance.problem
        self._home = instance.home
        self.ledger, self.placed, scores = instance.new_ledger(), memory.copy_placements(placed), np.zeros(1, SCORE)
        load(problem, self.ledger, self.placed, memory.new_scratch(problem), self._home, scores)
        self.booked_value = float(scores[0].value)
        self._saved = memory.copy_placements(self.placed)
        self._weights = np.ones(len(problem.segments))

    def score(self) -> Score:
        spots = self.placed.spots
        is_placed = spots["mode"] != NONE
        lateness = (spots["finish"] - self.problem.segments["deadline"])[is_placed]
        lateness = lateness[lateness > self.problem.epsilon]
        value = spots["finish"][is_placed].max(initial=0) if self.problem.by_finish else self.booked_value
        return Score(len(spots) - int(is_placed.sum()), len(lateness), round(float(lateness.sum()), 9), float(value))

    def regions(self, count: int, temperature: float, insistence: float, rng: np.random.Generator) -> list[Region]:
        """Up to `count` regions with about as many segments each, further apart than a sink remembers."""
        problem, spots = self.problem, self.placed.spots
        if not insistence:
            self._weights[:] = 1
        cuts = self._cuts(count, insistence > 0, rng)
        regions = []
        for start, end in zip(
            [0, *(cut + problem.memory_slots + 1 for cut in cuts)], [*cuts, problem.slots], strict=True
        ):
            inside = (spots["mode"] == NONE) | ((spots["start"] >= start) & (spots["end"] <= end))
            members = np.flatnonzero(inside)
            if len(members) == 0:
                continue
            region = Region(
                start=start,
                end=end,
                members=members if temperature else members[np.argsort(spots["start"][members], kind="stable")],
                temperature=temperature,
                insistence=insistence,
                weights=self._weights,
                home=self._home,
                may_stray=True,
                stream=rng.integers(2**64, size=1, dtype=np.uint64),
                move=np.zeros(1, MOVE),
                removed=np.zeros(MOST_REMOVED, np.int64),
                order=np.zeros(max(MOST_REMOVED, len(problem.nodes)), HEAP_ENTRY),
                burden=np.zeros(len(problem.nodes)),
                rooms=np.zeros(len(problem.segments), ROOM),
                scores=np.zeros(2, SCORE),
            )
            regions.append(region)
        return regions

    def improve(self, region: Region, moves: int, halt: Array) -> tuple[int, float]:
        """The number of moves tried, and the change that the caller must add to `booked_value`."""
        scratch = memory.new_scratch(self.problem)
        return improve(self.problem, self.ledger, self.placed, self._saved, scratch, region, moves, halt)

    def _cuts(self, count: int, spare_late: bool, rng: np.random.Generator) -> list[int]:
        problem, spots = self.problem, self.placed.spots
        if (spots["mode"] == NONE).any():
            return []
        shares = (np.arange(1, count) + rng.uniform(-0.4, 0.4, count - 1)) / count
        cuts: list[int] = np.quantile(spots["start"], shares).astype(int).tolist()
        # A late segment must be able to reach the time in which it is due.
        late = spare_late & (spots["finish"] > problem.segments["deadline"] + problem.epsilon)
        firsts, ends = problem.segments["earliest"][late] - problem.memory_slots - 1, spots["end"][late]
        kept = [cut for cut in cuts if not ((firsts < cut) & (cut < ends)).any()]
        return kept if len(firsts) <= _FEW_LATE else cuts

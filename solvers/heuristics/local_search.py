"""Simulated annealing over the compiled remove-and-reinsert moves, on all cores.

Threads split a long campaign into regions of time, cut afresh in every round. Threads left over anneal copies of their
own, the islands. A small campaign cools several times, each time from the best schedule so far.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from pulseplan.solvers.certificate import Certificate
from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.instance import Instance, Score, Solution
from pulseplan.solvers.compiled.layout import NONE, Placements, Problem
from pulseplan.solvers.heuristics.island import Island
from pulseplan.solvers.heuristics.reporting import report_solution, value_of
from pulseplan.solvers.interface import ProgressCallback, Stop
from pulseplan.solvers.runtime.threads import profiles_that_fit, run_together
from pulseplan.solvers.search.region import Region

_HOT, _MILD, _COLD = 0.06, 0.003, 0.0007  # temperatures, as shares of the mean segment's value
_HEAT_PER_EXCESS, _HEAT_PER_SHARED_EXCESS = 0.4, 1.6  # over the bound, in the same measure
_MOVES_PER_SEGMENT = 3000  # in one cooling, if there is time
_IDLE_COOLINGS = 6
_PENALTY_REPAIR_SHARE, _PENALTY_INCREMENT = (
    0.6,
    0.5,
)  # early in a cooling, a fault counts for more each time it fails to mend
_LEAST_IDLE_ROUNDS = 3
_TIDYING_SHARE = 0.03
_REPEATABLE_LANES = 4  # with an iteration budget the work must not depend on the number of threads
_ROUND_S = 0.25
_LEAST_MOVES = 300  # in a region in one round


class Annealer:
    def __init__(
        self, instance: Instance, starts: list[Placements], threads: int, rng: np.random.Generator, stop: Stop
    ) -> None:
        self.instance, self.threads, self.rng, self.repeatable = instance, threads, rng, stop.iterations is not None
        lanes = lane_count(threads, stop)
        self.regions = region_count(instance.problem, lanes)
        first = min((self._completed(start, stop) for start in starts), key=Island.score)
        self.island_count = profiles_that_fit(lanes // self.regions, first.profile)
        self.islands = [first]
        self.best = Solution(first.score(), memory.copy_placements(first.placed))
        self.rounds = 0

    def cool(self, hot: float, stop: Stop, progress: ProgressCallback, suffices: Callable[[Score], bool]) -> None:
        """Anneal once from the best schedule, over a number of moves or what is left of the budget if that is less."""
        self._restart(self.island_count)
        problem, first_round, moves = self.instance.problem, self.rounds, 0
        scale = typical_change(problem)
        budget = _MOVES_PER_SEGMENT * len(problem.segments) * self.island_count
        penalty_increment = _PENALTY_INCREMENT
        used_before = stop.share_used(first_round)
        while not stop(self.rounds) and not suffices(self.best.score):
            cooled = max(moves / budget, (stop.share_used(self.rounds) - used_before) / max(1 - used_before, 1e-9))
            if cooled >= 1:
                break
            temperature = scale * hot * (_COLD / hot) ** cooled
            if penalty_increment and cooled > _PENALTY_REPAIR_SHARE:
                penalty_increment = 0.0
                if self.best.score[:2] != (0, 0):
                    self._restart(self.island_count)  # the weights have led away from the true ranking
            moves += self._round(temperature, penalty_increment, stop)
            self.rounds += 1
            report_solution(progress, "local search", self.rounds, self.instance, self.best)

    def repair_with_penalties(self, stop: Stop) -> None:
        self._restart(self.island_count)
        temperature, last_round = _MILD * typical_change(self.instance.problem), _LEAST_IDLE_ROUNDS
        while self.best.score[:2] != (0, 0) and self.rounds < last_round and not stop(self.rounds):
            before = self.best.score
            self._round(temperature, _PENALTY_INCREMENT, stop)
            self.rounds += 1
            if self.best.score[:3] < before[:3]:
                last_round = self.rounds + max(self.rounds, _LEAST_IDLE_ROUNDS)

    def tidy(self, stop: Stop) -> None:
        """Move each segment alone to its earliest best window, with nearly exact pulses."""
        if self.islands[0].score() > self.best.score:
            self._restart(1)
        island = self.islands[0]
        for count in dict.fromkeys([self.regions, 1]):
            shifts = [(island, region, len(region.members)) for region in island.regions(count, 0.0, 0.0, self.rng)]
            self._run(shifts, stop, race=False)
        if (score := island.score())[:3] <= self.best.score[:3]:
            self.best = Solution(score, island.placed)

    def _completed(self, start: Placements, stop: Stop) -> Island:
        """Put in what a start lacks, or any whole schedule would outrank it."""
        island = Island(self.instance, start)
        if len(missing := np.flatnonzero(island.placed.assignments["mode"] == NONE)):
            [region] = island.regions(1, 0.0, 0.0, self.rng)
            self._run([(island, region._replace(members=missing), len(missing))], stop, race=False)
        return island

    def _restart(self, count: int) -> None:
        if len(self.islands) != count or self.rounds:
            self.islands.clear()  # free the old ledgers first
            self.islands += [Island(self.instance, self.best.placed) for _ in range(count)]

    def _round(self, temperature: float, penalty_increment: float, stop: Stop) -> int:
        shifts = [
            (island, region, max(2 * len(region.members), _LEAST_MOVES))
            for island in self.islands
            for region in island.regions(self.regions, temperature, penalty_increment, self.rng)
        ]
        ends_s = np.inf if self.repeatable else time.monotonic() + _ROUND_S
        moves = self._run(shifts, lambda: stop() or time.monotonic() > ends_s, race=not self.repeatable)
        for island in self.islands:
            if (score := island.score()) < self.best.score:
                self.best = Solution(score, memory.copy_placements(island.placed))
        return moves

    def _run(self, shifts: list[tuple[Island, Region, int]], give_up: Callable[[], bool], race: bool) -> int:
        tasks = [partial(island.improve, region, moves) for island, region, moves in shifts]
        outcomes = [outcome or (0, 0.0) for outcome in run_together(tasks, self.threads, give_up, race=race)]
        for (island, _, _), (_, change) in zip(shifts, outcomes, strict=True):
            island.placed_value += change
        return sum(moves for moves, _ in outcomes)


def anneal(
    instance: Instance,
    starts: list[Placements],
    threads: int,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    certificate: Certificate | None = None,
    first_heat: float | None = None,
) -> Solution:
    """Improve the best of some schedules until `stop`, the certificate's gap, or several coolings in a row fail."""
    annealer, certificate = Annealer(instance, starts, threads, rng, stop), certificate or Certificate()
    search_stop, coolings, idle_coolings = stop.stage(1 - _TIDYING_SHARE), 0, 0
    suffices = partial(is_enough, instance, certificate=certificate)
    while not search_stop(annealer.rounds) and idle_coolings < _IDLE_COOLINGS and not suffices(annealer.best.score):
        before = annealer.best.score
        hot = _HOT if coolings % 2 else first_heat or _fitting_heat(instance.problem, before, certificate.lower_bound)
        annealer.cool(hot, search_stop, progress, suffices)
        gained = annealer.best.score < before._replace(value=before.value - 1e-9 * abs(before.value))
        coolings, idle_coolings = coolings + 1, 0 if gained else idle_coolings + 1
    if not stop():
        annealer.tidy(stop)
    return annealer.best


def repair(instance: Instance, start: Placements, threads: int, rng: np.random.Generator, stop: Stop) -> Solution:
    """Put in what a schedule lacks, and work on its late segments without losing its shape."""
    annealer = Annealer(instance, [start], threads, rng, stop)
    annealer.cool(_MILD, stop, lambda _: None, lambda score: score[:2] == (0, 0))
    return annealer.best


def repair_with_penalties(
    instance: Instance, start: Placements, threads: int, rng: np.random.Generator, stop: Stop
) -> Solution:
    """Work on faults until none is left, or as many rounds have failed as it took to make the last gain."""
    annealer = Annealer(instance, [start], threads, rng, stop)
    annealer.repair_with_penalties(stop)
    return annealer.best


def is_enough(instance: Instance, score: Score, certificate: Certificate) -> bool:
    return score[:2] == (0, 0) and certificate.is_met_by(value_of(instance, score))


def _fitting_heat(problem: Problem, score: Score, lower_bound: float) -> float:
    """A first temperature that keeps the shape of a schedule which is close to the bound."""
    if problem.by_finish:
        return _HOT
    excess = max(score.value - lower_bound, 0) / typical_change(problem) + score.unplaced + score.late
    heat = _HEAT_PER_SHARED_EXCESS if mostly_shares(problem) else _HEAT_PER_EXCESS
    return float(np.clip(heat * excess / len(problem.segments), _MILD, _HOT))


def mostly_shares(problem: Problem) -> bool:
    """Then much of the value lies in which segments share a host, and packing knows nothing of that."""
    return bool(problem.modes["shares"].mean() > 0.5)


def lane_count(threads: int, stop: Stop) -> int:
    return threads if stop.iterations is None else _REPEATABLE_LANES


def region_count(problem: Problem, lanes: int) -> int:
    """As many as there are lanes, while each is long against the time in which most segments can move."""
    if problem.by_finish or len(problem.claims):
        return 1  # the makespan is no sum over regions, and transfers reach back into earlier ones
    segments = problem.segments
    windows = np.minimum(segments["due"] - segments["earliest"], problem.lookahead_slots + segments["least_length"])
    region_slots = 2 * max(np.quantile(windows, 0.9), 1) + 4 * problem.memory_slots
    return int(np.clip(np.ptp(segments["earliest"]) / region_slots, 1, lanes))


def typical_change(problem: Problem) -> float:
    """The scale of the temperature: the value of the mean segment, or its length for the makespan."""
    modes = problem.modes[problem.segments["first_mode"]]
    if problem.by_finish:
        return float(problem.segments["least_length"].mean())
    pools = problem.pools[modes["pool"]]
    node_w = (
        modes["gpus"] * (problem.points["gpu_w"][modes["end_point"] - 1] - pools["gpu_idle_w"]) + pools["host_extra_w"]
    )
    value = np.abs(problem.tariff).mean() * np.abs(modes["work"] * modes["width"] * node_w).mean()
    return max(float(value + (modes["finish_cost"] * problem.segments["least_length"]).mean()), 1e-300)

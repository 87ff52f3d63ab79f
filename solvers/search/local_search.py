"""Local search: simulated annealing over the compiled ruin-and-recreate moves, on all cores.

Threads split a long campaign into *regions* of time. Threads left over anneal copies of the schedule, the *islands*. A
*round* improves every region of every island once, and the regions are cut anew for each. A *cycle* is one descent from
a high temperature to a low one. A small campaign has time for several, each from the best schedule so far.

A *move* removes a few segments and inserts them again. A segment is *missing* if it has no place, and a score's
`faults` are its missing segments, its late ones and their lateness, all of which rank before its value. A segment's
*penalty* is how many times it counts while it is late or missing. A `certificate` holds the lower bound, and the gap to
it at which a search may end. Times are in slots.

A temperature of 0 switches from annealing to a sweep, in which each move reinserts just the region's next segment.

`stop()` says whether the time is up or Ctrl-C has come, and `stop(rounds)` also whether that many rounds use up a
budget of iterations. `stop.stage(share)` makes such a rule for that share of the time left.

Repairs work only on faults. `repair_by_annealing` runs one mild cycle. `repair_with_penalties` keeps one temperature
and gives up once it stalls, and `best_of_repairs` makes several such attempts.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.kernels.core.records import Placements, Problem
from pulseplan.solvers.kernels.moves.region import Region
from pulseplan.solvers.problem import memory
from pulseplan.solvers.problem.instance import Instance, Score, Solution
from pulseplan.solvers.problem.memory import profiles_that_fit
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop, no_progress
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.search.island import Island, MovesOutcome
from pulseplan.solvers.search.reporting import report_solution, value_of


@dataclass(frozen=True)
class AnnealingParams:
    """The tuning of local search.

    In a cycle the temperature falls geometrically from a first one to `cold_temperature`. Temperatures are shares of
    the mean segment's value. The first temperature is higher the further the best schedule lies above the lower bound.
    Early in a cycle, the penalty of a late or missing segment rises until others make way for it.

    Attributes:
        hot_temperature: The highest first temperature of a cycle.
        gentle_temperature: The first temperature of a search that is to keep the shape of its start.
        mild_temperature: The lowest first temperature, and that of repairs.
        cold_temperature: The last temperature of every cycle.
        temperature_per_excess: The first temperature, as a multiple of the mean segment's relative excess over the
            bound.
        temperature_per_shared_excess: Replaces `temperature_per_excess` where most modes can share a node.
        moves_per_segment: The length of a cycle, if there is time.
        idle_cycles: The search ends after this many cycles in a row without a gain.
        penalty_share: The first part of a cycle, in which the penalties of late and missing segments rise.
        penalty_increment: What a segment's penalty gains with each move that leaves it late or missing.
        least_idle_rounds: The rounds without a gain after which a repair may give up.
        tidying_share: The share of the time that is kept for the final polish.
        repeatable_tasks: The parallel tasks of a round under a budget of iterations, on any number of threads.
        round_s: The longest round, unless there is a budget of iterations.
        least_moves: The fewest moves in a region in one round.
        repair_attempts: The most attempts to repair one start.
        repair_share: The share of the time left that all attempts to repair one start may take.
    """

    hot_temperature: float = 0.06
    gentle_temperature: float = 0.01
    mild_temperature: float = 0.003
    cold_temperature: float = 0.0007
    temperature_per_excess: float = 0.4
    temperature_per_shared_excess: float = 1.6
    moves_per_segment: int = 3000
    idle_cycles: int = 6
    penalty_share: float = 0.6
    penalty_increment: float = 0.5
    least_idle_rounds: int = 3
    tidying_share: float = 0.03
    repeatable_tasks: int = 4
    round_s: float = 0.25
    least_moves: int = 300
    repair_attempts: int = 20
    repair_share: float = 0.5


ANNEALING = AnnealingParams()


class _Batch(NamedTuple):
    """One thread's task in a round."""

    island: Island
    region: Region
    most_moves: int


class Annealer:
    """The state of one local search: its islands, the best solution so far (`best`), and the rounds done.

    It first tries to insert the segments that each of `starts` lacks, and begins from the best of the results.
    """

    def __init__(
        self, instance: Instance, starts: list[Placements], threads: int, rng: np.random.Generator, stop: Stop
    ) -> None:
        self.instance = instance
        self.threads = threads
        self.rng = rng
        self.is_repeatable = stop.iterations is not None  # then the result must not depend on timing or threads
        task_count = task_count_for(threads, stop)
        self.regions_per_island = region_count(instance.problem, task_count)
        first = min((completed(instance, start, rng, stop) for start in starts), key=Island.score)
        self.island_count = profiles_that_fit(task_count // self.regions_per_island, first.profile)
        self.islands = [first]
        self.best = Solution(first.score(), memory.copy_placements(first.placed))
        self.rounds = 0

    def cool(
        self, start_temperature: float, stop: Stop, progress: ProgressCallback, suffices: Callable[[Score], bool]
    ) -> None:
        """Run one annealing cycle from the best schedule, starting at the relative temperature `start_temperature`.

        It lasts a fixed number of moves for each segment, or the rest of the budget if that is less. It ends early once
        `suffices` accepts the best score.
        """
        self._restart(self.island_count)
        problem = self.instance.problem
        first_round = self.rounds
        moves = 0
        scale = typical_change(problem)
        cycle_moves = ANNEALING.moves_per_segment * len(problem.segments) * self.island_count
        penalty_increment = ANNEALING.penalty_increment
        used_before = stop.share_used(first_round)
        while not stop(self.rounds) and not suffices(self.best.score):
            # The share of the cycle that is over: of its moves, or of the time or iterations that were left for it.
            share_done = max(
                moves / cycle_moves, (stop.share_used(self.rounds) - used_before) / max(1 - used_before, 1e-9)
            )
            if share_done >= 1:
                break
            temperature = scale * start_temperature * (ANNEALING.cold_temperature / start_temperature) ** share_done
            if penalty_increment and share_done > ANNEALING.penalty_share:
                penalty_increment = 0.0
                if not self.best.score.is_on_time:
                    # The islands have followed the penalties, and not the true ranking, so go back to the best.
                    self._restart(self.island_count)
            moves += self._round(temperature, penalty_increment, stop)
            self.rounds += 1
            report_solution(progress, "local search", self.rounds, self.instance, self.best)

    def run_repair_rounds(self, stop: Stop) -> None:
        """Search at a mild temperature with rising penalties, until no segment is late or missing, or it stalls."""
        self._restart(self.island_count)
        temperature = ANNEALING.mild_temperature * typical_change(self.instance.problem)
        last_round = ANNEALING.least_idle_rounds
        while not self.best.score.is_on_time and self.rounds < last_round and not stop(self.rounds):
            before = self.best.score
            self._round(temperature, ANNEALING.penalty_increment, stop)
            self.rounds += 1
            if self.best.score.faults < before.faults:
                # After a gain, allow as many rounds again as have run so far.
                last_round = self.rounds + max(self.rounds, ANNEALING.least_idle_rounds)

    def tidy(self, stop: Stop) -> None:
        """Polish the best schedule: move each segment alone to its earliest best window.

        This is a sweep at a temperature of 0, at which insertion also searches much harder for the cheapest pulses.
        """
        if self.islands[0].score() > self.best.score:
            self._restart(1)
        island = self.islands[0]
        # First in parallel regions, and then in one, for the segments that lie across their borders.
        for count in dict.fromkeys([self.regions_per_island, 1]):
            # The zeros are the temperature and the rise of the penalties. Each region gets one move for each member.
            batches = [
                _Batch(island, region, len(region.members)) for region in island.regions(count, 0.0, 0.0, self.rng)
            ]
            self._run(batches, stop, race=False)
        score = island.score()
        # The values need no comparing: the island began no worse than the best, and a sweep takes no move that raises
        # the value, unless it removes a fault.
        if score.faults <= self.best.score.faults:
            self.best = Solution(score, island.placed)

    def _restart(self, count: int) -> None:
        """Make `count` islands of the best schedule, unless there are that many and no round has run."""
        if len(self.islands) != count or self.rounds:
            self.islands.clear()  # free the old resource profiles first
            self.islands += [Island(self.instance, self.best.placed) for _ in range(count)]

    def _round(self, temperature: float, penalty_increment: float, stop: Stop) -> int:
        """Improve every region of every island once, update `best`, and return the number of moves tried."""
        batches = [
            _Batch(island, region, max(2 * len(region.members), ANNEALING.least_moves))
            for island in self.islands
            for region in island.regions(self.regions_per_island, temperature, penalty_increment, self.rng)
        ]
        ends_s = np.inf if self.is_repeatable else time.monotonic() + ANNEALING.round_s
        moves = self._run(batches, lambda: stop() or time.monotonic() > ends_s, race=not self.is_repeatable)
        for island in self.islands:
            if (score := island.score()) < self.best.score:
                self.best = Solution(score, memory.copy_placements(island.placed))
        return moves

    def _run(self, batches: list[_Batch], give_up: Callable[[], bool], race: bool) -> int:
        """Run batches in parallel, update their islands' values, and return the moves tried.

        In a `race` the first to end stops all, so that no thread stands idle.
        """
        tasks = [partial(island.improve, region, moves) for island, region, moves in batches]
        outcomes = run_on_threads(tasks, self.threads, give_up, race=race)  # None for a task that never started
        results = [outcome or MovesOutcome(0, 0.0) for outcome in outcomes]
        for batch, result in zip(batches, results, strict=True):
            batch.island.placed_value += result.value_change
        return sum(result.moves_tried for result in results)


def completed(instance: Instance, start: Placements, rng: np.random.Generator, give_up: Callable[[], bool]) -> Island:
    """Return an island of `start` with its missing segments inserted greedily, late if need be."""
    island = Island(instance, start)
    missing = island.missing()
    if len(missing):
        # One region at a temperature of 0, in which each move inserts the next of its members.
        [region] = island.regions(1, 0.0, 0.0, rng)
        [outcome] = run_on_threads(
            [partial(island.improve, region._replace(members=missing), len(missing))], 1, give_up
        )
        island.placed_value += outcome.value_change if outcome else 0.0
    return island


def anneal(
    instance: Instance,
    starts: list[Placements],
    threads: int,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    certificate: Certificate | None = None,
    first_temperature: float | None = None,
) -> Solution:
    """Improve the best of `starts` by simulated annealing, and return the best solution found.

    It ends at `stop`, when the certificate's gap is met, or after several cycles in a row without a gain. Cycles
    alternate between a first temperature that suits the gap to the bound and a high one. `first_temperature` replaces
    the one that suits the gap, and is a share of `typical_change`.
    """
    annealer = Annealer(instance, starts, threads, rng, stop)
    certificate = certificate or Certificate()
    search_stop = stop.stage(1 - ANNEALING.tidying_share)
    cycles = 0
    idle_cycles = 0
    suffices = partial(is_enough, instance, certificate=certificate)
    while (
        not search_stop(annealer.rounds) and idle_cycles < ANNEALING.idle_cycles and not suffices(annealer.best.score)
    ):
        before = annealer.best.score
        if cycles % 2:
            start_temperature = ANNEALING.hot_temperature
        elif first_temperature:
            start_temperature = first_temperature
        else:
            start_temperature = _first_temperature(instance.problem, before, certificate.lower_bound)
        annealer.cool(start_temperature, search_stop, progress, suffices)
        # A value that is lower only by rounding error is no gain.
        gained = annealer.best.score < before._replace(value=before.value - 1e-9 * abs(before.value))
        cycles += 1
        idle_cycles = 0 if gained else idle_cycles + 1
    if not stop():
        annealer.tidy(stop)
    return annealer.best


def repair_by_annealing(
    instance: Instance, start: Placements, threads: int, rng: np.random.Generator, stop: Stop
) -> Solution:
    """Insert a schedule's missing segments and work on its late ones, in one cycle at a mild temperature.

    The mild temperature keeps the shape of the schedule. It ends once no segment is missing or late.
    """
    annealer = Annealer(instance, [start], threads, rng, stop)
    annealer.cool(ANNEALING.mild_temperature, stop, no_progress, lambda score: score.is_on_time)
    return annealer.best


def repair_with_penalties(
    instance: Instance, start: Placements, threads: int, rng: np.random.Generator, stop: Stop
) -> Solution:
    """Work on a schedule's late and missing segments, with a penalty on each that rises whenever its repair fails.

    It ends when none is left, or when as many rounds have failed as it took to make the last gain.
    """
    annealer = Annealer(instance, [start], threads, rng, stop)
    annealer.run_repair_rounds(stop)
    return annealer.best


def best_of_repairs(
    instance: Instance, start: Solution, threads: int, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Solution:
    """Try to make a solution complete and on time, and return the best result, which may be `start` itself.

    Every attempt begins from `start`, since one attempt can trap a late job for good between wide ones.
    """
    best = start
    stage = stop.stage(ANNEALING.repair_share)
    if stop.iterations:
        stage.iterations = math.ceil(stop.iterations / ANNEALING.repair_attempts)
    for attempt in range(ANNEALING.repair_attempts):
        if best.score.is_on_time or stage():
            break
        solution = repair_with_penalties(instance, start.placed, threads, rng, stage)
        best = solution if solution.score < best.score else best
        report_solution(progress, "local search", attempt, instance, best)
    return best


def is_enough(instance: Instance, score: Score, certificate: Certificate) -> bool:
    """Return whether a search may end: no segment is missing or late, and the value is within the certificate's gap."""
    return score.is_on_time and certificate.is_met_by(value_of(instance, score))


def _first_temperature(problem: Problem, score: Score, lower_bound: float) -> float:
    """Return a first temperature that falls with the gap to the bound, so that a good schedule keeps its shape."""
    if problem.minimises_makespan:
        return ANNEALING.hot_temperature
    # The gap to the bound, counted in mean segments. A missing or late segment counts as one more.
    excess = max(score.value - lower_bound, 0) / typical_change(problem) + score.unplaced + score.late_jobs
    per_excess = (
        ANNEALING.temperature_per_shared_excess if _mostly_shares(problem) else ANNEALING.temperature_per_excess
    )
    return float(
        np.clip(per_excess * excess / len(problem.segments), ANNEALING.mild_temperature, ANNEALING.hot_temperature)
    )


def _mostly_shares(problem: Problem) -> bool:
    """Return whether most modes can share a node. Then much of the value lies in which segments share a host."""
    return bool(problem.modes["shares"].mean() > 0.5)


def task_count_for(threads: int, stop: Stop) -> int:
    """Return a round's parallel tasks: one for each thread, or a fixed number under a budget of iterations."""
    return threads if stop.iterations is None else ANNEALING.repeatable_tasks


def region_count(problem: Problem, tasks: int) -> int:
    """Return how many regions to cut the horizon into: up to `tasks`, but each longer than most time windows."""
    # Regions must not affect each other. The makespan is no sum over regions. A claim is a segment's use of storage, or
    # of a link to send its data before it starts, and that transfer could fall in an earlier region.
    if problem.minimises_makespan or len(problem.claims):
        return 1
    segments = problem.segments
    # The slots over which a segment can move: from its earliest start to its latest timely finish, but no further than
    # one insertion looks ahead.
    windows = np.minimum(segments["due"] - segments["earliest"], problem.lookahead_slots + segments["least_length"])
    # A region should be twice as long as a long time window, and much longer than the gap between two regions. That gap
    # is `memory_slots`, the time for which a change of power still shows in a heat sink.
    region_slots = 2 * max(np.quantile(windows, 0.9), 1) + 4 * problem.memory_slots
    return int(np.clip(np.ptp(segments["earliest"]) / region_slots, 1, tasks))


def typical_change(problem: Problem) -> float:
    """Return the scale of the temperatures: the value of the mean segment or, for the makespan, its length in slots."""
    # Each segment is taken in its first mode, which is its fastest. A mode's operating points are in order of power,
    # so the one before the exclusive `end_point` draws the most.
    modes = problem.modes[problem.segments["first_mode"]]
    if problem.minimises_makespan:
        return float(problem.segments["least_length"].mean())
    pools = problem.pools[modes["pool"]]
    node_w = (
        modes["gpus"] * (problem.points["gpu_w"][modes["end_point"] - 1] - pools["gpu_idle_w"]) + pools["host_extra_w"]
    )
    # `work` is in slots at speed 1. `finish_cost` is the value of finishing one slot later, which is 0 unless the
    # objective has a weight on completion time.
    value = np.abs(problem.tariff).mean() * np.abs(modes["work"] * modes["width"] * node_w).mean()
    value += (modes["finish_cost"] * problem.segments["least_length"]).mean()
    # The price of lateness may be any multiple of the rest, so it sets the scale only if nothing else has a value.
    return max(float(value or problem.segments["late_cost"].mean()), 1e-300)

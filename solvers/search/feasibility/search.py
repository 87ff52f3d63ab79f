"""The feasibility search: from a schedule with late or missing segments to one with fewer, whatever that costs.

It works in *rounds*, each of which is one iteration of a budget of iterations. A round first chooses times and speeds
in a model that only counts GPUs and watts. If that model shows a gain, the result gets real nodes. The exact limits are
then checked, and a segment that breaks one is inserted again, late if need be.

A score's `faults` are its missing segments, the weight of its late ones, and their lateness. Its `fault_counts` are the
first two. `give_up()` is true once the work must be cut short.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pulseplan.solvers.problem.instance import Instance, Solution
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.search.feasibility.model import FeasibilityModel
from pulseplan.solvers.search.feasibility.nodes import choose_nodes
from pulseplan.solvers.search.feasibility.timing import sweep
from pulseplan.solvers.search.island import Island, without_orphans
from pulseplan.solvers.search.local_search import completed
from pulseplan.solvers.search.reporting import report_solution


@dataclass(frozen=True)
class FeasibilityParams:
    """The tuning of the feasibility search.

    Attributes:
        visits: The sweeps of a round, times the segments.
        sweeps_range: The fewest and the most sweeps of a round.
        node_sweeps: The most sweeps of one attempt to choose nodes.
        lateness_share_range: What being late by a mean segment's length adds to the price of being late, as a share of
            it. A round that seeks fewer late segments takes the least, and any other draws one.
        heat_price_range: The least and the most that hot options cost after a round has failed on real nodes.
        heat_price_rise: The factor by which their price rises after such a round.
        heat_price_fall: The factor by which it falls after any other.
        least_patience: The rounds without a gain after which a brief search ends.
        most_patience: A thorough search allows one such round for each segment, but no more than this.
    """

    visits: int = 150_000
    sweeps_range: tuple[int, int] = (50, 500)
    node_sweeps: int = 60
    lateness_share_range: tuple[float, float] = (0.01, 0.4)
    heat_price_range: tuple[float, float] = (0.5, 100.0)
    heat_price_rise: float = 2.0
    heat_price_fall: float = 0.9
    least_patience: int = 6
    most_patience: int = 300


FEASIBILITY = FeasibilityParams()


def has_avoidable_faults(instance: Instance, solution: Solution) -> bool:
    """Return whether a segment is missing, or is late and could start sooner or be on time at a higher speed."""
    problem, assignments = instance.problem, solution.placed.assignments
    segments = problem.segments
    deadlines = segments["deadline"] + problem.epsilon
    could_gain = (assignments["start"] > segments["earliest"]) | (
        segments["earliest"] + segments["least_length"] <= deadlines
    )
    is_late = assignments["finish"] > deadlines
    return bool(solution.score.unplaced or (is_late & could_gain & ~segments["is_running"]).any())


class FeasibilitySearch:
    """The state of one feasibility search. With `spares_value`, a moved segment runs as slowly as there is room for.

    Attributes:
        best: The solution with the fewest faults so far, which at first is `start`.
    """

    def __init__(self, instance: Instance, start: Solution, rng: np.random.Generator, *, spares_value: bool) -> None:
        self._instance, self._rng = instance, rng
        self._model = FeasibilityModel(instance, start.placed, spares_value)
        self._state = self._model.timing_state(rng)
        self._sweeps = int(np.clip(FEASIBILITY.visits // len(instance.problem.segments), *FEASIBILITY.sweeps_range))
        self.best = start

    @property
    def is_over(self) -> bool:
        """Whether no avoidable fault is left, or a missing segment can run nowhere even if it is alone."""
        return not (self._model.can_place_all and has_avoidable_faults(self._instance, self.best))

    def run_round(self, give_up: Callable[[], bool], seeks_fewer: bool = True) -> None:
        """Search for fewer late segments than `best` has or, without `seeks_fewer`, for less lateness."""
        if self.is_over:
            return
        goal, score = self._state.goal[0], self.best.score
        # Any complete schedule beats one that lacks a segment.
        goal.late, goal.lateness = (math.inf, math.inf) if score.unplaced else (score.late, score.lateness)
        goal.seeks_fewer = seeks_fewer
        least, most = FEASIBILITY.lateness_share_range
        share = least if seeks_fewer else self._rng.uniform(least, most)
        goal.lateness_share = share / max(self._instance.problem.segments["least_length"].mean(), 1.0)
        [has_gained] = run_on_threads([partial(sweep, self._model.timing, self._state, self._sweeps)], 1, give_up)
        found = self._on_nodes(give_up) if has_gained and not give_up() else None
        if found and found.score.faults < score.faults:
            self.best = found
        # A gain that is lost on real nodes is mostly lost because too many segments want the cool ones.
        if found and found.score.fault_counts > (0, round(goal.late, 9)):
            goal.heat_price = np.clip(FEASIBILITY.heat_price_rise * goal.heat_price, *FEASIBILITY.heat_price_range)
        else:
            goal.heat_price *= FEASIBILITY.heat_price_fall

    def _on_nodes(self, give_up: Callable[[], bool]) -> Solution | None:
        """Turn the best choices into a schedule that keeps every limit. Returns None if `give_up()` came first."""
        instance, model, choices = self._instance, self._model, self._state.best
        for keeps in (True, False):  # it first tries to leave the segments that have not changed on their nodes
            placed = model.placements_of(choices)
            search = model.node_search(placed, choices, keeps, self._rng)
            [has_succeeded] = run_on_threads([partial(choose_nodes, search, FEASIBILITY.node_sweeps)], 1, give_up)
            if give_up():
                return None
            if has_succeeded:
                break
        checked = Island(instance, placed).placed  # without the segments that break a limit
        island = completed(instance, without_orphans(instance.problem, checked), self._rng, give_up)
        return Solution(island.score(), island.placed)


def meet_deadlines(
    instance: Instance,
    start: Solution,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
    *,
    is_brief: bool = False,
) -> Solution:
    """Return a solution with fewer faults than `start`, or else `start` itself.

    It ends once no avoidable fault is left, at `stop`, or when it stalls. With `is_brief` it stalls soon, hurries
    no segment without need, and makes no effort to lessen the lateness of those that stay late.
    """
    if stop() or not has_avoidable_faults(instance, start):
        return start
    search = FeasibilitySearch(instance, start, rng, spares_value=is_brief)
    count = 0 if is_brief else len(instance.problem.segments)
    patience = np.clip(count, FEASIBILITY.least_patience, FEASIBILITY.most_patience)
    rounds = gained_at = 0
    while not search.is_over and rounds - gained_at < patience and not stop(rounds):
        before = search.best.score
        search.run_round(stop, seeks_fewer=is_brief or rounds % 2 == 0)
        rounds += 1
        after = search.best.score
        if after.fault_counts < before.fault_counts or (not is_brief and after.faults < before.faults):
            gained_at = rounds
        report_solution(progress, "meeting deadlines", rounds, instance, search.best)
    return search.best

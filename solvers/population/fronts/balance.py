"""Scalarising two objectives by a balance from 0 to 1, so that the decoder can aim at any part of the front.

Between two tariffs the balance is the weight of a weighted sum. When one objective is the makespan, the balance sets a
time by which all jobs should end, as in the epsilon-constraint method.

A *tariff* is the value of a watt in each site and slot, such as its cost or its carbon. A segment is late after its
`deadline`, and the decoder aims at its `due` time, which also leaves its descendants time. Both are in slots.

`least_length` is a segment's run time at top speed, and `problem.relatives` lists its children from `first_child` up to
`end_child`. A problem's `lookahead_slots` is how many starts the decoder compares for one segment.
"""

import copy
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.held_rates import with_cautious_rates
from pulseplan.models.objective import Objective
from pulseplan.models.tariffs import tariff_of
from pulseplan.solvers.bounds.makespan import makespan_bound_s
from pulseplan.solvers.bounds.pools import pools_of
from pulseplan.solvers.kernels.core.records import NONE, Array, Placements, Problem, ResourceProfile
from pulseplan.solvers.kernels.moves.power import add_power
from pulseplan.solvers.population.fronts.params import FRONT
from pulseplan.solvers.problem.instance import Instance

Values = tuple[float, float]  # of the two objectives


class Balancer:
    """Makes the single-objective problem for any balance, and measures both objectives of a solution."""

    def __init__(self, campaign: Campaign, objectives: tuple[Objective, Objective]) -> None:
        self.objectives = objectives
        self.has_makespan = "makespan" in objectives
        # A campaign for each objective that has a tariff, in which hours without data cost more than any known hour.
        campaign_by_objective = {
            name: with_cautious_rates(replace(campaign, objective=name)) for name in objectives if name != "makespan"
        }
        self.tariffs = {name: tariff_of(variant) for name, variant in campaign_by_objective.items()}
        self.instance = Instance(next(iter(campaign_by_objective.values())))
        problem = self.instance.problem
        if self.has_makespan:
            # Let the decoder compare more starts, since the cheap end of the front may lie far ahead.
            reach = max(problem.lookahead_slots, min(problem.slots, FRONT.lookahead_slots))
            self.instance.problem = problem = problem._replace(lookahead_slots=reach)
        self._tails = _tails(problem)
        self._latest = max(float(problem.segments["due"].max()), 1.0)
        soonest = makespan_bound_s(self.instance, pools_of(problem)) / campaign.slot_s
        self._soonest = float(np.clip(soonest, 1e-6, self._latest))

    def problem_at(self, balance: float) -> Problem:
        """Return the problem that the decoder solves for this balance.

        With the makespan, 0 minimises it. Higher balances move the target end geometrically from the makespan's lower
        bound to the latest due time.
        """
        problem = self.instance.problem
        if not self.has_makespan:
            first, second = (tariff / (np.abs(tariff).mean() or 1) for tariff in self.tariffs.values())
            return problem._replace(tariff=(1 - balance) * first + balance * second)
        if balance == 0:
            return problem._replace(minimises_makespan=True)
        return self._ending_by(self._soonest * (self._latest / self._soonest) ** balance)

    def balance_for(self, objective: Objective) -> float:
        """Return the balance that aims at one of the objectives alone."""
        if self.has_makespan:
            return 0.0 if objective == "makespan" else 1.0
        return float(self.objectives.index(objective))

    def instance_at(self, balance: float, end: float | None) -> Instance:
        """Return the instance for local search at this balance.

        Given an `end` in slots, the balance is ignored, and a segment that finishes after that end counts as late.
        """
        instance = copy.copy(self.instance)
        if end is None:
            instance.problem = self.problem_at(balance)
        else:
            instance.problem = self._ending_by(end)
            instance.problem.segments["deadline"] = instance.problem.segments["deadline"].clip(max=end)
        return instance

    def values_of(self, profile: ResourceProfile, placed: Placements) -> Values:
        """Return both objective values of a solution and its resource profile. A makespan is in slots."""
        problem = self.instance.problem
        power_w = np.zeros(problem.tariff.shape)
        add_power(problem, profile, placed, power_w)
        first, second = (
            float(_makespan(placed.assignments) if name == "makespan" else (self.tariffs[name] * power_w).sum())
            for name in self.objectives
        )
        return first, second

    def _ending_by(self, end: float) -> Problem:
        """Return the problem with its due times brought forward, so that every chain of jobs can finish by `end`."""
        segments = self.instance.problem.segments.copy()
        # A due time of -1 stands for any time before the campaign's start.
        segments["due"] = np.minimum(segments["due"], end - self._tails).clip(-1)
        return self.instance.problem._replace(segments=segments)


def _makespan(assignments: Array) -> float:
    return round(float(assignments["finish"][assignments["mode"] != NONE].max(initial=0)), 9)


def _tails(problem: Problem) -> Array:
    """Return the least time, in slots, that each segment's descendants need after it."""
    segments = problem.segments
    tails = np.zeros(len(problem.segments))
    # Segments are numbered parents first, so going backwards finds each child's tail before it is needed.
    for number in np.flatnonzero(segments["end_child"] > segments["first_child"])[::-1]:
        children = problem.relatives[segments[number].first_child : segments[number].end_child]
        tails[number] = (tails[children] + segments["least_length"][children]).max()
    return tails

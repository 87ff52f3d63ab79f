"""Least makespan from both sides: annealing meets ever earlier targets, and branch and bound rules out later ones."""

import math

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.pooled.assignment import annealing
from pulseplan.solvers.pooled.assignment.lanes import MachineAssignment, Target
from pulseplan.solvers.pooled.assignment.model import Model
from pulseplan.solvers.pooled.incumbent import PooledIncumbent
from pulseplan.solvers.pooled.linear import BranchLimits, branch
from pulseplan.solvers.pooled.turns import take_turns
from pulseplan.solvers.runtime.interface import Stop

# An attempt's moves. They grow with each failure, since a slow cooling gets further than many quick ones.
_FIRST_MOVES_PER_JOB, _MOST_MOVES_PER_JOB, _MOST_MOVES = 500, 50_000, 30_000_000
_GROWTH = 1.3
_RESTART_SHARE = 0.5  # of the attempts; the best assignment can hold long jobs that no small move brings back
_CORE_PAIRS_PER_LANE = 8  # in the core problem, besides each job's best lane
_CORE_NODES, _CORE_S = 300, 3.0  # the limits of branch and bound on it


def balance_loads(incumbent: PooledIncumbent) -> None:
    """Minimise the makespan of the assignment problem, passing plans and bounds to `incumbent`."""
    if not incumbent.reduction.usable.any(axis=1).all():
        incumbent.prove(math.inf)
    else:
        search = _Search(incumbent)
        take_turns(incumbent, search.improve, search.prove)


class _Search:
    def __init__(self, incumbent: PooledIncumbent) -> None:
        self.incumbent, self.lanes = incumbent, MachineAssignment(incumbent.reduction, incumbent.patience.remaining_s)
        campaign, lanes = incumbent.reduction.campaign, self.lanes
        self.last_tick = lanes.ticks.last_by(min(campaign.jobs.deadline_s.min(), campaign.horizon_s))
        greedy = lanes.fill_greedily()
        self.lane_of, self.tick = greedy, math.inf  # the best so far, even if it is late
        self.least_tick, self.stride = 0, 1
        self.core_tick = math.inf  # the last target that branching on few pairs has tried
        self.moves_per_job = float(_FIRST_MOVES_PER_JOB)
        self._rule_out(lanes.least_tick() - 1)
        if (first := incumbent.first_plan()) is not None:
            self._offer(lanes.lanes_of(first))
        self._offer(greedy)
        self.drop = int(self.tick)  # how many ticks the next attempt tries to gain, at most

    def improve(self, rng: np.random.Generator) -> None:
        """Anneal towards an earlier target, and a bolder one after each success."""
        lanes, drop = self.lanes, max(min(self.drop, (int(self.tick) - self.least_tick) // 2), 1)
        tick = int(self.tick) - drop
        target = lanes.target(tick)
        if not target.allowed.any(axis=1).all():
            self._rule_out(tick)
            return
        jobs = np.arange(len(self.lane_of))
        best = self.lane_of
        stays = target.allowed[jobs, best] & (rng.random() > _RESTART_SHARE)
        start = np.where(stays, best, target.regret.argmin(axis=1))
        moves = int(min(self.moves_per_job * len(jobs), _MOST_MOVES))
        if (lane_of := annealing.meet(lanes, target, start, moves, rng)) is not None:
            self._offer(lane_of)
            self.drop = 2 * drop
        else:
            self.drop = drop // 3
            self.moves_per_job = min(self.moves_per_job * _GROWTH, _MOST_MOVES_PER_JOB)
            if drop == 1 and tick < self.core_tick and self.moves_per_job > 4 * _FIRST_MOVES_PER_JOB:
                self.core_tick = tick
                self._branch_on_core(target, tick, rng)

    def _branch_on_core(self, target: Target, tick: int, rng: np.random.Generator) -> None:
        """Run branch and bound on the core problem, with only the pairs of least regret.

        Where jobs far outnumber lanes, nearly all belong on their best lane, and branching soon settles the rest.
        """
        incumbent = self.incumbent
        limit_s = min(incumbent.stop.remaining_s, _CORE_S if incumbent.request.iterations is None else math.inf)
        core = target.narrowed(_CORE_PAIRS_PER_LANE * len(self.lanes.group), rng)
        self._has_no_solution(core, tick, BranchLimits(Stop(limit_s), _CORE_NODES, int(rng.integers(2**30))))

    def prove(self, effort: BranchLimits) -> None:
        """Rule out targets from the bound upwards.

        The stride doubles, since targets far below the optimum are easy to rule out.
        """
        while not (self.incumbent.is_over or effort.stop()):
            highest = min(int(self.tick) - 1, self.last_tick)
            tick = self.least_tick + min(self.stride - 1, (highest - self.least_tick) // 2)
            if self._has_no_solution(self.lanes.target(tick), tick, effort):
                self._rule_out(tick)
                self.stride *= 2
            elif self.tick > tick:
                self.stride = 1
                return

    def _has_no_solution(self, target: Target, tick: int, effort: BranchLimits) -> bool:
        """Run branch and bound, offer any solution, and return whether the target is proved infeasible."""
        if not target.allowed.any(axis=1).all():
            return True
        model = Model(self.lanes, target)

        def found(values: Floats) -> None:
            self._offer(model.lanes_of(values))

        bound = branch(
            model.program, math.inf, effort, found, lambda _: self.tick > tick and not self.incumbent.is_over
        )
        return bound == math.inf and self.tick > tick

    def _offer(self, lane_of: Ints) -> None:
        plan, tick = self.lanes.arrange(lane_of)
        with self.incumbent.lock:
            if tick < self.tick:
                self.lane_of, self.tick = lane_of, tick
                if tick <= self.last_tick:
                    self.incumbent.offer(plan, self.lanes.ticks.seconds(tick))

    def _rule_out(self, tick: int) -> None:
        """Record that no plan finishes by `tick`."""
        with self.incumbent.lock:
            self.least_tick = max(self.least_tick, tick + 1)
            is_late = self.least_tick > self.last_tick
            self.incumbent.prove(math.inf if is_late else self.lanes.ticks.seconds(self.least_tick))

"""Simulated annealing towards an assignment in which no lane is overloaded.

It minimises weighted load plus penalties for overload. A lane's penalty rises while it is overloaded. A *closer* is a
job that finishes early enough in its last slot to let its lane fill one slot more.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.kernels.core.draws import below, uniform
from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.runtime.jit import entry_point, kernel

if TYPE_CHECKING:  # the planner looks here to see what is compiled, and must not load HiGHS for that
    from pulseplan.solvers.pooled.assignment.lanes import MachineAssignment, Target

_SHIFT_SHARE, _SWAP_SHARE = 0.1, 0.5  # the rest send the displaced job on to a third lane
_MOVES_PER_REVIEW = 2000
_FIRST_TEMPERATURE_RANGE = (0.3, 1.1)  # the first temperature, as a share of the natural one
_LAST_TEMPERATURE_SHARE = 0.3  # the last temperature, as a share of the first
_PENALTY_GROWTH_RANGE = (10, 100)  # the factor by which a penalty can grow over one run
_REACH, _LEAST_TRIED = 8, 3  # a job tries the lanes within this many temperatures of its best


class Choices(NamedTuple):
    """The fixed data of one annealing run: each job's length and allowed lanes, and the lanes' capacity."""

    slots: Ints  # [job, lane]
    closes: Bools  # [job, lane]
    allowed: Bools  # [job, lane]
    best_lanes: Ints  # [job, rank]
    tried: Ints  # [job]: how many of its best lanes a move may pick
    movable: Ints  # the jobs that have a choice
    weight: Floats  # [lane]
    capacity: int  # in slots; one more with a closer


class State(NamedTuple):
    """The current assignment, with each lane's jobs, load, number of closers and penalty per slot of overload."""

    lane_of: Ints  # [job]
    place: Ints  # [job]: among its lane's members
    members: Ints  # [lane, place]
    size: Ints  # [lane], as are the rest
    load: Ints
    closers: Ints
    fine: Floats

    @classmethod
    def of(cls, lane_of: Ints, fine: Floats) -> "State":
        """Return a state with this assignment and these penalties. `anneal_lanes` fills in the other arrays."""
        members = np.empty((len(fine), len(lane_of)), np.int64)
        size, load, closers = np.zeros((3, len(fine)), np.int64)
        return cls(lane_of.copy(), np.empty_like(lane_of), members, size, load, closers, fine)


def meet(
    lanes: "MachineAssignment", target: "Target", start: Ints, moves: int, rng: np.random.Generator
) -> Ints | None:
    """Anneal from `start` for about `moves` moves, and return each job's lane if the target is met, or else None."""
    regret = np.where(target.allowed, target.regret, np.inf)
    temperature = _natural_temperature(regret, target.budget) * rng.uniform(*_FIRST_TEMPERATURE_RANGE)
    best_lanes = np.argsort(regret + 1e-9 * rng.random(regret.shape), axis=1)
    tried = (regret <= _REACH * temperature).sum(axis=1).clip(min=target.allowed.sum(axis=1).clip(max=_LEAST_TRIED))
    movable = np.flatnonzero(tried > 1)
    choices = Choices(
        lanes.slots, target.closes, target.allowed, best_lanes, tried, movable, lanes.weight, target.slots
    )
    state, stream = State.of(start, lanes.weight.clip(min=1)), rng.integers(2**63, size=1, dtype=np.uint64)
    reviews = math.ceil(moves / _MOVES_PER_REVIEW) if len(movable) else 0
    is_met = anneal_lanes(choices, state, stream, reviews, temperature, rng.uniform(*_PENALTY_GROWTH_RANGE))
    return state.lane_of if is_met else None


def _natural_temperature(regret: Floats, budget: float) -> float:
    """Return the temperature at which freely chosen lanes, and the lanes' idle slots, just use up the budget."""
    finite = np.where(np.isfinite(regret), regret, 0)
    low, high = 1e-3, max(budget / regret.shape[1], 1e-3)
    while high > 1.1 * low:
        middle = math.sqrt(low * high)
        odds = np.exp(-regret / middle)
        used = np.sum((odds * finite).sum(axis=1) / odds.sum(axis=1)) + regret.shape[1] * middle
        low, high = (low, middle) if used > budget else (middle, high)
    return high


@entry_point
def anneal_lanes(choices: Choices, state: State, stream: Array, reviews: int, hot: float, growth: float) -> bool:
    """Anneal `state` in place, and return True as soon as no lane is overloaded.

    It starts at temperature `hot` and runs `reviews` rounds of moves, raising the penalties of overloaded lanes after
    each. A lane that is always overloaded has its penalty multiplied by `growth` in all. `stream` is the random
    generator's state.
    """
    for job in range(len(state.lane_of)):
        _insert(choices, state, job, state.lane_of[job])
    overloaded = 0
    for lane in range(len(state.load)):
        overloaded += _overload(choices, state, lane, 0, 0) > 0
    for review in range(reviews):
        temperature = hot * _LAST_TEMPERATURE_SHARE ** (review / reviews)
        for _ in range(_MOVES_PER_REVIEW):
            if overloaded == 0:
                return True
            overloaded += _move(choices, state, stream, temperature)
        for lane in range(len(state.load)):
            if _overload(choices, state, lane, 0, 0) > 0:
                state.fine[lane] *= growth ** (1 / reviews)
    return overloaded == 0


@kernel
def _move(choices: Choices, state: State, stream: Array, temperature: float) -> int:
    """Try sending a job to another lane, and perhaps a job of that lane away. Return the change in overloaded lanes."""
    job = choices.movable[below(stream, len(choices.movable))]
    source, lane = state.lane_of[job], choices.best_lanes[job, below(stream, choices.tried[job])]
    if lane == source:
        return 0
    out_slots, out_closers = -choices.slots[job, source], -int(choices.closes[job, source])
    in_slots, in_closers = choices.slots[job, lane], int(choices.closes[job, lane])
    other, third = -1, source  # the displaced job, if any, and its new lane
    change = 0.0
    kind = uniform(stream)
    if kind > _SHIFT_SHARE and state.size[lane] > 0:
        other = state.members[lane, below(stream, state.size[lane])]
        if kind > _SHIFT_SHARE + _SWAP_SHARE or not choices.allowed[other, source]:
            third = choices.best_lanes[other, below(stream, choices.tried[other])]
        if third == lane:
            return 0
        in_slots -= choices.slots[other, lane]
        in_closers -= int(choices.closes[other, lane])
        if third == source:
            out_slots += choices.slots[other, source]
            out_closers += int(choices.closes[other, source])
        else:
            change = _cost_change(choices, state, third, choices.slots[other, third], int(choices.closes[other, third]))
    change += _cost_change(choices, state, source, out_slots, out_closers)
    change += _cost_change(choices, state, lane, in_slots, in_closers)
    if change > 0 and (change > 15 * temperature or uniform(stream) > math.exp(-change / temperature)):
        return 0
    return _shift(choices, state, job, lane) + (_shift(choices, state, other, third) if other >= 0 else 0)


@kernel
def _overload(choices: Choices, state: State, lane: int, more_slots: int, more_closers: int) -> int:
    """Return a lane's overload in slots, after the given changes to its load and closers."""
    return int(max(state.load[lane] + more_slots - choices.capacity - (state.closers[lane] + more_closers > 0), 0))


@kernel
def _cost_change(choices: Choices, state: State, lane: int, more_slots: int, more_closers: int) -> float:
    """Return the change in the objective from the given changes to a lane's load and closers."""
    more_excess = _overload(choices, state, lane, more_slots, more_closers) - _overload(choices, state, lane, 0, 0)
    return float(choices.weight[lane] * more_slots + state.fine[lane] * more_excess)


@kernel
def _shift(choices: Choices, state: State, job: int, lane: int) -> int:
    """Move a job to a lane, and return the change in the number of overloaded lanes."""
    source = state.lane_of[job]
    before = int(_overload(choices, state, source, 0, 0) > 0) + int(_overload(choices, state, lane, 0, 0) > 0)
    state.size[source] -= 1
    last = state.members[source, state.size[source]]
    state.members[source, state.place[job]], state.place[last] = last, state.place[job]
    state.load[source] -= choices.slots[job, source]
    state.closers[source] -= choices.closes[job, source]
    _insert(choices, state, job, lane)
    return int(_overload(choices, state, source, 0, 0) > 0) + int(_overload(choices, state, lane, 0, 0) > 0) - before


@kernel
def _insert(choices: Choices, state: State, job: int, lane: int) -> None:
    state.lane_of[job], state.place[job] = lane, state.size[lane]
    state.members[lane, state.size[lane]] = job
    state.size[lane] += 1
    state.load[lane] += choices.slots[job, lane]
    state.closers[lane] += choices.closes[job, lane]

"""Simulated annealing towards an assignment of jobs to machines in which no machine is overloaded.

A *machine* holds one job at a time, and the *target* makespan sets its capacity in slots. The search minimises the
load, weighted by each machine's dual price, plus penalties for overload. A machine's penalty rises while it is
overloaded. A job's *regret* on a machine is its weighted load there above its least. A *closer* is a job that finishes
early enough in its last slot to let its machine fill one slot more.

If the target is met, the regrets and the weighted idle slots add up to no more than its `regret_budget`.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.kernels.core.draws import below, uniform
from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.pooled.params import ASSIGNMENT
from pulseplan.solvers.runtime.jit import entry_point, kernel

if TYPE_CHECKING:  # the planner looks here to see what is compiled, and must not load HiGHS for that
    from pulseplan.solvers.pooled.assignment.model import MachineAssignment, Target

# The shares of moves that only shift a job, and that swap two. The rest send the displaced job to a third machine.
_SHIFT_SHARE, _SWAP_SHARE = 0.1, 0.5
_MOVES_PER_ROUND = 2000
_LAST_TEMPERATURE_SHARE = 0.3  # the last temperature, as a share of the first
_HOPELESS_TEMPERATURES = 15  # a move that is worse by so many is refused without a draw


class Choices(NamedTuple):
    """The fixed data of one annealing run: each job's length and allowed machines, and the machines' capacity."""

    duration_slots: Ints  # [job, machine]
    is_closer: Bools  # [job, machine]
    allowed: Bools  # [job, machine]
    best_machines: Ints  # [job, rank], least regret first
    tried_count: Ints  # [job]: how many of its best machines a move may pick
    movable: Ints  # the jobs that have a choice
    weight: Floats  # [machine]: the dual price of one of its slots
    capacity: int  # in slots; one more with a closer


class State(NamedTuple):
    """The current assignment, with each machine's jobs, load, number of closers and penalty per slot of overload."""

    machine_of: Ints  # [job]
    place: Ints  # [job]: among its machine's members
    members: Ints  # [machine, place]
    job_count: Ints  # [machine], as are the rest
    load: Ints
    closers: Ints
    penalty: Floats

    @classmethod
    def of(cls, machine_of: Ints, penalty: Floats) -> "State":
        """Return a state with this assignment and these penalties. `anneal_assignment` fills in the other arrays."""
        members = np.empty((len(penalty), len(machine_of)), np.int64)
        job_count, load, closers = np.zeros((3, len(penalty)), np.int64)
        return cls(machine_of.copy(), np.empty_like(machine_of), members, job_count, load, closers, penalty)


def anneal_to_target(
    problem: "MachineAssignment", target: "Target", start: Ints, moves: int, rng: np.random.Generator
) -> Ints | None:
    """Anneal from `start` for about `moves` moves, and return each job's machine if the target is met, or else None."""
    regret = np.where(target.allowed, target.regret, np.inf)
    temperature = _natural_temperature(regret, target.regret_budget) * rng.uniform(*ASSIGNMENT.first_temperature_range)
    # The noise breaks ties at random. A job tries the machines whose regret is within `reach` temperatures, but at
    # least its few best.
    best_machines = np.argsort(regret + 1e-9 * rng.random(regret.shape), axis=1)
    fewest = target.allowed.sum(axis=1).clip(max=ASSIGNMENT.least_machines_tried)
    tried_count = (regret <= ASSIGNMENT.reach * temperature).sum(axis=1).clip(min=fewest)
    movable = np.flatnonzero(tried_count > 1)
    choices = Choices(
        problem.duration_slots,
        target.is_closer,
        target.allowed,
        best_machines,
        tried_count,
        movable,
        problem.weight,
        target.capacity_slots,
    )
    state = State.of(start, problem.weight.clip(min=1))
    stream = rng.integers(2**63, size=1, dtype=np.uint64)
    rounds = math.ceil(moves / _MOVES_PER_ROUND) if len(movable) else 0
    penalty_growth = rng.uniform(*ASSIGNMENT.penalty_growth_range)
    is_met = anneal_assignment(choices, state, stream, rounds, temperature, penalty_growth)
    return state.machine_of if is_met else None


def _natural_temperature(regret: Floats, regret_budget: float) -> float:
    """Return the temperature at which the expected regret and idle time just use up the budget, by bisection.

    Each job is taken to choose a machine with odds `exp(-regret / temperature)`, and each machine to waste one
    temperature's worth of weighted slots.
    """
    finite = np.where(np.isfinite(regret), regret, 0)
    low = 1e-3
    high = max(regret_budget / regret.shape[1], 1e-3)
    while high > 1.1 * low:
        middle = math.sqrt(low * high)
        odds = np.exp(-regret / middle)
        used = np.sum((odds * finite).sum(axis=1) / odds.sum(axis=1)) + regret.shape[1] * middle
        if used > regret_budget:
            high = middle
        else:
            low = middle
    return high


@entry_point
def anneal_assignment(
    choices: Choices, state: State, stream: Array, rounds: int, first_temperature: float, penalty_growth: float
) -> bool:
    """Anneal `state` in place, and return True as soon as no machine is overloaded.

    It starts at temperature `first_temperature` and runs `rounds` rounds of moves, raising the penalties of overloaded
    machines after each. A machine that is always overloaded has its penalty multiplied by `penalty_growth` in all.
    `stream` is the random generator's state.
    """
    for job in range(len(state.machine_of)):
        _insert(choices, state, job, state.machine_of[job])
    overloaded = 0
    for machine in range(len(state.load)):
        overloaded += _overload(choices, state, machine, 0, 0) > 0
    for round_number in range(rounds):
        temperature = first_temperature * _LAST_TEMPERATURE_SHARE ** (round_number / rounds)
        for _ in range(_MOVES_PER_ROUND):
            if overloaded == 0:
                return True
            overloaded += _move(choices, state, stream, temperature)
        for machine in range(len(state.load)):
            if _overload(choices, state, machine, 0, 0) > 0:
                state.penalty[machine] *= penalty_growth ** (1 / rounds)
    return overloaded == 0


@kernel
def _move(choices: Choices, state: State, stream: Array, temperature: float) -> int:
    """Try moving a job to another machine, perhaps displacing one there. Return the change in overloaded machines."""
    job = choices.movable[below(stream, len(choices.movable))]
    source = state.machine_of[job]
    machine = choices.best_machines[job, below(stream, choices.tried_count[job])]
    if machine == source:
        return 0
    # The changes in load and closers, on the machine that the job leaves and on the one that it joins.
    source_slots = -choices.duration_slots[job, source]
    source_closers = -int(choices.is_closer[job, source])
    machine_slots = choices.duration_slots[job, machine]
    machine_closers = int(choices.is_closer[job, machine])
    other, third = -1, source  # the displaced job, or -1 if there is none, and its new machine
    change = 0.0
    kind = uniform(stream)
    if kind > _SHIFT_SHARE and state.job_count[machine] > 0:
        other = state.members[machine, below(stream, state.job_count[machine])]
        # In a swap the displaced job goes to `source`. If it may not run there, it too draws a machine.
        if kind > _SHIFT_SHARE + _SWAP_SHARE or not choices.allowed[other, source]:
            third = choices.best_machines[other, below(stream, choices.tried_count[other])]
        if third == machine:
            return 0
        machine_slots -= choices.duration_slots[other, machine]
        machine_closers -= int(choices.is_closer[other, machine])
        if third == source:
            source_slots += choices.duration_slots[other, source]
            source_closers += int(choices.is_closer[other, source])
        else:
            change = _cost_change(
                choices, state, third, choices.duration_slots[other, third], int(choices.is_closer[other, third])
            )
    change += _cost_change(choices, state, source, source_slots, source_closers)
    change += _cost_change(choices, state, machine, machine_slots, machine_closers)
    if change > 0 and (
        change > _HOPELESS_TEMPERATURES * temperature or uniform(stream) > math.exp(-change / temperature)
    ):
        return 0
    return _shift(choices, state, job, machine) + (_shift(choices, state, other, third) if other >= 0 else 0)


@kernel
def _overload(choices: Choices, state: State, machine: int, more_slots: int, more_closers: int) -> int:
    """Return a machine's overload in slots, after the given changes to its load and closers."""
    return int(
        max(state.load[machine] + more_slots - choices.capacity - (state.closers[machine] + more_closers > 0), 0)
    )


@kernel
def _cost_change(choices: Choices, state: State, machine: int, more_slots: int, more_closers: int) -> float:
    """Return the change in the objective from the given changes to a machine's load and closers."""
    before = _overload(choices, state, machine, 0, 0)
    more_excess = _overload(choices, state, machine, more_slots, more_closers) - before
    return float(choices.weight[machine] * more_slots + state.penalty[machine] * more_excess)


@kernel
def _shift(choices: Choices, state: State, job: int, machine: int) -> int:
    """Move a job to a machine, and return the change in the number of overloaded machines."""
    source = state.machine_of[job]
    before = int(_overload(choices, state, source, 0, 0) > 0) + int(_overload(choices, state, machine, 0, 0) > 0)
    state.job_count[source] -= 1
    # The machine's last member fills the gap that the job leaves.
    last = state.members[source, state.job_count[source]]
    state.members[source, state.place[job]] = last
    state.place[last] = state.place[job]
    state.load[source] -= choices.duration_slots[job, source]
    state.closers[source] -= choices.is_closer[job, source]
    _insert(choices, state, job, machine)
    return int(_overload(choices, state, source, 0, 0) > 0) + int(_overload(choices, state, machine, 0, 0) > 0) - before


@kernel
def _insert(choices: Choices, state: State, job: int, machine: int) -> None:
    state.machine_of[job] = machine
    state.place[job] = state.job_count[machine]
    state.members[machine, state.job_count[machine]] = job
    state.job_count[machine] += 1
    state.load[machine] += choices.duration_slots[job, machine]
    state.closers[machine] += choices.is_closer[job, machine]

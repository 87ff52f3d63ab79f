"""The kernel that chooses when and how fast each segment runs, so that few are late. Nodes are only counted.

It is a local search with constraint weighting. A schedule may *overuse* a row of capacity, which is a pool's GPUs or a
site's power, and may start a segment before its parents end. These are its *conflicts*. Each has a weight, which rises
for as long as the conflict lasts. A *sweep* moves every segment that is in conflict or late to where the weighted
conflicts and the price of lateness are least. So a late segment pushes others aside, and they push others in turn, in
chains far longer than a search through valid schedules would find.

Heat is not counted. But an option that only some nodes can stand may be given a price, so that it is used sparingly.

Times are in slots. Power is counted in GPUs, at the watts of a mean one, so that one weight suits both kinds of row.
"""

import math
from pathlib import Path
from typing import NamedTuple

from pulseplan.solvers.kernels.core import draws, records
from pulseplan.solvers.kernels.core.draws import below, uniform
from pulseplan.solvers.kernels.core.records import NONE, Array, Record, record
from pulseplan.solvers.runtime.jit import foreign_entry_point, kernel

_TAKE, _RELEASE = 1, -1
_NOISE = 1e-9  # smaller differences are rounding error
_MOST_WEIGHT_GAIN = 2.0  # a conflict's weight gains a random amount up to this in each sweep
_WEIGHT_DECAY = 0.98  # the share of a weight's excess over 1 that is left after a sweep
# The price of lateness rises by the first factor after a sweep that leaves too much late, and else falls by the second.
_PRICE_RISE, _PRICE_FALL = 1.05, 0.98
_LEAST_PRICE, _MOST_PRICE = 1e-3, 1e9
_LEAST_OVERUSE = 0.1  # what any lack of power counts, so that even a watt too many is worth a move
_SHIFT_COST = 1e-7  # for each slot by which a start changes, so that a segment moves no further than it must

# One way to run a segment: a mode at one operating point or, if `point` is NONE, just as the given schedule runs it.
OPTION = record(
    run="f8",  # from its start to its finish
    power="f8",  # what it takes of its power row in each slot, if it has one point
    heat="f8",  # its GPU-slots, times the share of its pool's nodes that are too warm for it
    mode="i8",
    point="i8",
    length="i8",  # the slots that it takes
    last_start="i8",
    pool="i8",  # its row of GPUs
    gpus="i8",  # on all its nodes
    power_row="i8",  # NONE without a power cap
)
CHOICE = record(option="i8", start="i8")  # `option` is NONE for a segment that has no place yet
# What the search aims at. `late` is the weight of the late segments, and `lateness` is weighted too.
GOAL = record(
    late="f8",  # this and the next are the figures to beat
    lateness="f8",
    price="f8",  # of one late segment of weight 1, in weighted overuse
    lateness_share="f8",  # what each slot of lateness adds to that price, as a share of it
    heat_price="f8",  # of a unit of an option's `heat`
    seeks_fewer="?",  # whether it aims at fewer late segments, or else at less lateness with as many
)


class TimingModel(NamedTuple):
    """What the search reads."""

    segments: Array  # as in `Problem`, like the next
    relatives: Array
    options: Array  # OPTION; the one with a segment's own number is its place in the given schedule
    first_option: Array  # [segment, and one more]: where its other options begin, slowest first; none if it is running
    given_power: Array  # each segment's power in each of its slots in the given schedule, from its `pulses_at` on
    lookahead_slots: int  # how far one move looks beyond a segment's start
    epsilon: float  # the tolerance on times


class TimingState(NamedTuple):
    """What the search changes."""

    choices: Array  # [segment] CHOICE
    best: Array  # [segment] CHOICE: the latest schedule without conflicts that beat the goal
    goal: Array  # [1] GOAL
    free: Array  # [row, slot]: negative where it is overused
    weights: Array  # [row, slot]
    wait_weights: Array  # [segment]: the weight of its starting before a parent ends, for each slot
    order: Array  # segment numbers, in the order of a sweep
    cost_before: Array  # [boundary]: working memory for the cost of the slots before it
    stream: Array  # [1] the state of its random numbers


def _sweep(model: TimingModel, state: TimingState, sweeps: int, halt: Array) -> bool:
    """Make up to `sweeps` sweeps, and return whether one beat the goal. It ends early if none is late, or at `halt`."""
    goal, order = state.goal[0], state.order
    has_gained = False
    for _ in range(sweeps):
        for index in range(len(order)):
            if halt[0]:
                return has_gained
            other = index + below(state.stream, len(order) - index)  # this shuffles the order as it goes
            order[index], order[other] = order[other], order[index]
            number = order[index]
            if model.first_option[number] < model.first_option[number + 1] and _wants_to_move(model, state, number):
                _move(model, state, number)
        has_conflicts = _update_weights(model, state)
        late, lateness = _lateness(model, state.choices)
        is_fewer, is_more = late < goal.late - _NOISE, late > goal.late + _NOISE
        if not has_conflicts and not is_more and (is_fewer or lateness < goal.lateness - _NOISE):
            for number in range(len(order)):
                state.best[number] = state.choices[number]
            goal.late, goal.lateness = late, lateness
            has_gained = True
            if late == 0:
                break
        is_too_late = not is_fewer if goal.seeks_fewer else is_more
        goal.price = min(max(goal.price * (_PRICE_RISE if is_too_late else _PRICE_FALL), _LEAST_PRICE), _MOST_PRICE)
    return has_gained


@kernel
def _overrun(model: TimingModel, number: int, option: Record, start: int) -> float:
    """Return by how much the segment would be late, or 0."""
    overrun: float = start + option.run - model.segments[number].deadline
    return overrun if overrun > model.epsilon else 0.0


@kernel
def _lateness(model: TimingModel, choices: Array) -> tuple[float, float]:
    """Return the weight of the late segments, and their weighted lateness."""
    late = lateness = 0.0
    for number in range(len(choices)):
        overrun = _overrun(model, number, model.options[choices[number].option], choices[number].start)
        if overrun > 0:
            late += model.segments[number].weight
            lateness += model.segments[number].weight * overrun
    return late, lateness


@kernel
def _wants_to_move(model: TimingModel, state: TimingState, number: int) -> bool:
    """Return whether the segment has no place, pays for its heat, is late, or is part of a conflict."""
    choice = state.choices[number]
    if choice.option == NONE:
        return True
    option = model.options[choice.option]
    if state.goal[0].heat_price * option.heat > 0:
        return True
    end = choice.start + option.length
    for slot in range(choice.start, end):
        if state.free[option.pool, slot] < 0:
            return True
        if option.power_row != NONE and state.free[option.power_row, slot] < -_NOISE:
            return True
    return _overrun(model, number, option, choice.start) > 0 or _wait_cost(model, state, number, choice.start, end) > 0


@kernel
def _move(model: TimingModel, state: TimingState, number: int) -> None:
    """Give the segment the option and the start that cost least. Of equally good options, the slowest wins."""
    segment, choice, cost_before = model.segments[number], state.choices[number], state.cost_before
    old_start = segment.earliest
    if choice.option != NONE:
        old_start = choice.start
        _update_free(model, state.free, number, choice, _RELEASE)
    goal = state.goal[0]
    least_cost = math.inf
    for index in range(model.first_option[number], model.first_option[number + 1]):
        option = model.options[index]
        # The starts reach back to where the segment would be on time.
        near = min(old_start, option.last_start, int(segment.due - option.run))
        summed = first = max(segment.earliest, near - model.lookahead_slots)
        cost_before[first] = 0.0
        for start in range(first, min(option.last_start, old_start + model.lookahead_slots) + 1):
            overrun = _overrun(model, number, option, start)
            cost = goal.heat_price * option.heat
            cost += goal.price * segment.weight * (1 + goal.lateness_share * overrun) if overrun > 0 else 0.0
            if cost >= least_cost:
                break  # later starts are only later
            end = start + option.length
            while summed < end:
                cost_before[summed + 1] = cost_before[summed] + _slot_cost(state, option, summed)
                summed += 1
            cost += cost_before[end] - cost_before[start] + _wait_cost(model, state, number, start, end)
            cost += _SHIFT_COST * abs(start - old_start)
            if cost < least_cost:
                least_cost = cost
                choice.option, choice.start = index, start
    _update_free(model, state.free, number, choice, _TAKE)


@kernel
def _slot_cost(state: TimingState, option: Record, slot: int) -> float:
    """Return the weighted overuse that the option would add in one slot."""
    cost = state.weights[option.pool, slot] * min(max(option.gpus - state.free[option.pool, slot], 0), option.gpus)
    if option.power_row != NONE:
        lack = option.power - state.free[option.power_row, slot]
        if lack > _NOISE:
            cost += state.weights[option.power_row, slot] * max(min(lack, option.power), _LEAST_OVERUSE)
    return float(cost)


@kernel
def _wait_cost(model: TimingModel, state: TimingState, number: int, start: int, end: int) -> float:
    """Return the weighted slots by which this window would overlap those of the segment's parents and children."""
    segment = model.segments[number]
    cost = 0.0
    for index in range(segment.first_parent, segment.end_child):
        relative = model.relatives[index]
        choice = state.choices[relative]
        if choice.option == NONE:
            continue
        if index < segment.first_child:
            cost += state.wait_weights[number] * max(choice.start + model.options[choice.option].length - start, 0)
        else:
            cost += state.wait_weights[relative] * max(end - choice.start, 0)
    return cost


@kernel
def _update_free(model: TimingModel, free: Array, number: int, choice: Record, sign: int) -> None:
    option, pulses_at = model.options[choice.option], model.segments[number].pulses_at
    for offset in range(option.length):
        free[option.pool, choice.start + offset] -= sign * option.gpus
        if option.power_row != NONE:
            power = model.given_power[pulses_at + offset] if option.point == NONE else option.power
            free[option.power_row, choice.start + offset] -= sign * power


@kernel
def _update_weights(model: TimingModel, state: TimingState) -> bool:
    """Raise the weights of the conflicts, let all fade a little, and return whether there is any conflict."""
    has_conflicts = False
    for row in range(len(state.free)):
        for slot in range(state.free.shape[1]):
            is_overused = state.free[row, slot] < -_NOISE
            state.weights[row, slot] = _next_weight(state.weights[row, slot], is_overused, state.stream)
            has_conflicts |= is_overused
    for number in range(len(state.choices)):
        segment = model.segments[number]
        is_early = False
        for index in range(segment.first_parent, segment.first_child):
            parent = state.choices[model.relatives[index]]
            is_early |= parent.start + model.options[parent.option].length > state.choices[number].start
        state.wait_weights[number] = _next_weight(state.wait_weights[number], is_early, state.stream)
        has_conflicts |= is_early
    return has_conflicts


@kernel
def _next_weight(weight: float, is_conflict: bool, stream: Array) -> float:
    return 1 + (weight - 1) * _WEIGHT_DECAY + (_MOST_WEIGHT_GAIN * uniform(stream) if is_conflict else 0.0)


sweep = foreign_entry_point(_sweep, map(Path, (__file__, draws.__file__, records.__file__)))

"""The jobs' variables in the full model, and the constraints on jobs alone: windows, work, precedence and lateness.

An *allocation* is one way to place a job: a mode, and a number of nodes from each *group* of interchangeable ones. A
*step* is one slot of it at one clock. A *breakpoint* is an instant within a slot at which power and heat are checked.

An allocation's tables are [slot, level], with rows counted from its `earliest` slot. `usable_share` is how much of a
slot the limits let the job use. `windows.least_share` and `most_share` bound the share that it uses if it ends there.
`jobs` may be several interchangeable ones, and the variables then count them instead of being binary.

`windows.each` lists an allocation's possible windows, with `first` and `last` as rows of its tables. A window's own
`least_cost` and `least_share` are lower bounds on the job's cost in it and on the share that it uses of the last slot.
`builder.integer(name, index, most)` makes a variable from 0 to `most`, which is binary if `most` is left out.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Variable, total
from pulseplan.solvers.milp.full_model.allocations import Allocation
from pulseplan.solvers.milp.full_model.breakpoints import Breakpoints


class Step(NamedTuple):
    """The variable for running on an allocation in one slot at one clock, right through it or up to the job's end."""

    allocation: Allocation
    slot: int
    level: int
    ends: bool  # whether the job finishes in this slot
    last_breakpoint: int  # the last of the slot's breakpoints at which the job is surely running
    taken: Variable
    share: Expression  # of the slot; 0 if the step is not taken


@dataclass(eq=False)
class Choice:
    """An allocation with its variables: one for each window, and one for each step."""

    allocation: Allocation
    windows: dict[tuple[int, int], Variable] = field(default_factory=dict)  # by first and last slot
    steps: list[Step] = field(default_factory=list)

    def cost(self) -> Expression:
        """Return what the allocation's steps add to the objective.

        If the job can share a node, this leaves out the power of the node's host (all of it but the GPUs). The
        objective charges that separately, once for all the jobs on the node.
        """
        earliest = self.allocation.earliest
        slot_cost = self.allocation.slot_cost.tolist()
        return total(slot_cost[step.slot - earliest][step.level] * step.share for step in self.steps)

    def finish_slots(self) -> Expression:
        """Return the sum of the finishes, in slots, of the jobs that take this allocation."""
        return total(step.slot * step.taken + step.share for step in self.steps if step.ends)


def declare(builder: ModelBuilder, number: int, allocation: Allocation, breakpoints: Breakpoints) -> Choice:
    """Create an allocation's window and step variables. `number` identifies the allocation in their names."""
    choice = Choice(allocation)
    job_count = len(allocation.jobs)
    earliest = allocation.earliest
    can_run_through = np.zeros(len(allocation.usable_share), dtype=bool)
    for window in allocation.windows.each:
        slots = earliest + window.first, earliest + window.last
        choice.windows[slots] = builder.integer("window", (number, *slots), job_count)
        can_run_through[window.first : window.last] = True
    for row, level in np.ndindex(allocation.usable_share.shape):
        slot = earliest + row
        # The slot's breakpoints as shares of it, rising from 0 to 1, both included.
        breakpoint_shares = breakpoints.of(allocation.mode.pool.site, slot)
        if can_run_through[row] and allocation.usable_share[row, level] >= 1:
            taken = builder.integer("runs", (number, slot, level), job_count)
            choice.steps.append(Step(allocation, slot, level, False, len(breakpoint_shares) - 1, taken, taken))
        least = float(allocation.windows.least_share[row, level])
        longest = float(allocation.windows.most_share[row, level])
        # One ending step for each interval between breakpoints in which the job can finish. Its share of the slot is
        # `low`, plus a continuous part up to `high`. A finish on a breakpoint counts in the earlier interval.
        for index, (from_share, to_share) in enumerate(pairwise(breakpoint_shares)):
            low = max(from_share, least)
            high = min(to_share, longest)
            if low <= high and (high > from_share or not index):
                taken = builder.integer("ends", (number, slot, level, index), job_count)
                share = low * taken
                if high - low > 1e-9:
                    further = builder.real("ends_later", (number, slot, level, index), 0, job_count)
                    builder.require("last_slot", further <= taken)
                    share += (high - low) * further
                choice.steps.append(Step(allocation, slot, level, True, index, taken, share))
    return choice


def one_window_each(builder: ModelBuilder, count: int, choices: list[Choice]) -> None:
    """Require `count` interchangeable jobs to take that many windows among their allocations."""
    builder.require("one_window", total(each for choice in choices for each in choice.windows.values()) == count)


def one_clock_in_each_slot(builder: ModelBuilder, choice: Choice) -> None:
    """Give a job one step in each slot of its window, by flow conservation.

    A job takes a step in a slot if its window opens there, or if it ran on through the slot before.
    """
    flow: dict[int, list[Expression]] = defaultdict(list)
    closing: dict[int, list[Expression]] = defaultdict(list)
    for (first, last), window in choice.windows.items():
        flow[first].append(-window)
        closing[last].append(-window)
    for step in choice.steps:
        flow[step.slot].append(step.taken)
        if step.ends:
            closing[step.slot].append(step.taken)
        else:
            flow[step.slot + 1].append(-step.taken)
    for terms in (*flow.values(), *closing.values()):
        builder.require("one_clock", total(terms) == 0)


def long_pulses(builder: ModelBuilder, number: int, choice: Choice, pulse_slots: int) -> None:
    """Enforce the minimum pulse length: once a clock is taken up, no other is used for `pulse_slots` slots."""
    levels = range(len(choice.allocation.mode.speed))
    if pulse_slots == 1 or len(levels) == 1:
        return
    taken: dict[tuple[int, int], list[Variable]] = defaultdict(list)
    for step in choice.steps:
        taken[step.slot, step.level].append(step.taken)
    # A pulse outlasts every window, so the job keeps one clock, which takes far fewer constraints to say.
    if pulse_slots >= len(choice.allocation.usable_share):
        clocks = [builder.integer("clock", (number, level)) for level in levels]
        builder.require("long_pulse", total(clocks) <= 1)
        for (_, level), steps in taken.items():
            builder.require("long_pulse", total(steps) <= clocks[level])
        return
    for (slot, level), steps in taken.items():
        # This is 1 exactly if the job has this clock in this slot and did not have it in the slot before.
        begins = total(steps) - total(taken.get((slot - 1, level), []))
        for later in range(slot + 1, slot + pulse_slots):
            if others := [each for other in levels if other != level for each in taken.get((later, other), [])]:
                builder.require("long_pulse", begins + total(others) <= 1)


def work_is_done(builder: ModelBuilder, choice: Choice, slot_s: float) -> None:
    """Require the steps to add up to the work of the jobs that take this allocation, within replay's tolerance."""
    mode = choice.allocation.mode
    speed = choice.allocation.mode.speed.tolist()
    done = total(speed[step.level] * step.share for step in choice.steps)
    forgiven = 2 * TOLERANCE / slot_s * max(speed) * len(choice.allocation.jobs)
    # The triple is (lower bound, expression, upper bound): the work may fall short by `forgiven`, but not run over.
    builder.require("work", (-forgiven, done - mode.work_slots * total(choice.windows.values()), 0))


def cost_floors(builder: ModelBuilder, choice: Choice) -> None:
    """Add a valid inequality: an allocation costs at least the least cost of its chosen windows.

    The other constraints imply it, but without it the LP lets a cheap window do the work of an expensive one.
    """
    # The row is divided by the largest cost of a slot, to keep it well scaled. With one clock it would add nothing.
    if (unit := float(np.abs(choice.allocation.slot_cost).max())) and len(choice.allocation.mode.speed) > 1:
        pairs = zip(choice.allocation.windows.each, choice.windows.values(), strict=True)
        floor = total(window.least_cost * taken for window, taken in pairs)
        builder.require("cost_floor", (choice.cost() - floor) * (1 / unit) >= 0)


def finish_floors(builder: ModelBuilder, choice: Choice) -> None:
    """Add a valid inequality: a job uses at least as much of its last slot as its window needs."""
    pairs = zip(choice.allocation.windows.each, choice.windows.values(), strict=True)
    floor = total(float(window.least_share) * taken for window, taken in pairs)
    builder.require("finish_floor", total(step.share for step in choice.steps if step.ends) >= floor)


def precedence(builder: ModelBuilder, pair: tuple[int, int], before: list[Choice], after: list[Choice]) -> None:
    """Start the child after its parent ends. `pair` is (parent, child), and `before` and `after` are their choices.

    It is a flow: the parent's finish leaves a token, which waits until the child's start takes it.
    """
    changes: dict[int, list[Expression]] = defaultdict(list)
    for choice in before:
        for (_, last), window in choice.windows.items():
            changes[last + 1].append(window)
    for choice in after:
        for (first, _), window in choice.windows.items():
            changes[first].append(-window)
    waiting: Expression = 0
    for slot in sorted(changes):
        waited = waiting
        waiting = builder.real("waiting", (*pair, slot), 0, 1)
        builder.require("precedence", waiting == waited + total(changes[slot]))


def finish_by(builder: ModelBuilder, jobs: tuple[int, ...], choices: list[Choice], makespan_slots: Variable) -> None:
    """Keep `makespan_slots` at or above the finish of each of these interchangeable jobs."""
    builder.require("makespan", len(jobs) * makespan_slots >= total(choice.finish_slots() for choice in choices))
    if len(jobs) > 1:  # the constraint above bounds only their mean finish
        # Go down the possible finishes, with a binary for whether some job ends at that one or later. The makespan is
        # the sum of the gaps between consecutive finishes, over those that are reached.
        windows_by_finish = _windows_by_finish(choices)
        reached: Expression = 0
        increments = []
        for rank, (finish, next_lower) in enumerate(pairwise([*sorted(windows_by_finish, reverse=True), 0.0])):
            reached_higher = reached
            reached = builder.integer("reaches", (jobs[0], rank))
            builder.require("makespan", reached >= reached_higher)
            builder.require("makespan", len(jobs) * reached >= total(windows_by_finish[finish]))
            increments.append((finish - next_lower) * reached)
        builder.require("makespan", makespan_slots >= total(increments))


def _windows_by_finish(choices: list[Choice]) -> dict[float, list[Variable]]:
    """Group window variables by finish, in slots. Interchangeable jobs have one clock, so a window fixes it."""
    windows = defaultdict(list)
    for choice in choices:
        for window, ((_, last), taken) in zip(choice.allocation.windows.each, choice.windows.items(), strict=True):
            windows[last + float(window.least_share)].append(taken)
    return windows


def lateness(
    builder: ModelBuilder, campaign: Campaign, jobs: tuple[int, ...], choices: list[Choice]
) -> tuple[Expression, Expression]:
    """Return expressions for how many of these interchangeable jobs are late, and by how many slots in all."""
    job = jobs[0]
    deadline = (float(campaign.jobs.deadline_s[job]) + TOLERANCE) / campaign.slot_s
    if deadline >= campaign.slots:
        return 0, 0
    if len(jobs) > 1:
        # By the slots of lateness: how many of the jobs are that late.
        counts = {
            slots - deadline: total(each) for slots, each in _windows_by_finish(choices).items() if slots > deadline
        }
        return total(counts.values()), total(slots * count for slots, count in counts.items())
    ends = [step for choice in choices for step in choice.steps if step.ends]
    deadline_slot = math.floor(deadline)
    # A finish in the deadline's own slot may fall on either side of it.
    narrowly = builder.integer("narrowly_late", (job,))
    overrun = builder.real("overrun", (job,), 0, 1)
    within = [step for step in ends if step.slot == deadline_slot]
    builder.require(
        "deadline", overrun >= total(step.share - (deadline - deadline_slot) * step.taken for step in within)
    )
    builder.require("deadline", overrun <= (deadline_slot + 1 - deadline) * narrowly)
    beyond = [step for step in ends if step.slot > deadline_slot]
    late = narrowly + total(step.taken for step in beyond)
    return late, overrun + total((step.slot - deadline) * step.taken + step.share for step in beyond)

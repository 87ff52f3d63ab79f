"""The constraints on jobs alone: starts, clocks, pauses, nodes, work, wall time and precedence. Times are in slots.

A *part* is a job, or what a divisible job does at one site. It has a *choice* for each way to place it. A choice has a
*step* variable for each slot and *point*, which is a clock and a variant. Unless the job's work can vary, it also has a
variable for each *window*, which is a first and a last slot.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, total
from pulseplan.solvers.milp.model.choices import Choice
from pulseplan.solvers.milp.model.parts import Part


def one_start(builder: ModelBuilder, part: Part) -> None:
    """Start each job once. A divisible job may leave a site unused."""
    builder.require("one_start", part.exists() <= 1 if part.extras.is_divisible else part.exists() == len(part.jobs))


def one_point_in_each_slot(builder: ModelBuilder, choice: Choice) -> None:
    """Give a job one step in each slot from its start to its end, by flow conservation.

    It takes a step if a segment begins in the slot, or if it ran on through the slot before and did not pause.
    """
    for slot in choice.allocation.slots:
        ran_on = total(step.taken for step in choice.steps.get(slot - 1, ()) if not step.ends)
        builder.require("one_point", choice.runs_in(slot) == choice.begins(slot) + ran_on - choice.pauses.get(slot, 0))
        if slot in choice.pauses:
            builder.require("one_point", choice.pauses[slot] <= ran_on)


def ends_with_window(builder: ModelBuilder, choice: Choice) -> None:
    """End a job in the last slot of its window."""
    closing: dict[int, list[Expression]] = defaultdict(list)
    for (_, last), window in choice.windows.items():
        closing[last].append(window)
    for slot, windows in closing.items():
        ends = total(step.taken for step in choice.steps.get(slot, ()) if step.ends)
        builder.require("window_end", ends == total(windows))


def resumes_after_pause(builder: ModelBuilder, part: Part) -> None:
    """Follow each pause of a job that checkpoints by one restart, in the same site."""
    for site in part.sites if part.extras.checkpoints else ():
        choices = part.at_site(site).choices
        is_paused: Expression = 0
        for slot in part.slots[1:]:
            was_paused = is_paused
            is_paused = builder.real("paused", high=int(slot < part.slots[-1]))
            change = total(choice.pauses[slot] - choice.resumes[slot] for choice in choices)
            builder.require("pausing", is_paused == was_paused + change)


def keeps_its_nodes(builder: ModelBuilder, choice: Choice) -> None:
    """Give a job that picks its nodes one by one as many as it is wide, and the same ones throughout a segment."""
    for slot in choice.steps if choice.allocation.candidates else ():
        builder.require("width", total(choice.on_node[slot].values()) == choice.mode.width * choice.runs_in(slot))
        begins = builder.real("begins")
        builder.require("same_nodes", begins == choice.begins(slot))
        for node, is_taken in choice.on_node[slot].items():
            builder.require("same_nodes", is_taken <= choice.on_node[slot - 1].get(node, 0) + begins)


def long_pulses(builder: ModelBuilder, campaign: Campaign, choice: Choice) -> None:
    """Enforce the minimum pulse length: once a point is taken up, no other is used until then, or a new segment."""
    slots, points = choice.allocation.slots, np.eye(len(choice.mode.points.speed), dtype=bool)
    # On a node without GPUs the clock is the processors', which is set once when the batch job starts.
    pulse_slots = campaign.pulse_slots if choice.mode.node_type.gpus else campaign.slots
    if pulse_slots == 1 or len(points) == 1:
        return
    # If a pulse outlasts every segment, it is enough, and takes far fewer constraints, to carry each point on.
    is_one_pulse = pulse_slots >= len(slots)
    for slot in choice.steps:
        for point in points:
            now = choice.runs_in(slot, point)
            # One of these is 1 if a pulse begins: at a change of point, or with a new segment.
            triggers = [now] if is_one_pulse else [now - choice.runs_in(slot - 1, point)]
            if slot in choice.resumes and not is_one_pulse:
                triggers.append(now + choice.resumes[slot] - 1)
            for later in range(slot + 1, min(slot + (2 if is_one_pulse else pulse_slots), slots.stop)):
                restarts = total(choice.resumes.get(at, 0) for at in range(slot + 1, later + 1))
                for trigger in triggers:
                    builder.require("long_pulse", trigger + choice.runs_in(later, ~point) <= 1 + restarts)


def work_is_done(builder: ModelBuilder, campaign: Campaign, part: Part) -> None:
    """Require the steps to add up to the job's work, with what its restarts and changes of variant add."""
    slot_s = campaign.slot_s
    if all(choice.windows for choice in part.choices) and not part.extras.is_divisible:
        for choice in part.choices:
            excess = total(map(choice.work_in, choice.steps)) - choice.mode.runtime_s / slot_s * choice.is_chosen()
            # The work may fall short by replay's tolerance, but not run over.
            forgiven = 2 * TOLERANCE / slot_s * float(choice.mode.points.speed.max()) * len(part.jobs)
            builder.require("work", (-forgiven, excess, 0))
        return
    # The modes have different run times, so work is counted in slots of the shortest.
    unit_s = min(choice.mode.runtime_s for choice in part.choices)
    done = []
    for choice in part.choices:
        overhead_s = part.extras.restart_s * total(choice.resumes.values()) if choice.resumes else 0
        overhead_s += choice.mode.curve.switch_s * total(_switches(builder, choice))
        done.append(unit_s / choice.mode.runtime_s * (total(map(choice.work_in, choice.steps)) - overhead_s / slot_s))
    builder.require("work", total(done) == unit_s / slot_s * part.work_share)


def _switches(builder: ModelBuilder, choice: Choice) -> Iterator[Expression]:
    """Yield, for each slot, whether the job changes its variant there. A new segment may take any for free."""
    variants = choice.mode.points.variant
    for slot in choice.steps if choice.mode.curve.switch_s else ():
        switch = builder.real("switches", (choice.number, slot), 0, 1)
        for variant in np.unique(variants):
            now, before = (choice.runs_in(at, variants == variant) for at in (slot, slot - 1))
            builder.require("switch", switch >= now - before - choice.begins(slot))
            builder.require("switch", switch <= 2 - now - before)
        builder.require("switch", switch <= choice.runs_in(slot) - choice.begins(slot))
        yield switch


def wall_time(builder: ModelBuilder, campaign: Campaign, choice: Choice) -> None:
    """Keep each segment within its site's wall time limit."""
    slots = choice.allocation.slots
    limit = campaign.cluster.sites[choice.mode.site].max_walltime_s / campaign.slot_s
    if limit >= len(slots):
        return
    if not choice.resumes:
        builder.require("wall_time", total(map(choice.share_of, slots)) <= limit * choice.is_chosen())
        return
    for first in range(slots.start, slots.stop - math.floor(limit)):
        # Running right through these slots would exceed the limit, unless a new segment begins among them.
        stretch = range(first, first + math.floor(limit) + 1)
        restarts = total(choice.resumes[slot] for slot in stretch[1:])
        builder.require("wall_time", total(map(choice.share_of, stretch)) <= limit + restarts)


def cost_floor(builder: ModelBuilder, choice: Choice) -> None:
    """Add a valid inequality: a choice costs at least the least cost of its chosen windows.

    The other constraints imply it, but without it the LP lets a cheap window do the work of an expensive one.
    """
    windows = choice.allocation.windows
    # The row is divided by the largest cost of a slot, to keep it well scaled. With one point it would add nothing.
    if windows and (unit := float(np.abs(choice.allocation.slot_cost).max())) and len(choice.mode.points.speed) > 1:
        pairs = zip(windows.each, choice.windows.values(), strict=True)
        floor = total(window.least_cost * taken for window, taken in pairs)
        builder.require("cost_floor", (choice.cost() - floor) * (1 / unit) >= 0)


def finish_floor(builder: ModelBuilder, choice: Choice) -> None:
    """Add a valid inequality: a job uses at least as much of its last slot as its window needs."""
    if windows := choice.allocation.windows:
        pairs = zip(windows.each, choice.windows.values(), strict=True)
        floor = total(float(window.least_share) * taken for window, taken in pairs)
        builder.require("finish_floor", total(step.share for step in choice.all_steps() if step.ends) >= floor)


def precedence(builder: ModelBuilder, parent: Part, child: Part) -> None:
    """Start the child after its parent ends.

    It is a flow: the parent's finish leaves a token, which waits until the child's start takes it. If the parent is an
    unused part of a divisible job, the token is there from the outset.
    """
    changes: dict[int, list[Expression]] = defaultdict(list)
    for step in parent.ending_steps():
        changes[step.slot + 1].append(step.taken)
    for slot in child.slots:
        changes[slot].append(-child.starts_in(slot))
    waiting = 1 - parent.exists() if parent.extras.is_divisible else 0
    for slot in sorted(changes):
        waited = waiting
        waiting = builder.real("waiting", high=1)
        builder.require("precedence", waiting == waited + total(changes[slot]))

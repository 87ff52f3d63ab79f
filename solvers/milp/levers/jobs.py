"""The lever MILP's variables and constraints for one job, or a divisible job's part at one site. Times are in slots.

The *scope* is the jobs, nodes and slots that the model may change. A job that checkpoints may run in several segments.
One with a *reserve* must leave part of the wall time limit free in its last segment. `extras` holds the job's lever
settings. The text passed to the builder only names a family of variables or constraints.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models import hostlist
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.modes import Mode
from pulseplan.solvers.milp.builder import Expression, NumberedBuilder, Variable, total
from pulseplan.solvers.milp.levers.scope import Scope


class PointChoice(NamedTuple):
    """The variables of one operating point of one mode in one slot."""

    mode: Mode
    point: int  # an index into the arrays of `mode.points`, such as `speed`, `level` and `variant`
    is_taken: Variable
    share: Variable  # of the slot; less than all of it only in the last


class JobVariables:
    """The variables of one job or part. They and their constraints are added to `builder` on construction.

    Binaries by slot: `starts_job` marks the job's first slot, `begins_segment` the first of each segment, and
    `ends_job` the job's last. By slot and node, `uses_node` marks the nodes in use, and `node_shares` is the share of
    the slot spent on them. `uses_site` has a binary for each site. `exists` is 1 unless this is a part that is not
    used. `finish_slots` is the instant at which the work is done, such as 7.25 for a quarter into slot 7.
    """

    def __init__(
        self,
        builder: NumberedBuilder,
        campaign: Campaign,
        scope: Scope,
        job: int,
        modes: list[Mode],
        work_share: Expression,
    ) -> None:
        """`modes` are the modes that it may use, and `work_share` is its share of the job."""
        self._builder = builder
        self._campaign = campaign
        self.job = job
        self.modes = modes
        self.slots = scope.windows[job]
        self.extras = campaign.jobs.extras_of(job)
        self.work_share = work_share
        # Every slot lists its choices in the same order, so one index is the same mode and point in all slots.
        self.choices = {
            slot: [
                PointChoice(mode, point, builder.binary("taken"), builder.continuous("share"))
                for mode in modes
                for point in range(len(mode.points.speed))
            ]
            for slot in self.slots
        }
        self.begins_segment = {slot: builder.binary("begins") for slot in self.slots}
        self.ends_job = {slot: builder.binary("ends") for slot in self.slots}
        # A job without checkpoints has one segment, so the same binaries serve for both.
        self.starts_job = (
            {slot: builder.binary("opens") for slot in self.slots} if self.extras.checkpoints else self.begins_segment
        )
        pools = {mode.pool: scope.nodes[mode.pool] for mode in modes}
        self.uses_node = {
            slot: {node: builder.binary("uses_node") for own in pools.values() for node in own} for slot in self.slots
        }
        self.node_shares = {
            slot: {node: builder.continuous("node_share") for node in own} for slot, own in self.uses_node.items()
        }
        self._stops: dict[int, Variable] = {}
        self.exists = total(self.starts_job.values())
        # Share less indicator is 0 in every slot but the last, where it is the share less 1. Adding `exists` makes up
        # that 1, and leaves the last slot's number plus the share of it that is used.
        self.finish_slots = (
            total(slot * self.ends_job[slot] + self.running_share(slot) - self.runs_in(slot) for slot in self.slots)
            + self.exists
        )
        builder.require("once", self.exists <= 1 if self.extras.is_divisible else self.exists == 1)
        builder.require("once", total(self.ends_job.values()) == self.exists)
        for slot in self.slots:
            self._tie_to_start_and_end(slot)
            for pool, nodes in pools.items():
                self._assign_nodes(slot, pool, nodes)
            self._keep_pulses_long(slot)
        self._keep_site()
        done = total(
            each.share * (each.mode.points.speed[each.point] / each.mode.runtime_s)
            for own in self.choices.values()
            for each in own
        )
        # The shares of the job done in all slots add up to this part's share plus its overheads. `done` is that sum
        # divided by `slot_s`, since its shares are of slots. `scale_s` is on both sides, to keep coefficients near 1.
        scale_s = min(mode.runtime_s for mode in modes)
        builder.require("work", scale_s * done == scale_s / campaign.slot_s * (work_share + total(self._overheads())))

    def runs_in(self, slot: int, keep: Callable[[PointChoice], object] = lambda _: True) -> Expression:
        """Return an indicator that it runs in the slot, counting only the choices that `keep` accepts."""
        return total(each.is_taken for each in self.choices.get(slot, ()) if keep(each))

    def running_share(self, slot: int, keep: Callable[[PointChoice], object] = lambda _: True) -> Expression:
        """Return the share of the slot for which it runs, counting only the choices that `keep` accepts."""
        return total(each.share for each in self.choices.get(slot, ()) if keep(each))

    def at_site(self, slot: int, site: int) -> Expression:
        """Return an indicator that it runs at the site in the slot."""
        return self.runs_in(slot, lambda each: each.mode.site == site)

    def started_by(self, slot: int) -> Expression:
        """Return an indicator that its first slot is this one or an earlier one."""
        return total(flag for at, flag in self.starts_job.items() if at <= slot)

    def ending_from(self, slot: int) -> Expression:
        """Return an indicator that its last slot is this one or a later one."""
        return total(flag for at, flag in self.ends_job.items() if at >= slot)

    def stops_within(self, slot: int, share: float) -> Variable:
        """Return a binary that can be 1 only if the job ends within `share` of the slot.

        The variable is cached by slot, so `share` must be the same in every call.
        """
        if slot not in self._stops:
            self._stops[slot] = flag = self._builder.binary("stops")
            self._builder.require("stops", flag <= self.ends_job[slot])
            self._builder.require("stops", self.running_share(slot) <= 1 - (1 - share) * flag)
        return self._stops[slot]

    def chosen_figure(self, slot: int, figure: Callable[[Mode], Floats]) -> tuple[Expression, float]:
        """Return an expression for a figure of the operating point chosen in a slot, and the most that it can be."""
        terms = [(float(figure(each.mode)[each.point]), each.is_taken) for each in self.choices[slot]]
        return total(factor * flag for factor, flag in terms), max(factor for factor, _ in terms)

    def _in_mode(self, slot: int, mode: Mode) -> Expression:
        return self.runs_in(slot, lambda each: each.mode is mode)

    def _tie_to_start_and_end(self, slot: int) -> None:
        """Tie one slot to the job's start and end. A change of mode begins a new segment."""
        require = self._builder.require
        is_running = self.runs_in(slot)
        fixed_s = self.extras.fixed_start_s
        for each in self.choices[slot]:
            require("share", each.share <= each.is_taken)
        require("whole_slots", self.running_share(slot) >= is_running - self.ends_job[slot])
        # The right side is 1 from the job's first slot to its last, and 0 elsewhere. Only a job that checkpoints may
        # pause in between.
        require("span", is_running <= self.started_by(slot) + self.ending_from(slot) - self.exists)
        require("span", self.ends_job[slot] <= is_running)
        require("span", self.begins_segment[slot] <= is_running)
        if self.extras.checkpoints:
            require("span", self.starts_job[slot] <= self.begins_segment[slot])
        else:
            require("span", is_running >= self.started_by(slot) + self.ending_from(slot) - self.exists)
        for mode in self.modes:
            require("segments", self._in_mode(slot, mode) - self._in_mode(slot - 1, mode) <= self.begins_segment[slot])
        if fixed_s is not None and round(fixed_s / self._campaign.slot_s) != slot:
            require("fixed_start", self.starts_job[slot] == 0)

    def _assign_nodes(self, slot: int, pool: int, nodes: list[int]) -> None:
        """Give the job as many of a pool's nodes as its mode is wide. A change of nodes begins a new segment."""
        require = self._builder.require
        uses_node = self.uses_node[slot]
        node_shares = self.node_shares[slot]
        own = [each for each in self.choices[slot] if each.mode.pool == pool]
        require(
            "width", total(uses_node[node] for node in nodes) == total(each.mode.width * each.is_taken for each in own)
        )
        require(
            "width", total(node_shares[node] for node in nodes) == total(each.mode.width * each.share for each in own)
        )
        for node in nodes:
            require("node_share", node_shares[node] <= uses_node[node])
            require("node_share", node_shares[node] <= total(each.share for each in own))
            require(
                "segments", uses_node[node] - self.uses_node.get(slot - 1, {}).get(node, 0) <= self.begins_segment[slot]
            )
            if any(first <= slot < end for first, end in self._campaign.down_slots.get(node, ())):
                require("downtime", uses_node[node] == 0)

    def _keep_pulses_long(self, slot: int) -> None:
        """Require a pulse that starts in this slot to last long enough, unless the job or the segment ends."""
        for index, each in enumerate(self.choices[slot]):
            # On a node without GPUs the clock is the processors', which is set once when the batch job starts. A pulse
            # as long as the horizon forbids any change within a segment.
            least_pulse_slots = self._campaign.pulse_slots if each.mode.node_type.gpus else self._campaign.slots
            is_one_pulse = least_pulse_slots >= len(self.slots)
            before = self.choices[slot - 1][index].is_taken if slot - 1 in self.slots else 0
            if is_one_pulse:
                # No pulse can end inside a segment, so it is enough, and takes far fewer constraints, to carry each
                # slot's point on to the next slot.
                triggers, held_slots = [each.is_taken], 2
            else:
                # A pulse starts if its point was not taken in the slot before, or if a segment begins.
                triggers = [each.is_taken - before, each.is_taken + self.begins_segment[slot] - 1]
                held_slots = least_pulse_slots
            for later in range(slot + 1, min(slot + held_slots, self.slots.stop)):
                # At least 1 if the job does not run in the later slot, or has begun a new segment by then.
                exemption = (
                    1 - self.runs_in(later) + total(self.begins_segment[at] for at in range(slot + 1, later + 1))
                )
                for trigger in triggers:
                    self._builder.require("pulses", trigger <= self.choices[later][index].is_taken + exemption)

    def _keep_site(self) -> None:
        """Keep the job in one site, and each segment within that site's wall time limit."""
        self.uses_site = {site: self._builder.binary("site") for site in {mode.site for mode in self.modes}}
        self._builder.require("site", total(self.uses_site.values()) == self.exists)
        for site, flag in self.uses_site.items():
            limit_slots = self._campaign.cluster.sites[site].max_walltime_s / self._campaign.slot_s
            for slot in self.slots:
                self._builder.require("site", self.at_site(slot, site) <= flag)
                if limit_slots < self.slots.stop - slot:
                    # Running right through this span would exceed the limit, unless a new segment begins inside it or
                    # the job is at another site.
                    span = range(slot, slot + math.floor(limit_slots) + 1)
                    exemption = total(self.begins_segment[at] for at in span[1:]) + 1 - flag
                    self._builder.require("walltime", total(map(self.running_share, span)) <= limit_slots + exemption)

    def _overheads(self) -> Iterator[Expression]:
        """Yield the work added by restarts and changes of variant, as shares of the job.

        Each has an indicator that is forced up to 1 where the event happens. That is usually enough, since needless
        work gains nothing. With checkpoints and a reserve, it is also forced down to 0 elsewhere. Otherwise the solver
        could claim an overhead that does not occur, and add a short last segment for it that keeps the reserve easily.
        In replay the job would finish a segment earlier, and that segment could break the reserve.
        """
        builder = self._builder
        must_be_exact = bool(self.extras.checkpoints and self.extras.reserve)
        for slot in self.slots[1:]:
            for mode in self.modes:
                if self.extras.checkpoints and self.extras.restart_s:
                    restart = builder.continuous("restart", 0, 1)
                    builder.require(
                        "restart",
                        restart >= self.begins_segment[slot] - self.starts_job[slot] + self._in_mode(slot, mode) - 1,
                    )
                    if must_be_exact:
                        builder.require("restart", restart <= self.begins_segment[slot] - self.starts_job[slot])
                        builder.require("restart", restart <= self._in_mode(slot, mode))
                    yield restart * (self.extras.restart_s / mode.runtime_s)
                if mode.curve.switch_s:  # the run time that a change of variant adds
                    switch = builder.continuous("switch", 0, 1)
                    for variant in np.unique(mode.points.variant):
                        now, before = (
                            total(
                                each.is_taken
                                for each in self.choices[at]
                                if each.mode is mode and mode.points.variant[each.point] == variant
                            )
                            for at in (slot, slot - 1)
                        )
                        # `now` and `before` say whether it runs this variant in the slot and in the one before. Taking
                        # up a variant is a change, unless a segment begins.
                        builder.require("switch", switch >= now - before - self.begins_segment[slot])
                        if must_be_exact:
                            builder.require("switch", switch <= 2 - now - before)
                    if must_be_exact:
                        builder.require("switch", switch <= 1 - self.begins_segment[slot])
                        builder.require("switch", switch <= self._in_mode(slot, mode))
                    yield switch * (mode.curve.switch_s / mode.runtime_s)

    def rows(self, read: Callable[[Variable], float]) -> list[dict[str, object]]:
        """Return a solution's pulses as rows of a schedule. `read` gives a variable's value."""
        campaign = self._campaign
        rows = list[dict[str, object]]()
        segment = 0
        for slot in self.slots:
            for mode, point, is_taken, _ in self.choices[slot]:
                if read(is_taken) <= 0.5:
                    continue
                if read(self.begins_segment[slot]) > 0.5:
                    segment += 1
                row = {
                    "job": campaign.jobs.ids[self.job],
                    "nodes": hostlist.fold(
                        campaign.cluster.nodes.names[node]
                        for node, is_used in sorted(self.uses_node[slot].items())
                        if read(is_used) > 0.5
                    ),
                    "clock_mhz": mode.node_type.clocks_mhz[mode.points.level[point]],
                    "variant": list(mode.curve.strategies)[mode.points.variant[point]],  # the variant's name
                    "segment": segment,
                }
                # The slot extends the last pulse if that row has the same nodes, clock, variant and segment.
                extends_pulse = bool(rows) and row.items() <= rows[-1].items()
                if not extends_pulse:
                    rows.append(row | {"start_s": slot * campaign.slot_s})
                rows[-1]["end_s"] = (slot + 1) * campaign.slot_s
        return rows

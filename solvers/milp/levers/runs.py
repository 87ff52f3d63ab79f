"""The lever MILP's variables and constraints for one job, or a divisible job's part at one site. Times are in slots."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models import hostlist
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.modes import Mode
from pulseplan.solvers.milp.algebra import Expression, ModelBuilder, Variable, total
from pulseplan.solvers.milp.levers.scope import Scope


class Numbered(ModelBuilder):
    """A model builder that indexes each variable by its order of creation, so that callers give only the family."""

    def new(self, family: str, low: float | None = 0, high: float | None = None) -> Variable:
        """Add and return a continuous variable."""
        return self.real(f"{family}_of", (len(self.variables),), low, high)

    def flag(self, family: str) -> Variable:
        """Add and return a binary variable."""
        return self.integer(f"{family}_if", (len(self.variables),))


class Choice(NamedTuple):
    """The variables of one operating point of one mode in one slot."""

    mode: Mode
    point: int
    is_taken: Variable
    share: Variable  # of the slot; less than all of it only in the last


class Run:
    """The variables of one job or part. They and their constraints are added to `algebra` on construction.

    By slot, `opens` marks the job's first slot, `begins` the first of each segment, and `ends` the job's last. By slot
    and node, `seats` marks the nodes in use, and `stays` is the share of the slot spent on them. `sites` marks the
    site. `exists` is 1 unless this is a part that is not used, and `finish` is the instant of the finish.
    """

    def __init__(
        self, algebra: Numbered, campaign: Campaign, scope: Scope, job: int, modes: list[Mode], work: Expression
    ) -> None:
        """`modes` are the modes that it may use, and `work` is its share of the job."""
        self._algebra, self._campaign, self.job, self.modes = algebra, campaign, job, modes
        self.slots, self.extras, self.work = scope.windows[job], campaign.jobs.extras_of(job), work
        self.choices = {
            slot: [
                Choice(mode, point, algebra.flag("taken"), algebra.new("share"))
                for mode in modes
                for point in range(len(mode.points.speed))
            ]
            for slot in self.slots
        }
        self.begins, self.ends = ({slot: algebra.flag(name) for slot in self.slots} for name in ("begins", "ends"))
        self.opens = {slot: algebra.flag("opens") for slot in self.slots} if self.extras.checkpoints else self.begins
        pools = {mode.pool: scope.nodes[mode.pool] for mode in modes}
        self.seats = {
            slot: {node: algebra.flag("seat") for own in pools.values() for node in own} for slot in self.slots
        }
        self.stays = {slot: {node: algebra.new("stay") for node in own} for slot, own in self.seats.items()}
        self._stops: dict[int, Variable] = {}
        self.exists = total(self.opens.values())
        self.finish = (
            total(slot * self.ends[slot] + self.shares(slot) - self.on(slot) for slot in self.slots) + self.exists
        )
        algebra.require("once", self.exists <= 1 if self.extras.is_divisible else self.exists == 1)
        algebra.require("once", total(self.ends.values()) == self.exists)
        for slot in self.slots:
            self._sequence(slot)
            for pool, nodes in pools.items():
                self._assign_nodes(slot, pool, nodes)
            self._keep_pulses(slot)
        self._keep_site()
        done = total(
            each.share * (each.mode.points.speed[each.point] / each.mode.runtime_s)
            for own in self.choices.values()
            for each in own
        )
        scale_s = min(mode.runtime_s for mode in modes)
        algebra.require("work", scale_s * done == scale_s / campaign.slot_s * (work + total(self._overheads())))

    def on(self, slot: int, keep: Callable[[Choice], object] = lambda _: True) -> Expression:
        """Return an indicator that it runs in the slot, counting only the choices that `keep` accepts."""
        return total(each.is_taken for each in self.choices.get(slot, ()) if keep(each))

    def shares(self, slot: int, keep: Callable[[Choice], object] = lambda _: True) -> Expression:
        """Return the share of the slot for which it runs, counting only the choices that `keep` accepts."""
        return total(each.share for each in self.choices.get(slot, ()) if keep(each))

    def at_site(self, slot: int, site: int) -> Expression:
        """Return an indicator that it runs at the site in the slot."""
        return self.on(slot, lambda each: each.mode.site == site)

    def started_by(self, slot: int) -> Expression:
        """Return an indicator that its first slot is this one or an earlier one."""
        return total(flag for at, flag in self.opens.items() if at <= slot)

    def ending_from(self, slot: int) -> Expression:
        """Return an indicator that its last slot is this one or a later one."""
        return total(flag for at, flag in self.ends.items() if at >= slot)

    def stops_within(self, slot: int, share: float) -> Variable:
        """Return a binary that can be 1 only if the job ends within `share` of the slot.

        The variable is cached by slot, so `share` must be the same in every call.
        """
        if slot not in self._stops:
            self._stops[slot] = flag = self._algebra.flag("stops")
            self._algebra.require("stops", flag <= self.ends[slot])
            self._algebra.require("stops", self.shares(slot) <= 1 - (1 - share) * flag)
        return self._stops[slot]

    def amount(self, slot: int, figure: Callable[[Mode], Floats]) -> tuple[Expression, float]:
        """Return an expression for a figure of the operating point chosen in a slot, and the most that it can be."""
        terms = [(float(figure(each.mode)[each.point]), each.is_taken) for each in self.choices[slot]]
        return total(factor * flag for factor, flag in terms), max(factor for factor, _ in terms)

    def _in_mode(self, slot: int, mode: Mode) -> Expression:
        return self.on(slot, lambda each: each.mode is mode)

    def _sequence(self, slot: int) -> None:
        """Tie one slot to the job's start and end. A change of mode begins a new segment."""
        require, on, fixed_s = self._algebra.require, self.on(slot), self.extras.fixed_start_s
        for each in self.choices[slot]:
            require("share", each.share <= each.is_taken)
        require("whole_slots", self.shares(slot) >= on - self.ends[slot])
        require("span", on <= self.started_by(slot) + self.ending_from(slot) - self.exists)
        require("span", self.ends[slot] <= on)
        require("span", self.begins[slot] <= on)
        if self.extras.checkpoints:
            require("span", self.opens[slot] <= self.begins[slot])
        else:
            require("span", on >= self.started_by(slot) + self.ending_from(slot) - self.exists)
        for mode in self.modes:
            require("segments", self._in_mode(slot, mode) - self._in_mode(slot - 1, mode) <= self.begins[slot])
        if fixed_s is not None and round(fixed_s / self._campaign.slot_s) != slot:
            require("fixed_start", self.opens[slot] == 0)

    def _assign_nodes(self, slot: int, pool: int, nodes: list[int]) -> None:
        """Give the run as many of a pool's nodes as its mode is wide. A change of nodes begins a new segment."""
        require, seats, stays = self._algebra.require, self.seats[slot], self.stays[slot]
        own = [each for each in self.choices[slot] if each.mode.pool == pool]
        require("width", total(seats[node] for node in nodes) == total(each.mode.width * each.is_taken for each in own))
        require("width", total(stays[node] for node in nodes) == total(each.mode.width * each.share for each in own))
        for node in nodes:
            require("stay", stays[node] <= seats[node])
            require("stay", stays[node] <= total(each.share for each in own))
            require("segments", seats[node] - self.seats.get(slot - 1, {}).get(node, 0) <= self.begins[slot])
            if any(first <= slot < end for first, end in self._campaign.down_slots.get(node, ())):
                require("downtime", seats[node] == 0)

    def _keep_pulses(self, slot: int) -> None:
        """Require a pulse that starts in this slot to last long enough, unless the job or the segment ends."""
        for index, each in enumerate(self.choices[slot]):
            least = self._campaign.pulse_slots if each.mode.node_type.gpus else self._campaign.slots
            is_steady = least >= len(self.slots)
            before = self.choices[slot - 1][index].is_taken if slot - 1 in self.slots else 0
            starts = [each.is_taken] if is_steady else [each.is_taken - before, each.is_taken + self.begins[slot] - 1]
            for later in range(slot + 1, min(slot + (2 if is_steady else least), self.slots.stop)):
                exemption = 1 - self.on(later) + total(self.begins[at] for at in range(slot + 1, later + 1))
                for start in starts:
                    self._algebra.require("pulses", start <= self.choices[later][index].is_taken + exemption)

    def _keep_site(self) -> None:
        """Keep the run in one site, and each segment within that site's wall time limit."""
        self.sites = {site: self._algebra.flag("site") for site in {mode.site for mode in self.modes}}
        self._algebra.require("site", total(self.sites.values()) == self.exists)
        for site, flag in self.sites.items():
            limit = self._campaign.cluster.sites[site].max_walltime_s / self._campaign.slot_s
            for slot in self.slots:
                self._algebra.require("site", self.at_site(slot, site) <= flag)
                if limit < self.slots.stop - slot:
                    span = range(slot, slot + math.floor(limit) + 1)
                    exemption = total(self.begins[at] for at in span[1:]) + 1 - flag
                    self._algebra.require("walltime", total(map(self.shares, span)) <= limit + exemption)

    def _overheads(self) -> Iterator[Expression]:
        """Yield the work added by restarts and changes of variant, as shares of the job.

        Under a reserve they are bounded from above too, since an invented one would give work to a last segment that
        never runs.
        """
        algebra = self._algebra
        is_exact = bool(self.extras.checkpoints and self.extras.reserve)
        for slot in self.slots[1:]:
            for mode in self.modes:
                if self.extras.checkpoints and self.extras.restart_s:
                    restart = algebra.new("restart", 0, 1)
                    algebra.require(
                        "restart", restart >= self.begins[slot] - self.opens[slot] + self._in_mode(slot, mode) - 1
                    )
                    if is_exact:
                        algebra.require("restart", restart <= self.begins[slot] - self.opens[slot])
                        algebra.require("restart", restart <= self._in_mode(slot, mode))
                    yield restart * (self.extras.restart_s / mode.runtime_s)
                if mode.curve.switch_s:
                    switch = algebra.new("switch", 0, 1)
                    for variant in np.unique(mode.points.variant):
                        now, before = (
                            total(
                                each.is_taken
                                for each in self.choices[at]
                                if each.mode is mode and mode.points.variant[each.point] == variant
                            )
                            for at in (slot, slot - 1)
                        )
                        algebra.require("switch", switch >= now - before - self.begins[slot])
                        if is_exact:
                            algebra.require("switch", switch <= 2 - now - before)
                    if is_exact:
                        algebra.require("switch", switch <= 1 - self.begins[slot])
                        algebra.require("switch", switch <= self._in_mode(slot, mode))
                    yield switch * (mode.curve.switch_s / mode.runtime_s)

    def rows(self, read: Callable[[Variable], float]) -> list[dict[str, object]]:
        """Return a solution's pulses as rows of a schedule. `read` gives a variable's value."""
        campaign, rows, segment = self._campaign, list[dict[str, object]](), 0
        for slot in self.slots:
            for mode, point, *_ in (each for each in self.choices[slot] if read(each.is_taken) > 0.5):
                if read(self.begins[slot]) > 0.5:
                    segment += 1
                row = {
                    "job": campaign.jobs.ids[self.job],
                    "nodes": hostlist.fold(
                        campaign.cluster.nodes.names[node]
                        for node, seat in sorted(self.seats[slot].items())
                        if read(seat) > 0.5
                    ),
                    "clock_mhz": mode.node_type.clocks_mhz[mode.points.level[point]],
                    "variant": list(mode.curve.strategies)[mode.points.variant[point]],
                    "segment": segment,
                }
                if not (rows and row.items() <= rows[-1].items()):
                    rows.append(row | {"start_s": slot * campaign.slot_s})
                rows[-1]["end_s"] = (slot + 1) * campaign.slot_s
        return rows

"""The time-indexed MILP of some or all jobs, with widths, segments, variants, fans, data and cores."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.levers.usage import Lever
from pulseplan.models.replay import replay
from pulseplan.models.replay.levers.plant import fan_levels
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.models.tariffs import JOULES_PER_KWH, weighted_price
from pulseplan.solvers.bounds.conditions import initial_dies_c
from pulseplan.solvers.levers.dividing.pieces import trimmed
from pulseplan.solvers.levers.plant.fans import with_levels
from pulseplan.solvers.milp.algebra import Expression, Variable, total
from pulseplan.solvers.milp.levers.data import Data
from pulseplan.solvers.milp.levers.reserves import keep_reserve
from pulseplan.solvers.milp.levers.rooms import SiteConstraints
from pulseplan.solvers.milp.levers.runs import Numbered, Run
from pulseplan.solvers.milp.levers.scope import Scope
from pulseplan.solvers.search.evaluated import Evaluated


class Model:
    """The MILP of the jobs in `scope`, while all other jobs stay fixed as they are in `best`.

    A `strict` model is conservative about heat, transfers and reserves, and serves to find schedules. A relaxed one
    serves to prove bounds. `value` is the objective, which the caller sets along with the deadlines.
    """

    def __init__(self, campaign: Campaign, scope: Scope, best: Evaluated | None, *, strict: bool) -> None:
        self._campaign, self._scope, self.algebra = campaign, scope, Numbered()
        self._fixed = _fixed_schedule(campaign, scope, best)
        self._levels = fan_levels(campaign, self._fixed).astype(np.int64)
        self._levels[scope.slots.start : scope.slots.stop, [node for own in scope.nodes for node in own]] = 0
        with warnings.catch_warnings(action="ignore", category=PulseplanWarning):
            self._others = replay(campaign, with_levels(campaign, self._fixed, self._levels))
        self._data = Data(self.algebra, campaign, scope, strict=strict)
        self._runs = {job: self._data.runs_of(job) for job in scope.windows}
        self._data.share_with(self._others)
        runs = [run for own in self._runs.values() for run in own]
        if strict:  # the relaxed model's bound must hold for all valid schedules, with or without reserves
            for run in runs:
                keep_reserve(self.algebra, campaign, run)
        self._rooms = [
            SiteConstraints(self.algebra, campaign, scope, site, runs, self._others, self._levels, strict=strict)
            for site in range(len(campaign.cluster.sites))
        ]
        self._finishes_s = {
            job: self._maximum("finish", [run.finish * campaign.slot_s for run in own])
            for job, own in self._runs.items()
        }
        for run in runs:
            for parent in (parent for job in campaign.jobs.after[run.job] for parent in self._runs.get(job, ())):
                self._add_precedence(parent, run)
        self.value = total(self._terms())

    @property
    def differs_if_strict(self) -> bool:
        """Whether the strict and the relaxed model can differ."""
        has_reserves = any(own.reserve for own in self._campaign.jobs.extras.values())
        return has_reserves or any(room.has_heat for room in self._rooms) or Lever.DATA in self._campaign.levers

    def keep_deadlines(self, late: dict[int, float]) -> tuple[Expression, Expression]:
        """Add the deadlines, and return expressions for the number of late jobs and their total lateness in slots.

        `late` gives the most seconds by which a job may be late. Any other job must be on time.
        """
        flags, slots = [], []
        for job, finish_s in self._finishes_s.items():
            if (deadline_s := self._campaign.jobs.deadline_s[job]) >= self._campaign.horizon_s:
                continue
            lateness: Expression = 0
            if late.get(job):
                flags.append(self.algebra.flag("is_late"))
                lateness = self.algebra.new("lateness")
                slots.append(lateness)
                self.algebra.require("late", lateness <= late[job] / self._campaign.slot_s * flags[-1])
            self.algebra.require("deadline", finish_s <= deadline_s + lateness * self._campaign.slot_s)
        return total(flags), total(slots)

    def schedule(self, read: Callable[[Variable], float]) -> Schedule:
        """Return the schedule of a solution, including the fixed jobs. `read` gives a variable's value."""
        campaign, levels = self._campaign, self._levels.copy()
        new = pd.DataFrame([row for own in self._runs.values() for run in own for row in run.rows(read)])
        labels = [
            name
            for name, lever in (("variant", Lever.VARIANTS), ("segment", Lever.CHECKPOINTS))
            if lever in campaign.levers
        ]
        pulses = pd.concat([self._fixed.pulses.astype(object), new.astype(object)], ignore_index=True)
        for room in self._rooms:
            for cell, flags in room.fans.items():
                levels[cell] = sum(level for level, flag in enumerate(flags, start=1) if read(flag) > 0.5)
        sent = self._fixed.tables["transfers"].itertuples(False, None) if "transfers" in self._fixed.tables else ()
        schedule = Schedule.from_frame(pulses[[*PULSE_COLUMNS, *labels]]).with_table(
            "transfers", [*sent, *self._data.rows(read)]
        )
        return trimmed(campaign, with_levels(campaign, schedule, levels))

    def _maximum(self, name: str, figures: list[Expression]) -> Variable:
        """Return a new variable that is at least each of the figures."""
        most = self.algebra.new(name, None)
        for figure in figures:
            self.algebra.require(f"{name}_at_least", most >= figure)
        return most

    def _add_precedence(self, parent: Run, child: Run) -> None:
        for slot in child.slots:
            self.algebra.require("after", parent.ending_from(slot) + child.started_by(slot) <= 1)

    def _terms(self) -> Iterator[Expression]:
        """Yield the weighted terms of the objective."""
        campaign, weights, slots = self._campaign, self._campaign.weights, self._scope.slots
        loads = [1 + site.cooling_w_per_w(campaign.slot_starts_s) for site in campaign.cluster.sites]
        for site, room, load in zip(campaign.cluster.sites, self._rooms, loads, strict=True):
            tariff = (weighted_price(campaign, site) * load * campaign.slot_s / JOULES_PER_KWH).tolist()
            yield total(tariff[slot] * room.mean_w[slot] for slot in slots if tariff[slot])
        finishes_s = list(self._finishes_s.values())
        yield weights.completion_s * total(finishes_s)
        weight = 1.0 if campaign.objective == "makespan" else weights.makespan_s
        if weight:
            yield weight * self._maximum("makespan", [*finishes_s, np.nan_to_num(self._others.jobs["finish_s"].max())])
            # While other jobs are fixed, a small reward for early finishes makes room for them in later steps.
            yield 1e-3 * weight * total(finishes_s) * int(len(finishes_s) < len(campaign.jobs))
        if weights.peak_power_kw:
            rooms = list(zip(self._rooms, loads, strict=True))
            powers_w = [
                total(load[slot] * (room.others_w[slot] + room.first_w[slot]) for room, load in rooms) for slot in slots
            ]
            yield (
                weights.peak_power_kw
                / 1000
                * self._maximum("peak_power", [*powers_w, self._others.peak_facility_power_w])
            )
        if weights.peak_temperature_c:
            is_whole = len(finishes_s) == len(campaign.jobs)  # then fans may keep even the empty cluster cooler
            least_c = initial_dies_c(campaign).max() if is_whole else self._others.peak_temperature_c
            yield weights.peak_temperature_c * self._maximum(
                "peak_die", [least_c, *(die for room in self._rooms for die in room.dies_c)]
            )


def _fixed_schedule(campaign: Campaign, scope: Scope, best: Evaluated | None) -> Schedule:
    """Return the schedule of `best` without the jobs in `scope`."""
    if best is None:
        return Schedule.from_frame(pd.DataFrame(columns=list(PULSE_COLUMNS)))
    ids, tables = [campaign.jobs.ids[job] for job in scope.windows], dict(best.schedule.tables)
    if "transfers" in tables:
        tables["transfers"] = tables["transfers"][~tables["transfers"]["job"].isin(ids)]
    return Schedule.from_frame(best.schedule.pulses[~best.schedule.pulses["job"].isin(ids)], **tables)

"""The time-indexed MILP of some or all jobs, with widths, segments, variants, fans, data and cores.

The *scope* is the jobs, nodes and slots that the model may change. This module joins the parts for jobs, data and
sites, and adds precedence, the deadlines and the objective. `scope.windows` maps each of those jobs to the slots that
it may use, `scope.slots` is the range that covers them all, and `scope.nodes` has a list of nodes for each pool.

A job has one set of variables, `job_var`, or one for each site if it is divisible. The *full* model's scope has every
job. A site's power is given by slot. `fixed_jobs_w` is the peak with the fixed jobs alone. What the scope's jobs add is
`added_mean_w` as a mean over the slot, for energy, and `added_at_start_w` at the slot's first instant, for peak power.
"""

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
from pulseplan.solvers.milp.builder import Expression, NumberedBuilder, Variable, total
from pulseplan.solvers.milp.levers.jobs import JobVariables
from pulseplan.solvers.milp.levers.reserves import keep_reserve
from pulseplan.solvers.milp.levers.scope import Scope
from pulseplan.solvers.milp.levers.sites import SiteConstraints
from pulseplan.solvers.milp.levers.transfers import Transfers
from pulseplan.solvers.search.evaluated import Evaluated


class LeverModel:
    """The MILP of the jobs in `scope`, while all other jobs stay fixed as they are in `best`.

    A `strict` model is conservative about heat, transfers and reserves, and serves to find schedules. A relaxed one
    serves to prove bounds. `value` is the objective, which the caller sets along with the deadlines.
    """

    def __init__(self, campaign: Campaign, scope: Scope, best: Evaluated | None, *, strict: bool) -> None:
        self._campaign = campaign
        self._scope = scope
        self.builder = NumberedBuilder()
        self._fixed_jobs_schedule = _fixed_schedule(campaign, scope, best)
        self._fan_levels = fan_levels(campaign, self._fixed_jobs_schedule).astype(np.int64)
        # These are [slot, node]. Inside the scope the model chooses the fan levels anew, so they are reset.
        self._fan_levels[scope.slots.start : scope.slots.stop, [node for own in scope.nodes for node in own]] = 0
        with warnings.catch_warnings(action="ignore", category=PulseplanWarning):
            self._fixed_replay = replay(campaign, with_levels(campaign, self._fixed_jobs_schedule, self._fan_levels))
        self._transfers = Transfers(self.builder, campaign, scope, strict=strict)
        # `add_job` creates all of a job's variables along with its data transfers, and returns its list of `job_var`.
        self._job_vars = {job: self._transfers.add_job(job) for job in scope.windows}
        self._transfers.add_shared_limits(self._fixed_replay)
        job_vars = [job_var for own in self._job_vars.values() for job_var in own]
        if strict:  # the relaxed model's bound must hold for all valid schedules, with or without reserves
            for job_var in job_vars:
                keep_reserve(self.builder, campaign, job_var)
        self._site_constraints = [
            SiteConstraints(
                self.builder, campaign, scope, site, job_vars, self._fixed_replay, self._fan_levels, strict=strict
            )
            for site in range(len(campaign.cluster.sites))
        ]
        self._finishes_s = {
            job: self._maximum("finish", [job_var.finish_slots * campaign.slot_s for job_var in own])
            for job, own in self._job_vars.items()
        }
        for job_var in job_vars:
            for parent in campaign.jobs.after[job_var.job]:
                for parent_var in self._job_vars.get(parent, ()):
                    self._add_precedence(parent_var, job_var)
        self.value = total(self._terms())

    @property
    def differs_if_strict(self) -> bool:
        """Whether the strict and the relaxed model can differ."""
        has_reserves = any(own.reserve for own in self._campaign.jobs.extras.values())
        return (
            has_reserves
            or any(constraints.has_heat_limits for constraints in self._site_constraints)
            or Lever.DATA in self._campaign.levers
        )

    def keep_deadlines(self, most_lateness_s: dict[int, float]) -> tuple[Expression, Expression]:
        """Add the deadlines, and return expressions for the late jobs' weight and their weighted lateness in slots.

        `most_lateness_s` gives the most seconds by which a job may be late. Any other job must be on time.
        """
        flags, slots = [], []
        for job, finish_s in self._finishes_s.items():
            if (deadline_s := self._campaign.jobs.deadline_s[job]) >= self._campaign.horizon_s:
                continue
            lateness: Expression = 0
            if most_lateness_s.get(job):
                weight, is_late = self._campaign.jobs.weight.item(job), self.builder.binary("is_late")
                lateness = self.builder.continuous("lateness")
                flags.append(weight * is_late)
                slots.append(weight * lateness)
                self.builder.require("late", lateness <= most_lateness_s[job] / self._campaign.slot_s * is_late)
            self.builder.require("deadline", finish_s <= deadline_s + lateness * self._campaign.slot_s)
        return total(flags), total(slots)

    def schedule(self, read: Callable[[Variable], float]) -> Schedule:
        """Return the schedule of a solution, including the fixed jobs. `read` gives a variable's value."""
        campaign = self._campaign
        levels = self._fan_levels.copy()
        new = pd.DataFrame([row for own in self._job_vars.values() for job_var in own for row in job_var.rows(read)])
        labels = [
            name
            for name, lever in (("variant", Lever.VARIANTS), ("segment", Lever.CHECKPOINTS))
            if lever in campaign.levers
        ]
        pulses = pd.concat([self._fixed_jobs_schedule.pulses.astype(object), new.astype(object)], ignore_index=True)
        for constraints in self._site_constraints:
            # A cell is a slot and a node, with a binary for each raised fan level. If none is set, the level is 0.
            for cell, flags in constraints.fans.items():
                levels[cell] = sum(level for level, flag in enumerate(flags, start=1) if read(flag) > 0.5)
        # The fixed jobs' transfers stay as they are.
        sent = (
            self._fixed_jobs_schedule.tables["transfers"].itertuples(False, None)
            if "transfers" in self._fixed_jobs_schedule.tables
            else ()
        )
        schedule = Schedule.from_frame(pulses[[*PULSE_COLUMNS, *labels]]).with_table(
            "transfers", [*sent, *self._transfers.rows(read)]
        )
        # Trimming drops the slots and pulses that come after a segment's work is done.
        return trimmed(campaign, with_levels(campaign, schedule, levels))

    def _maximum(self, name: str, figures: list[Expression]) -> Variable:
        """Return a new variable that is at least each of the figures."""
        most = self.builder.continuous(name, None)
        for figure in figures:
            self.builder.require(f"{name}_at_least", most >= figure)
        return most

    def _add_precedence(self, parent: JobVariables, child: JobVariables) -> None:
        """Forbid any slot by which the child has started and the parent has not yet ended."""
        for slot in child.slots:
            self.builder.require("after", parent.ending_from(slot) + child.started_by(slot) <= 1)

    def _terms(self) -> Iterator[Expression]:
        """Yield the weighted terms of the objective."""
        campaign = self._campaign
        weights = self._campaign.weights
        slots = self._scope.slots
        # By site and slot: the watts that the facility draws for each watt of the nodes, cooling included.
        facility_factors = [1 + site.cooling_w_per_w(campaign.slot_starts_s) for site in campaign.cluster.sites]
        for site, constraints, facility_factor in zip(
            campaign.cluster.sites, self._site_constraints, facility_factors, strict=True
        ):
            tariff = (weighted_price(campaign, site) * facility_factor * campaign.slot_s / JOULES_PER_KWH).tolist()
            yield total(tariff[slot] * constraints.added_mean_w[slot] for slot in slots if tariff[slot])
        finishes_s = list(self._finishes_s.values())
        is_full_model = len(finishes_s) == len(campaign.jobs)
        yield weights.completion_s * total(finishes_s)
        # `campaign.weights` are those of a weighted objective only, so the named objective needs its weight of 1 here.
        weight = 1.0 if campaign.objective == "makespan" else weights.makespan_s
        if weight:
            yield weight * self._maximum(
                "makespan", [*finishes_s, np.nan_to_num(self._fixed_replay.jobs["finish_s"].max())]
            )
            # While other jobs are fixed, a small reward for early finishes makes room for them in later steps.
            if not is_full_model:
                yield 1e-3 * weight * total(finishes_s)
        if weights.peak_power_kw:
            sites = list(zip(self._site_constraints, facility_factors, strict=True))
            powers_w = [
                total(
                    facility_factor[slot] * (constraints.fixed_jobs_w[slot] + constraints.added_at_start_w[slot])
                    for constraints, facility_factor in sites
                )
                for slot in slots
            ]
            peak_w = self._maximum("peak_power", [*powers_w, self._fixed_replay.peak_facility_power_w])
            yield weights.peak_power_kw / 1000 * peak_w
        if weights.peak_temperature_c:
            # In the full model, fans may keep even the empty cluster cooler than it is in the replay.
            least_c = initial_dies_c(campaign).max() if is_full_model else self._fixed_replay.peak_temperature_c
            yield weights.peak_temperature_c * self._maximum(
                "peak_die", [least_c, *(die for constraints in self._site_constraints for die in constraints.dies_c)]
            )


def _fixed_schedule(campaign: Campaign, scope: Scope, best: Evaluated | None) -> Schedule:
    """Return the schedule of `best` without the jobs in `scope`."""
    if best is None:
        return Schedule.from_frame(pd.DataFrame(columns=list(PULSE_COLUMNS)))
    ids = [campaign.jobs.ids[job] for job in scope.windows]
    tables = dict(best.schedule.tables)
    if "transfers" in tables:
        tables["transfers"] = tables["transfers"][~tables["transfers"]["job"].isin(ids)]
    return Schedule.from_frame(best.schedule.pulses[~best.schedule.pulses["job"].isin(ids)], **tables)

"""Jobs' input data in the MILP with levers: shares of divisible jobs, transfers slot by slot, links and storage.

A job's `data_gb` is the input that lies at each site, its *source*. A *divisible* job has a part at each site, whose
share of the work is the share of the data that goes there. The *scope* is the jobs, nodes and slots that the model may
change. A *strict* model gives valid schedules, and a *relaxed* one gives bounds.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay
from pulseplan.models.replay.segments import segments_of
from pulseplan.solvers.milp.builder import Expression, NumberedBuilder, Variable, total
from pulseplan.solvers.milp.levers.jobs import JobVariables
from pulseplan.solvers.milp.levers.scope import Scope
from pulseplan.solvers.milp.params import LEVER_MODEL

_LEAST_GB = 1e-8  # a smaller transfer is solver noise


class Transfers:
    """A builder of the variables and constraints that move data to the sites where jobs run.

    A `strict` model sends only in whole slots after a job's release, and shortly before its window. A relaxed one may
    also use the slot in which the release falls.
    """

    def __init__(self, builder: NumberedBuilder, campaign: Campaign, scope: Scope, *, strict: bool) -> None:
        self._builder = builder
        self._campaign = campaign
        self._scope = scope
        self._strict = strict
        self._sent: list[tuple[int, int, int, int, Variable]] = []  # job, source, site, slot and gigabytes
        self._stored: dict[tuple[int, int], list[Variable]] = defaultdict(list)  # gigabytes, by site and slot

    def add_job(self, job: int) -> list[JobVariables]:
        """Add a job's variables and transfers. A divisible job has one set of variables for each site."""
        builder = self._builder
        campaign = self._campaign
        modes = self._scope.modes(self._campaign, job)
        extras = campaign.jobs.extras_of(job)
        sites = sorted({mode.site for mode in modes})
        source_gb = {source: size_gb for source, size_gb in enumerate(extras.data_gb) if size_gb}
        if not extras.is_divisible:
            # The last argument is the share of the job's work that these variables stand for.
            job_var = JobVariables(builder, campaign, self._scope, job, modes, 1.0)
            if source_gb:
                for site in sites:
                    # By source, what has yet to be sent if the job runs at this site. `uses_site` is the binary that
                    # says whether it does.
                    needed_gb = extras.to_send_gb(site)
                    flows = {source: size_gb * job_var.uses_site[site] for source, size_gb in needed_gb.items()}
                    self._add_transfers_to(job_var, site, flows, sum(extras.data_gb) * job_var.uses_site[site])
            return [job_var]
        # By site and then source: the gigabytes that the part at that site processes.
        flows_gb = {
            site: {
                at: builder.continuous("flow")
                for at in source_gb
                if at == site or (at, site) in campaign.cluster.link_of
            }
            for site in sites
        }
        for source, size_gb in source_gb.items():
            builder.require("data", total(own[source] for own in flows_gb.values() if source in own) == size_gb)
        job_vars = []
        for site, own in flows_gb.items():
            here = [mode for mode in modes if mode.site == site]
            job_vars.append(
                JobVariables(builder, campaign, self._scope, job, here, total(own.values()) / sum(extras.data_gb))
            )
            self._add_transfers_to(job_vars[-1], site, own, total(own.values()))
        return job_vars

    def _add_transfers_to(
        self, job_var: JobVariables, site: int, flows_gb: dict[int, Expression], held_gb: Expression
    ) -> None:
        """Add the transfers that bring `flows_gb`, by source, to a site before the job starts, and their storage.

        `held_gb` is all the data that the job then has there.
        """
        builder = self._builder
        campaign = self._campaign
        data_gb = job_var.extras.data_gb
        if self._strict:
            first = max(campaign.release_slots[job_var.job], job_var.slots.start - LEVER_MODEL.most_transfer_lead_slots)
        else:
            first = int(campaign.jobs.release_s[job_var.job] / campaign.slot_s)
        for source in flows_gb:
            if source == site:
                continue
            # `job_var.slots` is the range in which the job may run. Data must arrive before it starts, so none is sent
            # in the last of those slots.
            sent = {slot: builder.continuous("sent") for slot in range(first, job_var.slots.stop - 1)}
            builder.require("sent", total(sent.values()) == flows_gb[source])
            for slot, size_gb in sent.items():
                # Once the job has started, nothing may be left to send.
                later_gb = total(each for at, each in sent.items() if at >= slot)
                builder.require("arrival", later_gb <= data_gb[source] * (1 - job_var.started_by(slot)))
                self._sent.append((job_var.job, source, site, slot, size_gb))
        if campaign.cluster.sites[site].storage_gb == math.inf:
            return
        for slot in job_var.slots:
            stored_gb = builder.continuous("stored")
            # While it runs here, the job stores what it holds beyond the data that lay here already. In other slots,
            # `away_gb` is large enough to lift the constraint.
            away_gb = sum(data_gb) * (1 - job_var.at_site(slot, site))
            builder.require("stored", stored_gb >= held_gb - data_gb[site] - away_gb)
            self._stored[site, slot].append(stored_gb)

    def add_shared_limits(self, fixed_replay: Replay) -> None:
        """Add the limits of links and storage, less what the fixed jobs in `fixed_replay` take of them."""
        campaign = self._campaign
        cluster = self._campaign.cluster
        slot_s = self._campaign.slot_s
        fixed_gb_per_s = np.zeros((len(cluster.links), campaign.slots + 1))
        stored_gb = np.zeros((len(cluster.sites), campaign.slots))
        names = [site.name for site in cluster.sites]
        table = fixed_replay.schedule.tables.get("transfers")
        if table is not None:
            for _, source, site, start_s, end_s, size_gb in table.to_numpy():
                link = cluster.link_of[names.index(source), names.index(site)]
                fixed_gb_per_s[link, int(start_s / slot_s) : math.ceil(end_s / slot_s)] += size_gb / (end_s - start_s)
        if self._stored:
            for segment in segments_of(campaign, fixed_replay.schedule):
                if data_gb := campaign.jobs.extras_of(segment.job).data_gb:
                    slots = slice(round(segment.start_s / slot_s), math.ceil(segment.finish_s / slot_s))
                    stored_gb[segment.site, slots] += max(segment.share * sum(data_gb) - data_gb[segment.site], 0)
        by_link = defaultdict(list)
        for _, source, site, slot, size_gb in self._sent:
            by_link[cluster.link_of[source, site], slot].append(size_gb)
        for (link, slot), own in by_link.items():
            spare_gb = max(cluster.links[link].bandwidth_gb_per_s - fixed_gb_per_s[link, slot], 0) * slot_s
            self._builder.require("link", total(own) <= spare_gb)
        for (site, slot), own in self._stored.items():
            self._builder.require(
                "storage", total(own) <= max(cluster.sites[site].storage_gb - stored_gb[site, slot], 0)
            )

    def rows(self, read: Callable[[Variable], float]) -> list[tuple[object, ...]]:
        """Return a solution's rows of the schedule's transfers table. `read` gives a variable's value."""
        jobs = self._campaign.jobs
        sites = self._campaign.cluster.sites
        slot_s = self._campaign.slot_s
        return [
            (
                jobs.ids[job],
                sites[source].name,
                sites[site].name,
                max(slot * slot_s, jobs.release_s[job]),
                (slot + 1) * slot_s,
                read(size_gb),
            )
            for job, source, site, slot, size_gb in self._sent
            if read(size_gb) > _LEAST_GB
        ]

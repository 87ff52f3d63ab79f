"""The input data in the lever MILP: shares of divisible jobs, transfers slot by slot, links and storage."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay
from pulseplan.models.replay.segments import segments_of
from pulseplan.solvers.milp.algebra import Expression, Variable, total
from pulseplan.solvers.milp.levers.runs import Numbered, Run
from pulseplan.solvers.milp.levers.scope import Scope

_LEAST_GB = 1e-8  # a smaller transfer is solver noise
_MOST_SLOTS_AHEAD = 24  # how long before its window a job's transfers may begin


class Data:
    """A builder of the variables and constraints that move data to the sites where jobs run.

    A `strict` model sends only in whole slots after a job's release, and shortly before its window. A relaxed one may
    also use the slot in which the release falls.
    """

    def __init__(self, algebra: Numbered, campaign: Campaign, scope: Scope, *, strict: bool) -> None:
        self._algebra, self._campaign, self._scope, self._strict = algebra, campaign, scope, strict
        self._sent: list[tuple[int, int, int, int, Variable]] = []  # job, source, site, slot and gigabytes
        self._stored: dict[tuple[int, int], list[Variable]] = defaultdict(list)

    def runs_of(self, job: int) -> list[Run]:
        """Add a job's variables and transfers. Return its run, or one run for each site if it is divisible."""
        algebra, campaign, modes = self._algebra, self._campaign, self._scope.modes(self._campaign, job)
        extras, sites = campaign.jobs.extras_of(job), sorted({mode.site for mode in modes})
        lying_gb = {source: size_gb for source, size_gb in enumerate(extras.data_gb) if size_gb}
        if not extras.is_divisible:
            run = Run(algebra, campaign, self._scope, job, modes, 1.0)
            if lying_gb:
                for site in sites:
                    self._bring(run, site, {source: size_gb * run.sites[site] for source, size_gb in lying_gb.items()})
            return [run]
        flows_gb = {
            site: {at: algebra.new("flow") for at in lying_gb if at == site or (at, site) in campaign.cluster.link_of}
            for site in sites
        }
        for source, size_gb in lying_gb.items():
            algebra.require("data", total(own[source] for own in flows_gb.values() if source in own) == size_gb)
        runs = []
        for site, own in flows_gb.items():
            here = [mode for mode in modes if mode.site == site]
            runs.append(Run(algebra, campaign, self._scope, job, here, total(own.values()) / sum(extras.data_gb)))
            self._bring(runs[-1], site, own)
        return runs

    def _bring(self, run: Run, site: int, flows_gb: dict[int, Expression]) -> None:
        """Add the transfers that bring `flows_gb`, by source, to a site before the run starts, and their storage."""
        algebra, campaign, data_gb = self._algebra, self._campaign, run.extras.data_gb
        release = campaign.jobs.release_s[run.job] / campaign.slot_s
        first = (
            max(campaign.release_slots[run.job], run.slots.start - _MOST_SLOTS_AHEAD) if self._strict else int(release)
        )
        for source in (source for source in flows_gb if source != site):
            sent = {slot: algebra.new("sent") for slot in range(first, run.slots.stop - 1)}
            algebra.require("sent", total(sent.values()) == flows_gb[source])
            for slot, size_gb in sent.items():
                later_gb = total(each for at, each in sent.items() if at >= slot)
                algebra.require("arrival", later_gb <= data_gb[source] * (1 - run.started_by(slot)))
                self._sent.append((run.job, source, site, slot, size_gb))
        if campaign.cluster.sites[site].storage_gb == math.inf:
            return
        for slot in run.slots:
            stored_gb, away_gb = algebra.new("stored"), sum(data_gb) * (1 - run.at_site(slot, site))
            algebra.require("stored", stored_gb >= total(flows_gb.values()) - data_gb[site] - away_gb)
            self._stored[site, slot].append(stored_gb)

    def share_with(self, others: Replay) -> None:
        """Add the limits of links and storage, less what the fixed jobs in the replay `others` take of them."""
        campaign, cluster, slot_s = self._campaign, self._campaign.cluster, self._campaign.slot_s
        sending = np.zeros((len(cluster.links), campaign.slots + 1))
        stored_gb, names = np.zeros((len(cluster.sites), campaign.slots)), [site.name for site in cluster.sites]
        table = others.schedule.tables.get("transfers")
        if table is not None:
            for _, source, site, start_s, end_s, size_gb in table.to_numpy():
                link = cluster.link_of[names.index(source), names.index(site)]
                sending[link, int(start_s / slot_s) : math.ceil(end_s / slot_s)] += size_gb / (end_s - start_s)
        if self._stored:
            for segment in segments_of(campaign, others.schedule):
                if data_gb := campaign.jobs.extras_of(segment.job).data_gb:
                    slots = slice(round(segment.start_s / slot_s), math.ceil(segment.finish_s / slot_s))
                    stored_gb[segment.site, slots] += max(segment.share * sum(data_gb) - data_gb[segment.site], 0)
        by_link = defaultdict(list)
        for _, source, site, slot, size_gb in self._sent:
            by_link[cluster.link_of[source, site], slot].append(size_gb)
        for (link, slot), own in by_link.items():
            spare_gb = max(cluster.links[link].bandwidth_gb_per_s - sending[link, slot], 0) * slot_s
            self._algebra.require("link", total(own) <= spare_gb)
        for (site, slot), own in self._stored.items():
            self._algebra.require(
                "storage", total(own) <= max(cluster.sites[site].storage_gb - stored_gb[site, slot], 0)
            )

    def rows(self, read: Callable[[Variable], float]) -> list[tuple[object, ...]]:
        """Return a solution's rows of the schedule's transfers table. `read` gives a variable's value."""
        jobs, sites, slot_s = self._campaign.jobs, self._campaign.cluster.sites, self._campaign.slot_s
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

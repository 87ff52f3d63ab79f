"""Jobs' input data: the shares of divisible jobs, transfers slot by slot, links and storage.

A job's `data_gb` is the input that lies at each site, its *source*. A *divisible* job has a *part* at each site, whose
share of the work is the share of the data that goes there. Any other job is one part. A *strict* model gives valid
schedules, and a *relaxed* one gives bounds.
"""

import math
from collections import defaultdict

import numpy as np

from pulseplan.models.replay.segments import Segment
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Reader, Variable, total
from pulseplan.solvers.milp.inputs.layout import Layout
from pulseplan.solvers.milp.model.parts import Part
from pulseplan.solvers.milp.params import MODEL

_LEAST_GB = 1e-8  # a smaller transfer is solver noise


class Transfers:
    """A builder of the variables and constraints that move data to the sites where jobs run.

    A `strict` model sends only in whole slots after a job's release, and shortly before its span. A relaxed one may
    also use the slot in which the release falls.
    """

    def __init__(self, builder: ModelBuilder, layout: Layout, *, strict: bool) -> None:
        self._builder, self._campaign, self._strict = builder, layout.campaign, strict
        self._sent: dict[tuple[int, int, int], dict[int, Variable]] = {}  # by job, source and site, and then by slot
        self._stored: dict[tuple[int, int], list[Variable]] = defaultdict(list)  # gigabytes, by site and slot

    @property
    def stores_data(self) -> bool:
        """Whether any job may use a storage that is limited."""
        return bool(self._stored)

    def gather(self, whole: Part) -> None:
        """Bring all the data of a job that is not divisible to the site at which it runs."""
        for site in whole.sites if whole.extras.data_gb else ():
            here = whole.at_site(site)
            flows_gb = {source: size_gb * here.exists() for source, size_gb in whole.extras.to_send_gb(site).items()}
            self._send(here, site, flows_gb, sum(whole.extras.data_gb) * here.exists())

    def divide(self, whole: Part) -> list[Part]:
        """Share out the data of a divisible job, and return its part at each site."""
        builder, data_gb, links = self._builder, whole.extras.data_gb, self._campaign.cluster.link_of
        sources = [source for source, size_gb in enumerate(data_gb) if size_gb]
        # By site and then source: the gigabytes that the part at that site processes.
        flows_gb = {
            site: {source: builder.real("flow_gb") for source in sources if source == site or (source, site) in links}
            for site in whole.sites
        }
        for source in sources:
            builder.require("data", total(own.get(source, 0) for own in flows_gb.values()) == data_gb[source])
        parts = []
        for site, own in flows_gb.items():
            parts.append(whole.at_site(site))
            parts[-1].work_share = total(own.values()) / sum(data_gb)
            self._send(parts[-1], site, own, total(own.values()))
        return parts

    def link_bandwidth(self, fixed: Schedule) -> None:
        """Limit what each link carries in a slot, less what the transfers of the `fixed` jobs take."""
        cluster, slot_s = self._campaign.cluster, self._campaign.slot_s
        fixed_gb_per_s = np.zeros((len(cluster.links), self._campaign.slots + 1))
        names = [site.name for site in cluster.sites]
        if "transfers" in fixed.tables:
            for _, source, site, start_s, end_s, size_gb in fixed.tables["transfers"].to_numpy():
                link = cluster.link_of[names.index(source), names.index(site)]
                fixed_gb_per_s[link, int(start_s / slot_s) : math.ceil(end_s / slot_s)] += size_gb / (end_s - start_s)
        by_link = defaultdict(list)
        for (_, source, site), sent in self._sent.items():
            for slot, size_gb in sent.items():
                by_link[cluster.link_of[source, site], slot].append(size_gb)
        for (link, slot), own in by_link.items():
            spare_gb = max(cluster.links[link].bandwidth_gb_per_s - fixed_gb_per_s.item(link, slot), 0) * slot_s
            self._builder.require("link_bandwidth", total(own) <= spare_gb)

    def storage(self, fixed: list[Segment]) -> None:
        """Limit what each site stores of other sites' data, less what the segments of the `fixed` jobs take."""
        campaign, slot_s = self._campaign, self._campaign.slot_s
        stored_gb = np.zeros((len(campaign.cluster.sites), campaign.slots))
        for segment in fixed:
            if data_gb := campaign.jobs.extras_of(segment.job).data_gb:
                slots = slice(round(segment.start_s / slot_s), math.ceil(segment.finish_s / slot_s))
                stored_gb[segment.site, slots] += max(segment.share * sum(data_gb) - data_gb[segment.site], 0)
        for (site, slot), own in self._stored.items():
            spare_gb = max(campaign.cluster.sites[site].storage_gb - stored_gb.item(site, slot), 0)
            self._builder.require("storage", total(own) <= spare_gb)

    def rows(self, read: Reader) -> list[tuple[object, ...]]:
        """Return a solution's rows of the schedule's transfers table."""
        jobs, sites, slot_s = self._campaign.jobs, self._campaign.cluster.sites, self._campaign.slot_s
        rows: list[tuple[object, ...]] = []
        for (job, source, site), sent in self._sent.items():
            sizes_gb = {slot: read(size_gb) for slot, size_gb in sent.items() if read(size_gb) > _LEAST_GB}
            scale, extras = 1.0, jobs.extras_of(job)
            if sizes_gb and not extras.is_divisible:
                # All of the data goes or none of it, but the solver's tolerance on that is wider than replay's.
                share = sum(sizes_gb.values()) / extras.to_send_gb(site)[source]
                scale = round(share) / share
            for slot, size_gb in sizes_gb.items() if scale else ():
                times_s = max(slot * slot_s, jobs.release_s[job]), (slot + 1) * slot_s
                rows.append((jobs.ids[job], sites[source].name, sites[site].name, *times_s, scale * size_gb))
        return rows

    def _send(self, part: Part, site: int, flows_gb: dict[int, Expression], held_gb: Expression) -> None:
        """Add the transfers that bring `flows_gb`, by source, to a site before the part starts, and their storage.

        `held_gb` is all the data that the job then has there.
        """
        builder, campaign, job, data_gb = self._builder, self._campaign, part.jobs[0], part.extras.data_gb
        if self._strict:
            first = max(campaign.release_slots.item(job), part.slots.start - MODEL.most_transfer_lead_slots)
        else:
            first = int(campaign.jobs.release_s[job] / campaign.slot_s)
        for source in sorted(flows_gb.keys() - {site}):
            # Data must arrive before the job starts, so none is sent in the last slot in which it may.
            sent = {slot: builder.real("sent_gb") for slot in range(first, part.slots.stop - 1)}
            if first in sent:  # only the time after the job's release is of use
                link = campaign.cluster.links[campaign.cluster.link_of[source, site]]
                sent[first].setub(
                    link.bandwidth_gb_per_s * ((first + 1) * campaign.slot_s - campaign.jobs.release_s[job])
                )
            builder.require("sent", total(sent.values()) == flows_gb[source])
            self._sent[job, source, site] = sent
            for slot in sent:
                later_gb = total(each for at, each in sent.items() if at >= slot)
                starts_later = total(part.starts_in(at) for at in part.slots if at > slot)
                builder.require("arrival", later_gb <= data_gb[source] * starts_later)
        for slot in part.slots if campaign.cluster.sites[site].storage_gb < math.inf else ():
            stored_gb = builder.real("stored_gb")
            # While it runs here, the job stores what it holds beyond the data that lay here already. In other slots,
            # `away_gb` is large enough to lift the constraint.
            away_gb = sum(data_gb) * (1 - part.runs_in(slot))
            builder.require("stored", stored_gb >= held_gb - data_gb[site] - away_gb)
            self._stored[site, slot].append(stored_gb)

"""What levers add to the obstacles in a late job's way: wall times, data to send, and a node's cores and bandwidth.

It describes one plan, with every other job left where it is, so it proves nothing. Jobs go by their index in the
campaign. A *stay* is one pulse of the plan on one node.

A divisible job runs as one *part* at each of several sites. A job's `extras` are its optional attributes, such as its
data at each site. Their `sent_to` is a site to which some of it was sent before the campaign's start, or None.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.findings import Cause
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import Replay
from pulseplan.models.replay.result import campaign_of, stays_of
from pulseplan.models.replay.segments import Segment, segments_of
from pulseplan.models.schedule import TABLE_COLUMNS


class Part(NamedTuple):
    """The part of a divisible job that finishes last in the plan."""

    site: int
    length_s: float  # at top speed


class LeverLimits:
    """What a replayed plan leaves of the links, the storage, and the nodes' cores and memory bandwidth."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._stays = stays_of(replay)
        self.campaign: Campaign = campaign_of(replay)
        self._site_index = {site.name: index for index, site in enumerate(self.campaign.cluster.sites)}
        self._transfers = replay.schedule.tables.get("transfers", pd.DataFrame(columns=TABLE_COLUMNS["transfers"]))

    def last_part(self, job: int) -> Part | None:
        """Return the part that makes a divisible job late, or None if the job is not divisible."""
        if not self.campaign.jobs.extras_of(job).is_divisible:
            return None
        last = max((each for each in self._segments if each.job == job), key=lambda each: each.finish_s)
        # `share` is the part's share of the job's work, and `least_s` is the whole job's length at top speed in a mode.
        return Part(last.site, last.share * min(mode.least_s for mode in self.campaign.modes[job]))

    def restarts_s(self, job: int, site: int, length_s: float) -> float:
        """Return the work that the wall time limit adds to a run of this length: inf if the job cannot be cut."""
        segments = math.ceil((length_s - TOLERANCE) / self.campaign.cluster.sites[site].max_walltime_s)
        return (segments - 1) * self.campaign.jobs.extras_of(job).restart_s if segments > 1 else 0.0

    def arrival_slot(self, job: int, site: int) -> int:
        """Return the first slot by which the job's data can be at a site, over what others leave of the links."""
        campaign, arrival = self.campaign, 0
        extras = campaign.jobs.extras_of(job)
        # Data that was sent before the campaign's start needs no link any more. `extras.to_send_gb` leaves it out,
        # whereas `_to_send_gb` counts it, since it still takes storage.
        sizes_gb = self._to_send_gb(job, site) if extras.sent_to is None else extras.to_send_gb(site)
        for source, size_gb in sizes_gb.items():
            spare_gb = self._spare_link_gb(job, campaign.cluster.link_of[source, site])
            spare_gb[: campaign.release_slots[job]] = 0
            # The search finds the slot in which the last of the data is sent, and the job can start in the next.
            arrival = max(arrival, 1 + int(np.searchsorted(spare_gb.cumsum(), size_gb * (1 - 1e-9))))
        return arrival

    def free_masks(self, job: int, pool: int, nodes: Ints, slots: Ints) -> list[tuple[Cause, Bools]]:
        """Return each other resource that the job needs in a pool, with where it is free, by [slot, node]."""
        campaign, stays = self.campaign, self._stays
        modes = [mode for mode in campaign.modes[job] if mode.pool == pool]
        # The caller takes its pools from a relaxed campaign, which allows more. If the job has no real mode in
        # the pool, memory bandwidth is named as the cause: modes omit the operating points that need too much of it.
        if not modes:
            return [("memory_bandwidth", np.zeros((len(slots), len(nodes)), bool))]
        node_type, site = modes[0].node_type, modes[0].site
        masks: list[tuple[Cause, Bools]] = []
        if cores := campaign.jobs.cores[job]:
            masks.append(("cores", self._taken(job, stays.cores, nodes, slots) + cores <= node_type.cores))
        if node_type.bandwidth_gb_per_s < math.inf:
            spare = node_type.bandwidth_gb_per_s - self._taken(job, stays.bandwidth_gb_per_s, nodes, slots)
            masks.append(("memory_bandwidth", spare + TOLERANCE >= self._least_bandwidth(job, pool)))
        storage_gb = campaign.cluster.sites[site].storage_gb
        if storage_gb < math.inf and (needed_gb := sum(self._to_send_gb(job, site).values())):
            has_storage = self._stored_gb(job, site, slots) + needed_gb <= storage_gb + TOLERANCE
            masks.append(("data", np.repeat(has_storage[:, None], len(nodes), axis=1)))
        return masks

    @cached_property
    def _segments(self) -> list[Segment]:
        return segments_of(self.campaign, self._replay.schedule)

    def _least_bandwidth(self, job: int, pool: int) -> float:
        """Return the least memory bandwidth of the operating points that are fast enough for the job's deadline."""
        jobs = self.campaign.jobs
        least = math.inf
        for mode in self.campaign.modes[job]:
            in_time = mode.runtime_s / mode.points.speed <= jobs.deadline_s[job] - jobs.release_s[job] + TOLERANCE
            if mode.pool == pool:
                least = min(least, mode.points.bandwidth_gb_per_s.min(where=in_time, initial=math.inf))
        return least

    def _to_send_gb(self, job: int, site: int) -> dict[int, float]:
        """Return the gigabytes that must come to a site for the job, by source. A divisible job keeps its split."""
        extras = self.campaign.jobs.extras_of(job)
        if not extras.is_divisible:
            return {source: size_gb for source, size_gb in enumerate(extras.data_gb) if size_gb and source != site}
        own = self._transfers[self._transfers["job"] == self.campaign.jobs.ids[job]]
        sizes_gb = own[own["to_site"].map(self._site_index) == site].groupby("from_site")["size_gb"].sum()
        return {self._site_index[str(name)]: size_gb for name, size_gb in sizes_gb.items()}

    def _spare_link_gb(self, job: int, link: int) -> Floats:
        """Return the gigabytes that other jobs' transfers leave of a link in each slot."""
        campaign, starts_s = self.campaign, self.campaign.slot_starts_s
        spare_gb = np.full(campaign.slots, campaign.cluster.links[link].bandwidth_gb_per_s * campaign.slot_s)
        for other, source, target, start_s, end_s, size_gb in self._transfers.itertuples(index=False):
            is_here = campaign.cluster.link_of[self._site_index[source], self._site_index[target]] == link
            if is_here and other != campaign.jobs.ids[job]:
                overlap_s = (np.minimum(starts_s + campaign.slot_s, end_s) - np.maximum(starts_s, start_s)).clip(0)
                spare_gb -= size_gb * overlap_s / (end_s - start_s)
        return spare_gb.clip(0)

    def _stored_gb(self, job: int, site: int, slots: Ints) -> Floats:
        """Return the gigabytes that other jobs have brought to a site, in each of these slots."""
        stored_gb = np.zeros(len(slots))
        for segment in self._segments:
            if segment.site == site and segment.job != job:
                is_held = self._touches(slots, segment.start_s, segment.finish_s)
                if is_held.any():
                    stored_gb[is_held] += sum(self._to_send_gb(segment.job, site).values())
        return stored_gb

    def _taken(self, job: int, amounts: Floats | Ints, nodes: Ints, slots: Ints) -> Floats:
        """Sum other jobs' `amounts`, which are by stay, into a [slot, node] array."""
        stays, slot_s = self._stays, self.campaign.slot_s
        column_of = {node: column for column, node in enumerate(nodes.tolist())}
        is_near = (stays.start_s < (slots[-1] + 1) * slot_s) & (stays.end_s > slots[0] * slot_s)
        taken = np.zeros((len(slots), len(nodes)))
        for stay in np.flatnonzero(is_near & (stays.job != job) & np.isin(stays.node, nodes)).tolist():
            is_held = self._touches(slots, stays.start_s[stay], stays.end_s[stay])
            taken[is_held, column_of[stays.node[stay]]] += amounts[stay]
        return taken

    def _touches(self, slots: Ints, start_s: float, end_s: float) -> Bools:
        """Return which of these slots overlap the period by more than the tolerance."""
        slot_s = self.campaign.slot_s
        return ((slots + 1) * slot_s > start_s + TOLERANCE) & (slots * slot_s < end_s - TOLERANCE)

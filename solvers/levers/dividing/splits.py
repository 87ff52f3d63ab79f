"""Splitting divisible jobs between sites by rule: beside their data, or so that the sites finish together.

A job's work is in proportion to its data. So a *split*, or the job's *flows*, are the gigabytes that each site works
on, by the *source* site where they lie. A site's *load* is the time for which all its nodes would be busy.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.modes import node_share
from pulseplan.solvers.levers.params import DIVIDING
from pulseplan.solvers.levers.settings import Split


class PoolDemand(NamedTuple):
    """What a whole job takes of one pool, at top speed and its best width."""

    pool: int
    site: int
    length_s: float
    load_s: float  # how long it would keep the pool busy, if it could be spread over all its nodes


def pool_demands_of(campaign: Campaign, job: int) -> list[PoolDemand]:
    """Return the job's least length and least load in each pool where it can run."""
    found: dict[int, PoolDemand] = {}
    sizes = [len(members) for members in campaign.cluster.pools.values()]
    for mode in campaign.modes[job]:
        node_type = mode.node_type
        gpus = campaign.jobs.gpus_per_node.item(job)
        share = node_share(node_type, gpus, 0 if node_type.gpus else campaign.jobs.cores.item(job))
        # `least_s` is the mode's run time at top speed, and `share` is the part of each node that the job takes.
        load_s = mode.least_s * mode.width * share / sizes[mode.pool]
        least_so_far = found.get(mode.pool)
        least_s = min(mode.least_s, least_so_far.length_s) if least_so_far else mode.least_s
        found[mode.pool] = PoolDemand(
            mode.pool, mode.site, least_s, min(load_s, least_so_far.load_s) if least_so_far else load_s
        )
    return list(found.values())


def as_splits(flows_gb: Mapping[int, Floats]) -> dict[int, Split]:
    """Convert each job's [working site, source site] array of gigabytes to a `Split`."""
    return {job: tuple(map(tuple, flow_gb.tolist())) for job, flow_gb in flows_gb.items()}


def local_splits(campaign: Campaign) -> dict[int, Split]:
    """Return splits that process data at the site where it lies.

    Data at a site where the job cannot run is sent over links, first to the sites with the most storage.
    """
    sites = campaign.cluster.sites
    flows_gb = {}
    for job, extras in campaign.jobs.extras.items():
        if not extras.is_divisible:
            continue
        possible_sites = sorted({mode.site for mode in campaign.modes[job]}, key=lambda site: -sites[site].storage_gb)
        flows_gb[job] = flow_gb = np.zeros((len(sites), len(sites)))
        for source, left_gb in enumerate(extras.data_gb):
            if source in possible_sites:
                receivers = [source]
            else:
                receivers = [each for each in possible_sites if (source, each) in campaign.cluster.link_of]
            for site in receivers:
                room_gb = math.inf if site == source else sites[site].storage_gb - _brought_gb(flow_gb, site)
                flow_gb[site, source] = max(min(left_gb, room_gb), 0)
                left_gb -= flow_gb[site, source]
    return as_splits(flows_gb)


def _brought_gb(flow_gb: Floats, site: int) -> float:
    """Return the gigabytes that other sites send to this one, which its storage must hold."""
    return float(flow_gb[site].sum() - flow_gb[site, site])


def balanced_splits(campaign: Campaign) -> dict[int, Split]:
    """Return the splits of the `split` heuristic.

    It bisects for the earliest time by which every site can finish, if data is moved greedily from the local splits.
    """
    balance = _Balance(campaign)
    best = balance.local_gb
    if not best:
        return {}
    low_s, high_s = 0.0, balance.local_finish_s
    for _ in range(DIVIDING.bisections):
        middle_s = (low_s + high_s) / 2
        if (flows_gb := balance.within(middle_s)) is None:
            low_s = middle_s
        else:
            best, high_s = flows_gb, middle_s
    return as_splits(best)


class _Balance:
    """The sites' loads under the local splits, from which data is moved to meet a target finish."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        count = len(campaign.cluster.sites)
        self.local_gb = {job: np.array(split) for job, split in local_splits(campaign).items()}
        self._loads_s = np.zeros(count)
        # By job, two lists by site: the seconds that a gigabyte adds to the site's load, and to the part's run time.
        self._per_gb: dict[int, tuple[list[float], list[float]]] = {}
        holdings = []  # each job's data at each site that works on some
        self.local_finish_s = 0.0
        for job in range(len(campaign.jobs)):
            rates = np.zeros(count)  # how many such jobs each site does in a second
            lengths_s = np.full(count, np.inf)
            data_gb = campaign.jobs.extras_of(job).data_gb
            for demand in pool_demands_of(campaign, job):
                rates[demand.site] += 1 / max(demand.load_s, 1e-9)
                lengths_s[demand.site] = min(lengths_s[demand.site], demand.length_s)
            if job not in self.local_gb:  # it runs whole: where most of its data is, or else where there is room
                # `rates > 0` marks the sites where it can run. The added 1 lets such a site win even with no data.
                # A job that lists no data goes to the site that is fastest for its load so far.
                site = int(np.argmax((rates > 0) * (1 + np.array(data_gb)) if data_gb else rates / (1 + self._loads_s)))
                self._loads_s[site] += 1 / rates[site]
                continue
            loads_s = np.divide(1, rates, out=np.full(count, np.inf), where=rates > 0) / sum(data_gb)
            length_s_per_gb = (lengths_s / sum(data_gb)).tolist()
            self._per_gb[job] = loads_s.tolist(), length_s_per_gb
            for site in np.flatnonzero(held_gb := self.local_gb[job].sum(axis=1)).tolist():
                self._loads_s[site] += held_gb[site] * loads_s[site]
                finish_s = campaign.jobs.release_s[job] + held_gb[site] * length_s_per_gb[site]
                self.local_finish_s = max(self.local_finish_s, finish_s)
                holdings.append((-loads_s[site], data_gb[site], job, site))
        self.local_finish_s = max(self.local_finish_s, self._loads_s.max())
        # (job, site), in the order in which data is moved away: first where a gigabyte takes the most load with it, and
        # then the smaller holding.
        self._holdings = [(job, site) for _, _, job, site in sorted(holdings)]

    def within(self, finish_s: float) -> dict[int, Floats] | None:
        """Return each job's flows of data with which every site finishes by `finish_s`, or None if none were found.

        The first pass moves data from each part that would end too late even alone, and the second from each site whose
        load is too great. The least loaded sites receive it first.
        """
        cluster, jobs = self._campaign.cluster, self._campaign.jobs
        flows_gb = {job: flow_gb.copy() for job, flow_gb in self.local_gb.items()}
        loads_s = self._loads_s.tolist()
        link_busy_s = [0.0] * len(cluster.links)
        for is_balancing in (False, True):  # first shorten the parts that are too long by themselves
            for job, source in self._holdings:
                flow_gb = flows_gb[job]
                load_s_per_gb, length_s_per_gb = self._per_gb[job]
                time_s = finish_s - jobs.release_s[job]
                if is_balancing:
                    excess_gb = (loads_s[source] - finish_s) / load_s_per_gb[source]
                else:
                    excess_gb = flow_gb[source].sum() - time_s / length_s_per_gb[source]
                # Only the site's own data may move. What it has received is not sent on.
                excess_gb = min(excess_gb, flow_gb[source, source])
                receivers = sorted(range(len(loads_s)), key=loads_s.__getitem__) if excess_gb > 0 else []
                for site in receivers:
                    if (link := cluster.link_of.get((source, site))) is None or load_s_per_gb[site] == math.inf:
                        continue
                    rate = cluster.links[link].bandwidth_gb_per_s
                    size_gb = min(
                        excess_gb,
                        (finish_s - loads_s[site]) / load_s_per_gb[site],  # what the site has time to work on
                        (finish_s - link_busy_s[link]) * rate,  # what the link has time to send
                        # What the job's part at that site has time to receive and then work on.
                        (time_s - flow_gb[site].sum() * length_s_per_gb[site]) / (length_s_per_gb[site] + 1 / rate),
                        cluster.sites[site].storage_gb - _brought_gb(flow_gb, site),
                    )
                    # `least_moved` is the smallest share of a job's data that is worth sending. It is also the
                    # tolerance below.
                    if size_gb >= DIVIDING.least_moved * flow_gb.sum():
                        flow_gb[[source, site], source] += -size_gb, size_gb
                        loads_s[source] -= size_gb * load_s_per_gb[source]
                        loads_s[site] += size_gb * load_s_per_gb[site]
                        link_busy_s[link] += size_gb / rate
                        excess_gb -= size_gb
                if not is_balancing and excess_gb > DIVIDING.least_moved * flow_gb.sum():
                    return None
        return flows_gb if max(loads_s) <= finish_s * (1 + DIVIDING.least_moved) else None

"""Where each job's data is, and the rules on links, waiting and storage.

A job's `data_gb` is its input at each site. A *divisible* job works at every site where some of that ends up, and any
other needs it all at one. A `run` is all that a job does at one site, with a *draw* for each pulse in which it runs.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay.levers.plant import site_named
from pulseplan.models.replay.progress import JobRun
from pulseplan.models.replay.violation import Rule, Violation, breach, show
from pulseplan.models.schedule import Schedule


class Transfer(NamedTuple):
    """One row of the transfers table, with its sites as indices."""

    source: int
    target: int
    start_s: float
    end_s: float
    size_gb: float


class Data:
    """A schedule's data transfers, and the checks on them.

    A transfer runs at a steady rate, and sends only what lay at its source from the start. Raises InputError if the
    table names an unknown job or site.
    """

    def __init__(self, campaign: Campaign, schedule: Schedule) -> None:
        self._campaign, self._names = campaign, [site.name for site in campaign.cluster.sites]
        self._transfers: dict[int, list[Transfer]] = defaultdict(list)
        table, index_of = schedule.tables.get("transfers"), campaign.jobs.index_of
        if table is None:
            return
        for job_id, source, target, *figures in table.itertuples(index=False):
            if job_id not in index_of:
                fix = suggest(job_id, index_of)
                raise InputError(f"the transfers table names job {job_id!r}, which is not in the campaign; {fix}")
            sites = (site_named(campaign, name, "transfers") for name in (source, target))
            self._transfers[index_of[job_id]].append(Transfer._make([*sites, *figures]))

    def shares(self) -> dict[int, Floats]:
        """Return each divisible job's share of work at each site, which is the share of its data that ends up there."""
        divisible = [job for job, extras in self._campaign.jobs.extras.items() if extras.is_divisible]
        return {job: (held_gb := self._held_gb(job)) / held_gb.sum() for job in divisible}

    def violations(self, runs: list[JobRun]) -> Iterator[Violation]:
        """Check the transfers against the links, and each run against its data's arrival and its site's storage."""
        yield from self._check_sending()
        # By site: the start, end, gigabytes and job of each stay of data in storage. Only what a job brings from
        # elsewhere counts, and only while the job runs.
        stored: dict[int, list[tuple[float, float, float, int]]] = defaultdict(list)
        for run in runs:
            if run.draws and (extras := self._campaign.jobs.extras_of(run.job)).data_gb:
                site = int(self._campaign.cluster.nodes.site[run.draws[0].nodes[0]])
                yield from self._check_arrival(run, site)
                size_gb = self._held_gb(run.job)[site] if extras.is_divisible else sum(extras.data_gb)
                if size_gb > extras.data_gb[site] + TOLERANCE:
                    brought_gb = size_gb - extras.data_gb[site]
                    stored[site] += [(draw.start_s, draw.end_s, brought_gb, run.job) for draw in run.draws]
        for site, own in stored.items():
            what = f"the storage of site {self._names[site]}"
            yield from self._check_capacity("storage", what, "GB", own, self._campaign.cluster.sites[site].storage_gb)

    def _moved_gb(self, job: int) -> Floats:
        """What a job sends between sites, by [from, to]."""
        moved_gb = np.zeros((len(self._names),) * 2)
        for each in self._transfers.get(job, ()):
            moved_gb[each.source, each.target] += max(each.size_gb, 0)
        return moved_gb

    def _held_gb(self, job: int) -> Floats:
        """A job's data at each site once all its transfers are done."""
        moved_gb = self._moved_gb(job)
        held_gb = np.array(self._campaign.jobs.extras[job].data_gb) + moved_gb.sum(axis=0) - moved_gb.sum(axis=1)
        # What rounding leaves behind counts as nothing, but the largest holding is always kept.
        return np.where(held_gb > min(TOLERANCE, held_gb.max() / 2), held_gb, 0.0)

    def _violation(self, rule: Rule, job: int, detail: str, time_s: float, figure: float, limit: float) -> Violation:
        job_id = self._campaign.jobs.ids[job]
        return breach(rule, f"job {job_id} {detail}", time_s=time_s, figure=figure, limit=limit, job=job_id)

    def _check_sending(self) -> Iterator[Violation]:
        cluster, jobs = self._campaign.cluster, self._campaign.jobs
        # By link: the start, end, gigabytes a second and job of each transfer.
        rates: dict[int, list[tuple[float, float, float, int]]] = defaultdict(list)
        for job, own in self._transfers.items():
            for source, target, start_s, end_s, size_gb in own:
                sends = f"sends {show(size_gb)} GB from {self._names[source]} to {self._names[target]}"
                if (link := cluster.link_of.get((source, target))) is None:
                    yield self._violation("link", job, f"{sends}, which no link joins", start_s, size_gb, 0)
                elif end_s <= start_s or size_gb <= 0:
                    yield self._violation("link", job, f"{sends} in {show(end_s - start_s)} s", start_s, size_gb, 0)
                else:
                    rates[link].append((start_s, end_s, size_gb / (end_s - start_s), job))
                if start_s < (ready_s := jobs.release_s[job]) - TOLERANCE:
                    detail = f"{sends} at {show(start_s)} s, before its release at {show(ready_s)} s"
                    yield self._violation("release", job, detail, start_s, start_s, ready_s)
            initial_gb = jobs.extras_of(job).data_gb or (0.0,) * len(self._names)
            for name, sent_gb, there_gb in zip(self._names, self._moved_gb(job).sum(axis=1), initial_gb, strict=True):
                if sent_gb > there_gb + TOLERANCE:
                    detail = f"sends {show(sent_gb)} GB from {name}, where it has {show(there_gb)} GB"
                    yield self._violation("data", job, detail, own[0].start_s, sent_gb, there_gb)
        for link, spans in rates.items():
            what = "the link between " + " and ".join(self._names[site] for site in cluster.links[link].sites)
            yield from self._check_capacity(
                "link_bandwidth", what, "GB/s", spans, cluster.links[link].bandwidth_gb_per_s
            )

    def _check_arrival(self, run: JobRun, site: int) -> Iterator[Violation]:
        extras, where = self._campaign.jobs.extras[run.job], self._names[site]
        coming = [each for each in self._transfers.get(run.job, ()) if each.target == site]
        arrival_s = max((each.end_s for each in coming), default=-math.inf)
        if run.start_s < arrival_s - TOLERANCE:
            detail = f"starts in {where} at {show(run.start_s)} s, before its data arrives at {show(arrival_s)} s"
            yield self._violation("transfer", run.job, detail, run.start_s, run.start_s, arrival_s)
        if extras.is_divisible:
            return
        moved_gb = self._moved_gb(run.job)
        for source, needed_gb in extras.to_send_gb(site).items():
            if (came_gb := moved_gb[source, site]) < needed_gb - TOLERANCE:
                detail = (
                    f"runs in {where} with {show(came_gb)} GB of its {show(needed_gb)} GB from {self._names[source]}"
                )
                yield self._violation("data", run.job, detail, run.start_s, came_gb, needed_gb)

    def _check_capacity(
        self, rule: Rule, what: str, unit: str, spans: list[tuple[float, float, float, int]], limit: float
    ) -> Iterator[Violation]:
        """One violation each time that the sum over the spans, each (start, end, amount, job), passes the limit.

        Starts are put off by half the tolerance, so that a span that begins as another ends does not overlap it.
        """
        changes = [(start_s + TOLERANCE / 2, amount, job) for start_s, _, amount, job in spans]
        changes += [(max(end_s, start_s + TOLERANCE), -amount, job) for start_s, end_s, amount, job in spans]
        level, was_over = 0.0, False
        for time_s, amount, job in sorted(changes):
            level += amount
            if (is_over := level > limit + TOLERANCE) and not was_over:
                time_s -= TOLERANCE / 2
                detail = f"brings {what} to {show(level)} {unit} at {show(time_s)} s; it has {show(limit)} {unit}"
                yield self._violation(rule, job, detail, time_s, level, limit)
            was_over = is_over

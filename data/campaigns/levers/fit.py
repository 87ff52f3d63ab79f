"""Refuse a job that has nowhere to run once the levers' limits are applied.

A *mode* is one way to run a job: a site, a node type and a width. Its `least_s` is the run time at its top speed. A
job's `extras` are its lever columns. `restart_s` is the work that resuming from a checkpoint adds, or inf if it cannot
checkpoint, and a *divisible* job may be split among sites by its data.
"""

from collections.abc import Mapping
from dataclasses import replace

from pulseplan.data.tables import Table
from pulseplan.models.cluster import Cluster
from pulseplan.models.errors import InputError
from pulseplan.models.jobs import AppCurve, Jobs
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.modes import JobModes, Mode


def check_modes(
    table: Table, jobs: Jobs, cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], slot_s: float
) -> None:
    """Raise InputError for the first job that cannot run for lack of cores, memory bandwidth, data or wall time."""
    modes = JobModes(cluster, apps, jobs)
    for job in range(len(jobs)):
        own = modes[job]
        if any(mode.width == jobs.nodes[job] for mode in own):
            reason = _stranded_data(cluster, jobs, job, own) or _too_long(cluster, jobs, job, own, slot_s)
        else:
            reason = _why_no_mode(cluster, apps, jobs.select([job]))
        if reason:
            raise InputError(f"{table.source}, {table.place(job)}: job {jobs.ids[job]} {reason}")


def _why_no_mode(cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], alone: Jobs) -> str:
    """Explain why the one job in `alone` has no mode at its own width, by lifting one limit after another."""
    extras = alone.extras_of(0)

    def fits(cluster: Cluster, jobs: Jobs) -> bool:
        return any(mode.width == jobs.nodes[0] for mode in JobModes(cluster, apps, jobs)[0])

    if extras.site is not None and fits(cluster, replace(alone, extras={0: extras._replace(site=None)})):
        return f"cannot run in {cluster.sites[extras.site].name}, or get its data there; change its fixed_site"
    without_data = replace(alone, extras={0: extras._replace(data_gb=())})
    if fits(cluster, without_data):
        return "has no site that can run it, is linked to all its data and can store it; add a link or storage_gb"
    unlimited = tuple(replace(each, bandwidth_gb_per_s=float("inf")) for each in cluster.node_types)
    if fits(replace(cluster, node_types=unlimited), without_data):
        return "needs more memory bandwidth than a node has, at every clock; spread it over more nodes"
    # Only the cores are left as a cause. `mips` is the speed asked of each, or inf to take what the node has.
    speed = f" of {extras.mips:g} MIPS" if extras.mips < float("inf") else ""
    return f"asks for {extras.cores} cores{speed} on each node, which no node that can run it has; ask for less"


def _stranded_data(cluster: Cluster, jobs: Jobs, job: int, modes: list[Mode]) -> str | None:
    """Explain why some data of a divisible job cannot reach a site that can run the job, or return None if it can."""
    extras, usable_sites = jobs.extras_of(job), {mode.site for mode in modes}
    if not extras.is_divisible:
        return None
    # `data_gb` has the size of the job's input at each site. `link_of` is keyed by pairs of site indices.
    for source, size_gb in enumerate(extras.data_gb):
        linked_storage_gb = sum(
            cluster.sites[site].storage_gb for site in usable_sites if (source, site) in cluster.link_of
        )
        if source not in usable_sites and size_gb > linked_storage_gb:
            where = f"has data in {cluster.sites[source].name}, where it cannot run"
            return f"{where}, and no linked site that can run it has room for that; add a link or storage_gb"
    return None


def _too_long(cluster: Cluster, jobs: Jobs, job: int, modes: list[Mode], slot_s: float) -> str | None:
    """Explain why the job cannot keep to `max_walltime_s` in any of its modes, or return None if it can."""
    extras = jobs.extras_of(job)
    for mode in modes:
        limit_s = cluster.sites[mode.site].max_walltime_s
        # Cutting the job helps only if a segment of the longest allowed length does more work than its restart adds.
        resumes = extras.restart_s < limit_s // slot_s * slot_s * mode.points.speed.max()
        if mode.least_s <= limit_s + TOLERANCE or resumes or extras.is_divisible:
            return None
    if extras.checkpoints:
        return "would spend all of max_walltime_s on its restart; check restart_s"
    least_s = min(mode.least_s for mode in modes)
    return f"takes {least_s:.6g} s at top speed, past max_walltime_s; widen it, or give it restart_s if it checkpoints"

"""What the controllers are told of a power cap: where it falls, and how long a job may wait for room under it."""

from collections.abc import Sequence

import numpy as np

from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import FALL, Brief
from pulseplan.models.levers.offers import node_share
from pulseplan.models.replay.runs import Run

_LONGEST_WAIT_S = 86_400.0


def budgets_w(campaign: Campaign, site: int) -> Floats:
    """[slot]: what the cap leaves for jobs."""
    cluster = campaign.cluster
    empty_w = cluster.nodes.idle_w[cluster.nodes_in(site)].sum() + campaign.background[site].total_w
    return np.asarray(cluster.sites[site].power_cap_w.at(campaign.slot_starts_s) - empty_w)


def with_falls(campaign: Campaign, runs: Sequence[Run], brief: Brief) -> Brief:
    """Only a budget that the lowest clocks can pass needs foresight. Also fills in the jobs' falls and waits."""
    jobs, falls = brief.jobs, list[tuple[float, float]]()
    node_w = _least_node_w(campaign, runs, brief)
    for index in range(len(campaign.cluster.sites)):
        own_w, is_here = budgets_w(campaign, index), jobs["site"] == index
        is_tight = own_w < node_w[is_here].max(initial=0) * np.count_nonzero(campaign.cluster.nodes.site == index)
        slots = 1 + np.flatnonzero(is_tight[1:] & (own_w[1:] < own_w[:-1]))
        falls_s = slots * campaign.slot_s
        jobs["first_fall"][is_here] = len(falls) + np.searchsorted(falls_s, jobs["begin_s"][is_here], "right")
        falls += zip(falls_s.tolist(), own_w[slots].tolist(), strict=True)
        jobs["end_fall"][is_here] = len(falls)
        if is_tight.any():
            jobs["wait_s"][is_here] = _waits_s(campaign, brief, index, is_tight & (own_w < own_w.max()))
    return brief._replace(falls=np.array(falls, FALL))


def _least_node_w(campaign: Campaign, runs: Sequence[Run], brief: Brief) -> Floats:
    """[job]: of a node that is full of such jobs, at their lowest clock and the highest fan level."""
    gpus, cores = campaign.jobs.gpus_per_node.tolist(), campaign.jobs.cores.tolist()
    taken = [len(run.nodes) * node_share(run.node_type(campaign), gpus[run.job], cores[run.job]) for run in runs]
    least_w = brief.tuning[0].watts_factor * brief.points["claim_w"][brief.jobs["first_point"]]
    return np.asarray(least_w / np.maximum(taken, 1e-6) + brief.fans["power_w"].max())


def _waits_s(campaign: Campaign, brief: Brief, site: int, is_low: Bools) -> Floats:
    """A job may just miss a fall and sit out the low stretch after it, or wait for the longest job's overrun."""
    jobs, edges = brief.jobs[brief.jobs["site"] == site], np.flatnonzero(np.diff(is_low, prepend=False, append=False))
    low_s = (edges[1::2] - edges[::2]).max(initial=0) * campaign.slot_s
    overrun_s = (jobs["walltime_s"] - (jobs["finish_s"] - jobs["begin_s"])).max(initial=0)
    wait_s = np.minimum(jobs["walltime_s"] + max(low_s, overrun_s), _LONGEST_WAIT_S)
    wait_s = np.minimum(wait_s, campaign.cluster.sites[site].max_walltime_s - jobs["walltime_s"]).clip(0)
    # The time to a checkpoint counts from the start of the batch job.
    return np.where(jobs["is_timed"], 0.0, wait_s // 60 * 60)

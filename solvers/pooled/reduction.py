"""A campaign without heat or clocks, on groups of nodes that no job can tell apart.

Every valid schedule without late jobs maps to a plan of the reduction that ends no later, so a bound on its makespan
holds for the campaign. Where it is *exact*, its plans also map back, at the same value under any objective.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.pooled.limits import cap_headrooms_w, heat_can_bind
from pulseplan.solvers.pooled.params import POOLED


@dataclass(frozen=True, eq=False)
class Group:
    """A set of interchangeable nodes. Arrays other than `nodes` have one entry a job."""

    site: int
    nodes: Ints
    jobs_per_node: int  # how many jobs a node holds; 0 if that depends on the jobs, and GPUs are counted instead
    length_s: Floats  # at top speed; inf if the job cannot run here
    added_w: Floats  # the least that the whole job adds to idle nodes; 0 if power does not matter
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Reduction:
    """A campaign as a problem of choosing a group and a start slot for each job. Arrays are [job, group]."""

    campaign: Campaign
    groups: tuple[Group, ...]
    headrooms_w: dict[int, Floats]  # by site: the headroom under its power cap in each slot
    is_exact: bool

    @cached_property
    def usable(self) -> Bools:
        """Whether the job can run in the group within the horizon."""
        return self._length_s <= self.campaign.horizon_s + TOLERANCE

    @cached_property
    def slots(self) -> Ints:
        """How many slots the job holds its nodes."""
        length_s = np.where(self.usable, self._length_s, 0)
        return np.ceil((length_s - TOLERANCE) / self.campaign.slot_s).astype(np.int64).clip(min=1)

    @cached_property
    def tail_s(self) -> Floats:
        """How far into its last slot the job finishes. As in replay, nearly a whole slot is one."""
        slot_s = self.campaign.slot_s
        tail_s = self._length_s - (self.slots - 1) * slot_s
        return np.where(tail_s >= slot_s - TOLERANCE, slot_s, tail_s)

    @cached_property
    def last_start(self) -> Ints:
        """The last start that is neither late nor past the horizon; negative if there is none."""
        campaign = self.campaign
        due_s = np.minimum(campaign.jobs.deadline_s, campaign.horizon_s)[:, None]
        last_slot = np.floor((due_s + TOLERANCE - self.tail_s) / campaign.slot_s).astype(np.int64)
        return np.where(self.usable, last_slot - self.slots + 1, -1)

    @cached_property
    def added_w(self) -> Floats:
        """The least watts that the job adds to the group's idle nodes."""
        return np.column_stack([group.added_w for group in self.groups])

    def needs(self, group: Group) -> Ints:
        """Return what each job takes of the group's capacity: places if it has `jobs_per_node`, or else GPUs."""
        jobs = self.campaign.jobs
        return jobs.nodes if group.jobs_per_node else jobs.nodes * jobs.gpus_per_node

    def capacity(self, group: Group) -> int:
        """Return the group's size, in the unit of `needs`."""
        return len(group.nodes) * (group.jobs_per_node or int(self.campaign.cluster.nodes.gpus[group.nodes[0]]))

    @cached_property
    def _length_s(self) -> Floats:
        return np.column_stack([group.length_s for group in self.groups])


def reduce(campaign: Campaign) -> Reduction | None:
    """Return the campaign's reduction.

    It is None if it would be too large, if no job fits any pool, or if a job is so short that replay lets others start
    with it.
    """
    nodes = campaign.cluster.nodes
    kinds = np.column_stack([nodes.site, nodes.type, nodes.host_extra_w, nodes.gpu_idle_w])
    if len(campaign.jobs) * len(np.unique(kinds, axis=0)) > POOLED.most_cells:
        return None
    headrooms_w = cap_headrooms_w(campaign)
    apps, app_of = np.unique(campaign.jobs.app, return_inverse=True)
    alike: dict[object, list[Group]] = {}
    for pool, members in campaign.cluster.pools.items():
        figures = _pool_figures(campaign, members, apps.tolist(), app_of)
        for group in _split(campaign, members, figures, campaign.objective != "makespan" or pool[0] in headrooms_w):
            # A wide job takes nodes of one type, so a pool that has any stays apart.
            has_wide_jobs = campaign.jobs.nodes[np.isfinite(group.length_s)].max() > 1
            kind = (nodes.gpus[members[0]], group.length_s.tobytes(), group.added_w.tobytes())
            alike.setdefault((group.site, pool if has_wide_jobs else None, kind), []).append(group)
    groups = tuple(_merge(parts) for parts in alike.values())
    if not groups or min(group.length_s.min() for group in groups) <= 2 * TOLERANCE:
        return None
    # A job that draws less than idle adds headroom for only part of its last slot, which whole slots cannot express.
    relieved = {group.site for group in groups if group.added_w.min() < 0} & set(headrooms_w)
    is_exact = all(group.is_exact for group in groups) and not relieved and not heat_can_bind(campaign)
    return Reduction(
        campaign, groups, {site: headrooms_w[site] for site in headrooms_w if site not in relieved}, is_exact
    )


class _PoolFigures(NamedTuple):
    """How each job runs in one pool."""

    length_s: Floats  # at top speed; inf if it cannot run there
    least_gpu_w: Floats
    has_choice: bool  # whether a job has points that differ in speed or power


def _pool_figures(campaign: Campaign, members: Ints, apps: list[str], app_of: Ints) -> _PoolFigures:
    jobs, node_type = campaign.jobs, campaign.cluster.node_types[campaign.cluster.nodes.type[members[0]]]
    by_app = {}
    for app in apps:
        if curve := campaign.apps[app].get(node_type.name):
            speed = curve.speed.tolist()
            gpu_w = curve.gpu_w.tolist()
            by_app[app] = (max(speed), min(gpu_w), len(set(zip(speed, gpu_w, strict=True))))
    top_speed, least_gpu_w, points = np.array([by_app.get(app, (np.nan, 0, 0)) for app in apps])[app_of].T
    fits = (points > 0) & (jobs.nodes <= len(members)) & (jobs.gpus_per_node <= node_type.gpus)
    length_s = np.where(fits, jobs.runtime_on(node_type.name) / top_speed, np.inf)
    return _PoolFigures(length_s, least_gpu_w, bool(np.any(points[fits] > 1)))


def _split(campaign: Campaign, members: Ints, figures: _PoolFigures, power_matters: bool) -> Iterator[Group]:
    """Split a pool's nodes into groups by what they draw.

    Multi-node jobs may mix the kinds, so if there are any, all nodes form one group with the least added watts.
    """
    jobs, nodes = campaign.jobs, campaign.cluster.nodes
    fits = np.isfinite(figures.length_s)
    if not fits.any():
        return
    site = int(nodes.site[members[0]])
    jobs_per_node = _jobs_per_node(campaign, fits, int(nodes.gpus[members[0]]))
    if not power_matters:
        yield Group(site, members, jobs_per_node, figures.length_s, np.zeros(len(jobs)), is_exact=True)
        return
    draws_w = np.column_stack([nodes.host_extra_w, nodes.gpu_idle_w])[members]
    kinds, kind_of = np.unique(draws_w, axis=0, return_inverse=True)
    is_mixed = len(kinds) > 1 and jobs.nodes[fits].max() > 1
    if is_mixed:
        kinds = np.array([[kinds[:, 0].min(), kinds[:, 1].max()]])
        kind_of = np.zeros_like(kind_of)
    for kind, (host_w, idle_w) in enumerate(kinds.tolist()):
        own_host_w = host_w if jobs_per_node == 1 else min(host_w, 0)  # another job may have switched the host on
        node_w = physics.added_node_w(jobs.gpus_per_node, figures.least_gpu_w, idle_w, own_host_w)
        added_w = np.where(fits, jobs.nodes * node_w, 0)
        is_exact = not (figures.has_choice or is_mixed) and (jobs_per_node == 1 or host_w == 0)
        yield Group(site, members[kind_of.ravel() == kind], jobs_per_node, figures.length_s, added_w, is_exact)


def _jobs_per_node(campaign: Campaign, fits: Bools, node_gpus: int) -> int:
    """Return how many of these jobs a node holds at once, or 0 if that depends on which jobs they are."""
    gpus = np.sort(campaign.jobs.gpus_per_node[fits])
    if len(gpus) == 1 or gpus[0] + gpus[1] > node_gpus:
        return 1
    is_uniform = gpus[0] == gpus[-1] and campaign.jobs.nodes[fits].max() == 1
    return int(node_gpus // gpus[0]) if is_uniform else 0


def _merge(parts: list[Group]) -> Group:
    nodes = np.concatenate([part.nodes for part in parts])
    # Jobs of mixed sizes that fit a count of GPUs may not fit the nodes, unless there is only one.
    is_exact = all(part.is_exact for part in parts) and (parts[0].jobs_per_node > 0 or len(nodes) == 1)
    return replace(parts[0], nodes=nodes, is_exact=is_exact)


class FinishGrid:
    """An integer time scale on which every makespan is exact: it numbers the instants at which a job can finish.

    A job's *tail* is how far into its last slot it finishes. Each slot has one instant for each distinct tail.
    """

    def __init__(self, reduction: Reduction) -> None:
        self._slot_s = reduction.campaign.slot_s
        self._tails_s = np.unique(np.where(reduction.usable, reduction.tail_s, self._slot_s))
        self.per_slot = len(self._tails_s)
        # [job, group]: the finish of a job that starts in slot 0.
        self.length = (reduction.slots - 1) * self.per_slot + np.searchsorted(self._tails_s, reduction.tail_s)

    def seconds(self, instant: int) -> float:
        """Return the time of an instant."""
        slot, tail = divmod(instant, self.per_slot)
        return slot * self._slot_s + float(self._tails_s[tail])

    def last_by(self, due_s: float) -> int:
        """Return the last instant at or before `due_s`, which is negative if there is none."""
        slot, into_s = divmod(due_s + TOLERANCE, self._slot_s)
        return int(slot * self.per_slot + np.searchsorted(self._tails_s, into_s, side="right") - 1)

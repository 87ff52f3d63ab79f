"""The choice of pooled model for a campaign, by its structure and size. This module imports no solver.

The *reduction* is the campaign on *groups* of interchangeable nodes, and a *plan* of it is a group and a start slot for
each job.
"""

from typing import Literal

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.pooled.flow.arcs import Classes
from pulseplan.solvers.pooled.limits import heat_can_bind
from pulseplan.solvers.pooled.params import ASSIGNMENT, FLOW, INTERVALS
from pulseplan.solvers.pooled.reduction import Reduction, reduce

Kind = Literal["flow", "assignment", "intervals"]


def suits(campaign: Campaign) -> bool:
    """Return whether a pooled model is exact for the campaign, and small enough to do better than local search."""
    if not _starts_empty(campaign) or campaign.pulse_slots > 1:
        return False
    if heat_can_bind(campaign) or (reduction := reduce(campaign)) is None:
        return False
    return reduction.is_exact and kind_of(reduction) is not None


def kind_of(reduction: Reduction) -> Kind | None:
    """Return the model to use, or None. Those for makespan give a true bound even where the reduction is not exact."""
    if reduction.campaign.objective != "makespan":
        return "flow" if _is_flow(reduction) else None
    if _is_assignment(reduction):
        return "assignment"
    return "intervals" if reduction.usable.sum() <= INTERVALS.most_intervals else None


def _starts_empty(campaign: Campaign) -> bool:
    cluster = campaign.cluster
    return not (
        campaign.down_slots or any(site.background for site in cluster.sites) or cluster.nodes.initial_heat_k.any()
    )


def _is_flow(reduction: Reduction) -> bool:
    if not reduction.is_exact or any(reduction.campaign.jobs.after):
        return False
    if not all(group.jobs_per_node for group in reduction.groups):
        return False
    rows = (len(reduction.groups) + len(reduction.headrooms_w)) * (reduction.last_start + reduction.slots).max()
    return bool(rows <= FLOW.most_rows and Classes(reduction).starts.sum() <= FLOW.most_arcs)


def _is_assignment(reduction: Reduction) -> bool:
    """Whether the order of the jobs on a node matters only to which is last."""
    campaign, jobs = reduction.campaign, reduction.campaign.jobs
    if any(jobs.after) or campaign.release_slots.any() or jobs.nodes.max() > 1 or reduction.headrooms_w:
        return False
    machines = [group.jobs_per_node * len(group.nodes) for group in reduction.groups]
    has_one_deadline = np.ptp(np.minimum(jobs.deadline_s, campaign.horizon_s)) == 0
    return bool(has_one_deadline and all(machines) and len(jobs) * sum(machines) <= ASSIGNMENT.most_pairs)

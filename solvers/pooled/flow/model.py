"""The time-indexed model in arc-flow form. A column counts the jobs on an arc, or what a resource has spare in a slot.

A resource's row for a slot holds only the change since the slot before, so an arc has two entries for each resource
however long it lasts.

An *arc* is a way to run one of a class of equal jobs: a group of interchangeable nodes and a start. Its flow is the
number of jobs that take it.

The *reduction* is the campaign on those groups. Its `added_w` is a job's power above idle by [job, group], and its
`cap_headrooms_w` has, for each site whose cap can bind, the watts that jobs may add in each slot.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.pooled.flow.arcs import Arcs
from pulseplan.solvers.pooled.linear import Entries, Program

_MOST_STEPS = 100_000  # in the most expensive arc, for costs to count as whole numbers
_NOISE = 1e-12


class Resource(NamedTuple):
    """A capacity in each slot, of a group's nodes or under a site's power cap, and the arcs that use it."""

    arcs: Ints
    need: Floats  # of each of those arcs
    capacity: Floats  # in each slot


class Model(NamedTuple):
    """The integer program of the arc-flow model, and the scale of its costs."""

    program: Program  # its first columns are the arcs
    unit: float  # the value of one unit of its cost
    is_integral: bool  # whether every plan costs a whole number of units


def build(arcs: Arcs) -> Model:
    """Build the arc-flow model, with its costs scaled to integers where they have a common step."""
    # The arrays of `arcs` are by arc. An arc holds its nodes from slot `start` up to but not including `end`, and its
    # `job` is one example of its `job_class`.
    slots = int(arcs.end.max())
    resources = [*_node_capacities(arcs, slots), *_power_caps(arcs, slots)]
    job_counts = arcs.classes.job_counts.astype(np.float64)
    # Rows: one for each class, then one for each resource and slot. Columns: the arcs, then what each resource has
    # spare in each slot.
    entries = [_every_job_runs(arcs)]
    totals = [job_counts]
    for index, resource in enumerate(resources):
        entries.append(_balance(arcs, resource, len(job_counts) + index * slots, len(arcs) + index * slots))
        totals.append(np.diff(resource.capacity, prepend=0))
    # An arc's flow is at most its class's number of jobs, and at most what fits in each resource that it uses.
    most_jobs = job_counts[arcs.job_class]
    for resource in resources:
        most_jobs[resource.arcs] = np.minimum(most_jobs[resource.arcs], resource.capacity.max() // resource.need)
    upper = np.concatenate([most_jobs, *(resource.capacity for resource in resources)])
    step = common_step(arcs.cost)
    # Without a common step, costs are scaled so that the mean arc costs 100 units.
    unit = step or float(np.abs(arcs.cost).mean()) / 100
    cost = np.pad(np.rint(arcs.cost / unit) if step else arcs.cost / unit, (0, len(upper) - len(arcs)))
    is_integer = np.arange(len(upper)) < len(arcs)
    # Its arguments are the costs, the columns' bounds and integrality, and the equations `entries @ x == totals`.
    program = Program(cost, np.zeros(len(upper)), upper, is_integer, Entries.joined(*entries), np.concatenate(totals))
    return Model(program, unit, step is not None)


def _every_job_runs(arcs: Arcs) -> Entries:
    """Return the entries of the rows in which the flows of each class add up to its number of jobs."""
    return Entries(arcs.job_class, np.arange(len(arcs)), np.ones(len(arcs)))


def _node_capacities(arcs: Arcs, slots: int) -> list[Resource]:
    width = arcs.reduction.campaign.jobs.nodes[arcs.job].astype(np.float64)
    resources = []
    for index, group in enumerate(arcs.reduction.groups):
        here = np.flatnonzero(arcs.group == index)
        resources.append(Resource(here, width[here], np.full(slots, float(arcs.reduction.capacity(group)))))
    return resources


def _power_caps(arcs: Arcs, slots: int) -> list[Resource]:
    """Return the power caps as resources, scaled so that the job with the highest power needs 1.

    Draw peaks at the start of a slot, when a job in its last slot still runs.
    """
    added_w = arcs.reduction.added_w[arcs.job, arcs.group]
    resources = []
    for site, headroom_w in arcs.reduction.cap_headrooms_w.items():
        if len(here := np.flatnonzero((arcs.site == site) & (added_w > 0))):
            scale_w = added_w[here].max()
            resources.append(Resource(here, added_w[here] / scale_w, headroom_w[:slots].clip(min=0) / scale_w))
    return resources


def _balance(arcs: Arcs, resource: Resource, first_row: int, first_column: int) -> Entries:
    """Return the entries of a resource's rows.

    What starts, less what has just ended, plus the change in what is spare, is the change in capacity.
    """
    slot = np.arange(len(resource.capacity))
    ones = np.ones(len(resource.capacity))
    ends = arcs.end[resource.arcs] < len(slot)  # an arc that lasts to the end has no row in which to give back
    return Entries.joined(
        Entries(first_row + arcs.start[resource.arcs], resource.arcs, resource.need),
        Entries(first_row + arcs.end[resource.arcs[ends]], resource.arcs[ends], -resource.need[ends]),
        Entries(first_row + slot, first_column + slot, ones),
        Entries(first_row + slot[1:], first_column + slot[:-1], -ones[1:]),
    )


def common_step(costs: Floats) -> float | None:
    """Return the largest number that divides every cost, up to rounding noise, or None if it is tiny."""
    if (largest := float(np.abs(costs).max())) == 0:
        return 1.0
    shares = np.abs(costs) / largest
    steps = 1
    # `steps` is how many steps make the largest cost. Refine it by the denominator of a cost that is off the grid.
    while len(off := shares[np.abs(shares * steps - np.rint(shares * steps)) > _NOISE * steps]):
        finer = math.lcm(steps, Fraction(off[0]).limit_denominator(_MOST_STEPS).denominator)
        if finer == steps or finer > _MOST_STEPS:
            return None
        steps = finer
    return largest / steps

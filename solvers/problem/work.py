"""Compilation of the jobs into segments, their modes and their operating points.

Levers have been lowered by now, so each job is one segment. Times are in slots. A mode's *need* is what it takes of
each node, and its *claims* are what it takes of storage and links.

Segments are numbered parents first. A segment's `earliest` is the first slot in which its release and its ancestors let
it start. Its `due` is the latest finish that keeps its own deadline and leaves its descendants time for theirs. A pair
of fields `first_*` and `end_*` is a range of another array, without its end.
"""

import heapq
import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pulseplan.models.arrays import Ints
from pulseplan.models.campaign import Campaign
from pulseplan.solvers.kernels.core.records import CORES, GPUS, SEGMENT, Array
from pulseplan.solvers.problem.machines import Machines
from pulseplan.solvers.problem.modes import UNLIMITED_BYTES, compile_modes

_SPARE_SWITCHES = 4  # the changes of variant that a segment's longest duration allows for


@dataclass(frozen=True, eq=False)
class Work:
    """The compiled jobs. Apart from `job_order`, the fields are those of `Problem`."""

    job_order: Ints  # the campaign's index of each segment's job
    segments: Array
    relatives: Ints  # each segment's parents and children
    modes: Array
    points: Array
    needs: Ints  # [need, resource]
    claims: Array


def compile_work(campaign: Campaign, machines: Machines, epsilon: float) -> Work:
    """Compile the campaign's jobs, with `epsilon` as the tolerance on times in slots.

    It also notes in `machines.pools` how nodes can be shared, since that depends on what the jobs need.
    """
    jobs = campaign.jobs
    children: list[list[int]] = [[] for _ in range(len(jobs))]
    for child, parents in enumerate(jobs.after):
        for parent in set(parents):
            children[parent].append(child)
    order = _order_jobs(campaign, children)
    number_of = np.argsort(order).tolist()
    parents_of = [sorted({number_of[parent] for parent in jobs.after[job]}) for job in order.tolist()]
    children_of = [sorted(number_of[child] for child in children[job]) for job in order.tolist()]

    # `slowest` is each mode's lowest speed. If no tariff is negative, points that are both slower and draw more than
    # another are dropped.
    modes, mode_counts, slowest, points, needs, claims = compile_modes(campaign, order, machines.tariff.min() >= 0)
    _note_sharing(campaign, machines, modes, needs)

    segments = np.zeros(len(jobs), SEGMENT)
    segments["end_mode"] = mode_counts.cumsum()
    segments["first_mode"] = segments["end_mode"] - mode_counts
    fastest = modes[segments["first_mode"]]  # a segment's modes are sorted shortest first
    segments["least_length"] = fastest["work"] / fastest["top_speed"]
    # The longest that each segment can run: at the lowest speed of any mode, with a few changes of variant.
    longest = np.maximum.reduceat((modes["work"] + _SPARE_SWITCHES * modes["switch"]) / slowest, segments["first_mode"])
    segments["most_slots"] = np.ceil(longest).clip(1, campaign.slots)
    # A schedule keeps all segments' operating points, slot by slot, in one array, and their nodes in another. These are
    # the offsets in them, which leave each segment room for its longest run and its greatest width.
    segments["pulses_at"] = segments["most_slots"].cumsum(dtype=np.int64) - segments["most_slots"]
    widest = np.maximum.reduceat(modes["width"], segments["first_mode"])
    segments["nodes_at"] = widest.cumsum(dtype=np.int64) - widest
    segments["deadline"] = jobs.deadline_s[order] / campaign.slot_s
    segments["weight"] = jobs.weight[order]
    segments["is_running"][[number_of[job] for job, own in jobs.extras.items() if own.running]] = True

    # One array lists each segment's parents and then its children. So in `ends`, entry 2k is where segment k's parents
    # begin, 2k + 1 where its children begin, and 2k + 2 where they end.
    relatives = list(chain.from_iterable(zip(parents_of, children_of, strict=True)))
    ends = np.cumsum([0] + [len(group) for group in relatives])
    segments["first_parent"] = ends[:-1:2]
    segments["first_child"] = ends[1::2]
    segments["end_child"] = ends[2::2]
    # A mode's last start is the job's fixed start if it has one, and otherwise the horizon.
    is_fixed = fastest["last_start"] < campaign.slots
    segments["earliest"] = np.where(is_fixed, fastest["last_start"], campaign.release_slots[order])
    segments["due"] = np.minimum(segments["deadline"], np.where(is_fixed, segments["earliest"] + longest, np.inf))
    _propagate_earliest_and_due(segments, fastest["last_start"].tolist(), parents_of, campaign.slots, epsilon)
    _price_lateness(segments, campaign, number_of, parents_of, epsilon)
    return Work(order, segments, np.fromiter(chain.from_iterable(relatives), np.int64), modes, points, needs, claims)


def _order_jobs(campaign: Campaign, children: list[list[int]]) -> Ints:
    """Sort the jobs topologically: parents first, and otherwise by release and then by row."""
    release_s = campaign.jobs.release_s.tolist()
    waiting_for = [len(set(parents)) for parents in campaign.jobs.after]
    ready = sorted((release_s[job], job) for job, count in enumerate(waiting_for) if count == 0)
    order = []
    while ready:
        _, job = heapq.heappop(ready)
        order.append(job)
        for child in children[job]:
            waiting_for[child] -= 1
            if waiting_for[child] == 0:
                heapq.heappush(ready, (release_s[child], child))
    return np.array(order, dtype=np.int64)


def _note_sharing(campaign: Campaign, machines: Machines, modes: Array, needs: Ints) -> None:
    """Mark, in place, the modes that leave room on a node for another segment.

    Each pool also gets the most segments that can share a node, and whether cores or memory bandwidth must be counted.
    """
    for index, pool in enumerate(machines.pools):
        in_pool = modes["pool"] == index
        if not in_pool.any():
            continue
        pool_needs = needs[np.unique(modes["need"][in_pool])]
        capacity = np.array([machines.nodes["capacity"][pool.first_node, GPUS], pool.cores, pool.bandwidth])
        # A mode can share a node if its need and the least of each resource that any mode needs fit there together.
        modes["shares"][in_pool] = (needs + pool_needs.min(axis=0) <= capacity).all(axis=1)[modes["need"][in_pool]]
        # So can one that fits beside the GPUs which others take, since only shared nodes have their GPUs counted.
        members = machines.node_order[pool.first_node : pool.end_node].tolist()
        if taken := [gpus[gpus > 0].min() for gpus in map(campaign.taken_gpus.get, members) if gpus is not None]:
            modes["shares"][in_pool] |= needs[modes["need"][in_pool], GPUS] + min(taken) <= capacity[GPUS]
        # Whether the kernels must count more than GPUs here.
        pool.counts_more = pool_needs[:, CORES].any() or pool.bandwidth < UNLIMITED_BYTES
        # A node holds at most as many GPU jobs as its GPUs allow, plus as many other jobs as its cores allow.
        for resource, counted in ((GPUS, pool_needs[:, GPUS] > 0), (CORES, pool_needs[:, GPUS] == 0)):
            if counted.any() and modes["shares"][in_pool].any():
                pool.most_tenants += capacity[resource] // pool_needs[counted, resource].min()


def _propagate_earliest_and_due(
    segments: Array, last_starts: list[int], parents_of: list[list[int]], slots: int, epsilon: float
) -> None:
    """Propagate releases forward and deadlines backward along the precedences, assuming top speed."""
    length = segments["least_length"].tolist()
    earliest, due = segments["earliest"].tolist(), segments["due"].clip(max=slots).tolist()
    for number, parents in enumerate(parents_of):
        for parent in parents:
            earliest[number] = max(earliest[number], earliest[parent] + max(math.ceil(length[parent] - epsilon), 1))
    for number in reversed(range(len(segments))):
        for parent in parents_of[number]:
            due[parent] = min(due[parent], last_starts[number], math.floor(due[number] - length[number] + epsilon))
    segments["earliest"] = [min(slot, slots) for slot in earliest]
    # A due time of -1 stands for any time before the campaign's start.
    segments["due"] = [max(finish, -1) for finish in due]


def _price_lateness(
    segments: Array, campaign: Campaign, number_of: list[int], parents_of: list[list[int]], epsilon: float
) -> None:
    """Fill in the charges for lateness, and propagate the times at which they begin backward along the precedences."""
    segments["late_after"] = np.inf
    for job, own in campaign.jobs.extras.items():
        if charge := own.lateness_charge:
            segments["late_after"][number_of[job]] = charge.after_s / campaign.slot_s
            segments["late_cost"][number_of[job]] = charge.cost_per_s * campaign.slot_s
    length, free_due = segments["least_length"].tolist(), segments["late_after"].tolist()
    for number in reversed(range(len(segments))):
        for parent in parents_of[number] if free_due[number] < math.inf else ():
            free_due[parent] = min(free_due[parent], math.floor(free_due[number] - length[number] + epsilon))
    segments["free_due"] = np.maximum(free_due, -1)

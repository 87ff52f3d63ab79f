"""The *scope* of a MILP with levers: the jobs, nodes and slots that it may change, and how large it may be.

The full model's scope is everything. Fix-and-optimise draws small ones. This module does not import Pyomo.
"""

import math
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.usage import Lever, unsupported
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.modes import Mode
from pulseplan.models.replay.segments import Segment, segments_of
from pulseplan.solvers.milp.params import LEVER_MODEL
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated


class Scope(NamedTuple):
    """The freed jobs with their time windows, and the nodes that they may use."""

    windows: dict[int, range]  # the slots of each job
    nodes: list[list[int]]  # by pool

    @property
    def slots(self) -> range:
        """The range of slots that covers every window."""
        return range(min(own.start for own in self.windows.values()), max(own.stop for own in self.windows.values()))

    def modes(self, campaign: Campaign, job: int) -> list[Mode]:
        """Return the job's modes for which the scope has enough nodes."""
        return [mode for mode in campaign.modes[job] if mode.width <= len(self.nodes[mode.pool])]

    def count_binaries(self, campaign: Campaign, most: float) -> int:
        """Estimate the model's number of binary variables. Counting ends once there are more than `most`."""
        node_slots = sum(map(len, self.nodes)) * len(self.slots)
        count = node_slots if Lever.FANS in campaign.levers else 0
        for job, window in self.windows.items():
            modes = self.modes(campaign, job)
            node_count = sum(len(self.nodes[pool]) for pool in {mode.pool for mode in modes})
            # In each slot a job has a binary for each node and for each operating point of each mode.
            count += len(window) * (node_count + sum(len(mode.points.speed) for mode in modes))
            if count > most:
                break
        return count


def full_scope(campaign: Campaign, best: Evaluated | None, *, on_time: bool) -> Scope:
    """Return the scope of the full model: every job on every node.

    With `on_time`, each window ends at the job's deadline. For a makespan, an on-time `best` limits the windows too.
    """
    finish_by_s = campaign.jobs.deadline_s if on_time else np.full(len(campaign.jobs), np.inf)
    if campaign.objective == "makespan" and best and best.is_on_time:
        finish_by_s = finish_by_s.clip(max=best.replay.value)
    # Each window's exclusive end. A finish within half the tolerance past a slot boundary gains no slot.
    ends = np.ceil(
        (finish_by_s.clip(max=campaign.horizon_s) + TOLERANCE / 2) / campaign.slot_s - TOLERANCE / campaign.slot_s
    )
    windows = {
        job: range(first, max(int(end), first))
        for job, (first, end) in enumerate(zip(campaign.release_slots.tolist(), ends, strict=True))
    }
    return Scope(windows, [members.tolist() for members in campaign.cluster.pools.values()])


def most_binaries(iterations: int | None) -> int:
    """Return the most binary variables that the full model may have under this budget of iterations."""
    if not iterations:
        return LEVER_MODEL.most_binaries
    return min(LEVER_MODEL.most_binaries, LEVER_MODEL.binaries_per_iteration * iterations)


def is_worth_proving(campaign: Campaign, stop: Stop) -> bool:
    """Return whether the solver `auto` should run the exact search, which is only where HiGHS is likely to finish."""
    most = LEVER_MODEL.auto_share * most_binaries(stop.iterations)
    if unsupported(campaign.levers, "solver milp") or stop.remaining_s < LEVER_MODEL.least_auto_s:
        return False
    if len(campaign.jobs) > most:
        return False
    return full_scope(campaign, None, on_time=True).count_binaries(campaign, most) <= most


def draw_neighbourhood(campaign: Campaign, best: Evaluated, rng: np.random.Generator, most_binary_count: int) -> Scope:
    """Draw a neighbourhood of `best` for fix-and-optimise.

    It holds one job (often a late one), some that start near it, their nodes and a few more. It shrinks until its model
    has no more than `most_binary_count` binary variables, or can shrink no further.
    """
    segments: dict[int, list[Segment]] = {}
    for segment in segments_of(campaign, best.schedule):
        segments.setdefault(segment.job, []).append(segment)
    starts, ends = (best.replay.jobs[name].to_numpy() / campaign.slot_s for name in ("start_s", "finish_s"))
    late = np.flatnonzero(best.replay.jobs["lateness_s"] > 0)
    if len(late) and rng.random() < LEVER_MODEL.late_seed_chance:
        seed_job = int(rng.choice(late))
    else:
        seed_job = int(rng.integers(len(starts)))
    if campaign.objective == "makespan" and rng.random() < LEVER_MODEL.last_seed_chance:
        seed_job = int(ends.argmax())
    # Noise of about the seed job's length makes the choice of its neighbours vary.
    distances = np.abs(starts - starts[seed_job]) + rng.exponential(ends[seed_job] - starts[seed_job] + 1, len(starts))
    jobs = list(dict.fromkeys([seed_job, *np.argsort(distances)[: rng.integers(LEVER_MODEL.most_freed_jobs)].tolist()]))
    # How far each job's window extends on either side of its present slots.
    reach_slots = math.ceil(rng.uniform(2, 2 * (ends[seed_job] - starts[seed_job]) + 12))
    while True:
        windows = {job: _window(campaign, job, jobs, starts.tolist(), ends.tolist(), reach_slots) for job in jobs}
        used = {node for job in jobs for segment in segments[job] for node in segment.nodes}
        nodes = []
        for pool, members in enumerate(campaign.cluster.pools.values()):
            widest = max((each.width for job in jobs for each in campaign.modes[job] if each.pool == pool), default=0)
            own = [node for node in members.tolist() if node in used]
            others = rng.permutation(members).tolist()
            # Besides the nodes in use, take a few at random, and at least enough for the widest mode.
            spare = max(widest - len(own), LEVER_MODEL.spare_nodes) if widest else 0
            nodes.append(own + [node for node in others if node not in used][:spare])
        scope = Scope(windows, nodes)
        is_smallest = len(jobs) == 1 and reach_slots == 1
        if scope.count_binaries(campaign, most_binary_count) <= most_binary_count or is_smallest:
            return scope
        jobs = jobs[: max(len(jobs) - 1, 1)]
        reach_slots = max(reach_slots // 2, 1)


def _window(
    campaign: Campaign, job: int, freed: list[int], starts: list[float], ends: list[float], reach_slots: int
) -> range:
    """Return the job's slots widened by `reach_slots`, within its release and its fixed parents and children."""
    # `jobs.after` has each job's parents. `starts` and `ends` are by job, in slots.
    parents = [math.ceil(ends[parent] - 1e-9) for parent in campaign.jobs.after[job] if parent not in freed]
    children = [round(starts[at]) for at, own in enumerate(campaign.jobs.after) if job in own and at not in freed]
    first = max(round(starts[job]) - reach_slots, campaign.release_slots.item(job), *parents)
    return range(first, min(math.ceil(ends[job]) + reach_slots, campaign.slots, *children))

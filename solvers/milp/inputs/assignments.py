"""Assignments, the form in which the MILP searches hold a schedule, and conversions between the two."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.solvers.milp.inputs.modes import MilpMode


class Assignment(NamedTuple):
    """Where and how one job runs: its mode, its nodes, its first slot and its clock in each slot."""

    job: int
    mode: MilpMode
    nodes: tuple[int, ...]
    first: int  # slot
    levels: Ints  # for each slot, an index into the mode's clocks
    last_share: float  # how much of its last slot it uses

    @classmethod
    def until_done(
        cls, job: int, mode: MilpMode, nodes: tuple[int, ...], first: int, levels: Ints, slot_s: float
    ) -> Self:
        """Build an assignment from `levels`, dropping any slots after the job's work is done."""
        speed = mode.speed[levels]
        # `work_slots` is the job's run time at speed 1, in slots.
        # For each slot: the work left at its start, in slots at its own speed. The job ends where that is at most 1.
        slots_to_finish = (mode.work_slots - np.cumsum(speed) + speed) / speed
        count = min(int((slots_to_finish > 1 + TOLERANCE / slot_s).sum()) + 1, len(levels))
        return cls(job, mode, nodes, first, levels[:count], min(float(slots_to_finish[count - 1]), 1.0))

    @property
    def end(self) -> int:
        """The slot after its last one."""
        return self.first + len(self.levels)

    @property
    def finish_slots(self) -> float:
        """The instant of its finish, in slots."""
        return self.end - 1 + self.last_share

    @property
    def slot_shares(self) -> Floats:
        """How much of each of its slots it uses."""
        return np.append(np.ones(len(self.levels) - 1), self.last_share)


def to_schedule(campaign: Campaign, assignments: Iterable[Assignment]) -> Schedule:
    """Return the schedule of these assignments, with consecutive slots at one clock merged into a pulse."""
    rows = []
    for assignment in sorted(assignments, key=lambda assignment: assignment.job):
        hosts = hostlist.fold(campaign.cluster.nodes.names[node] for node in sorted(assignment.nodes))
        slot = assignment.first
        for level, pulse in groupby(assignment.levels.tolist()):
            end = slot + len(list(pulse))
            times_s = slot * campaign.slot_s, end * campaign.slot_s
            rows.append((campaign.jobs.ids[assignment.job], hosts, *times_s, assignment.mode.clocks_mhz[level]))
            slot = end
    return Schedule.from_frame(pd.DataFrame(rows, columns=list(PULSE_COLUMNS)))


def to_assignments(campaign: Campaign, modes: list[list[MilpMode]], schedule: Schedule) -> list[Assignment]:
    """Return the assignments of a valid schedule, in the order of the jobs.

    A clock that the mode has dropped as dominated is replaced by the least-power one that is at least as fast.
    """
    cluster, slot_s = campaign.cluster, campaign.slot_s
    pulses: list[list[tuple[float, float, float, str]]] = [[] for _ in campaign.jobs.ids]
    for job_id, hosts, start_s, end_s, clock_mhz in schedule.pulses[list(PULSE_COLUMNS)].itertuples(index=False):
        pulses[campaign.jobs.index_of[job_id]].append((start_s, end_s, clock_mhz, hosts))
    assignments = []
    for job, own in enumerate(map(sorted, pulses)):
        first_start_s, _, _, hosts = own[0]
        nodes = tuple(sorted(cluster.nodes.index_of[name] for name in hostlist.expand(hosts)))
        # Without levers a job has one width and one segment, so its first node decides its mode.
        mode = next(mode for mode in modes[job] if nodes[0] in mode.pool.nodes)
        node_type = cluster.node_types[cluster.nodes.type[nodes[0]]]
        speed = campaign.apps[campaign.jobs.app[job]][node_type.name].speed
        levels: list[int] = []
        for start_s, end_s, clock_mhz, _ in own:
            as_fast = mode.speed >= speed[np.abs(node_type.clocks_mhz - clock_mhz).argmin()]
            same = np.isclose(mode.clocks_mhz, clock_mhz)
            level = same.argmax() if same.any() else np.where(as_fast, mode.gpu_w, np.inf).argmin()
            # A pulse may last far beyond the job's finish, so its length is capped. `until_done` drops the rest.
            levels += [int(level)] * min(round((end_s - start_s) / slot_s), campaign.slots)
        assignments.append(
            Assignment.until_done(job, mode, nodes, round(first_start_s / slot_s), np.array(levels), slot_s)
        )
    return assignments

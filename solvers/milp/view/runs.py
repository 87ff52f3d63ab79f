"""A job's run as one record, and conversions between runs and schedules."""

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
from pulseplan.solvers.milp.view.pools import Fit


class Run(NamedTuple):
    """Where and how one job runs: its mode, its nodes, its first slot and its clock in each slot."""

    job: int
    fit: Fit
    nodes: tuple[int, ...]
    first: int
    levels: Ints  # for each slot, an index into the fit's clocks
    last_share: float  # how much of its last slot it uses

    @classmethod
    def until_done(cls, job: int, fit: Fit, nodes: tuple[int, ...], first: int, levels: Ints, slot_s: float) -> Self:
        """Build a run from `levels`, dropping any slots after the job's work is done."""
        speed = fit.speed[levels]
        needed = (fit.work_slots - np.cumsum(speed) + speed) / speed
        count = min(int((needed > 1 + TOLERANCE / slot_s).sum()) + 1, len(levels))
        return cls(job, fit, nodes, first, levels[:count], min(float(needed[count - 1]), 1.0))

    @property
    def end(self) -> int:
        """The slot after its last one."""
        return self.first + len(self.levels)

    @property
    def finish_slots(self) -> float:
        """The instant of its finish, in slots."""
        return self.end - 1 + self.last_share

    @property
    def shares(self) -> Floats:
        """How much of each of its slots it uses."""
        return np.append(np.ones(len(self.levels) - 1), self.last_share)


def to_schedule(campaign: Campaign, runs: Iterable[Run]) -> Schedule:
    """Return the schedule of these runs, with consecutive slots at one clock merged into a pulse."""
    rows = []
    for run in sorted(runs, key=lambda run: run.job):
        hosts, slot = hostlist.fold(campaign.cluster.nodes.names[node] for node in sorted(run.nodes)), run.first
        for level, pulse in groupby(run.levels.tolist()):
            end = slot + len(list(pulse))
            times_s = slot * campaign.slot_s, end * campaign.slot_s
            rows.append((campaign.jobs.ids[run.job], hosts, *times_s, run.fit.clocks_mhz[level]))
            slot = end
    return Schedule.from_frame(pd.DataFrame(rows, columns=list(PULSE_COLUMNS)))


def to_runs(campaign: Campaign, fits: list[list[Fit]], schedule: Schedule) -> list[Run]:
    """Return the runs of a valid schedule, in the order of the jobs.

    A clock that the mode has dropped as dominated is replaced by the least-power one that is at least as fast.
    """
    cluster, slot_s = campaign.cluster, campaign.slot_s
    pulses: list[list[tuple[float, float, float, str]]] = [[] for _ in campaign.jobs.ids]
    for job_id, hosts, start_s, end_s, clock_mhz in schedule.pulses[list(PULSE_COLUMNS)].itertuples(index=False):
        pulses[campaign.jobs.index_of[job_id]].append((start_s, end_s, clock_mhz, hosts))
    runs = []
    for job, own in enumerate(map(sorted, pulses)):
        nodes = tuple(sorted(cluster.nodes.index_of[name] for name in hostlist.expand(own[0][3])))
        fit = next(fit for fit in fits[job] if nodes[0] in fit.pool.nodes)
        node_type = cluster.node_types[cluster.nodes.type[nodes[0]]]
        speed = campaign.apps[campaign.jobs.app[job]][node_type.name].speed
        levels: list[int] = []
        for start_s, end_s, clock_mhz, _ in own:
            as_fast = fit.speed >= speed[np.abs(node_type.clocks_mhz - clock_mhz).argmin()]
            same = np.isclose(fit.clocks_mhz, clock_mhz)
            level = same.argmax() if same.any() else np.where(as_fast, fit.gpu_w, np.inf).argmin()
            levels += [int(level)] * min(round((end_s - start_s) / slot_s), campaign.slots)
        runs.append(Run.until_done(job, fit, nodes, round(own[0][0] / slot_s), np.array(levels), slot_s))
    return runs

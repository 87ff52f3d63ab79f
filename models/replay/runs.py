"""Each batch job of a valid plan as one record, with those that it must wait for. Most jobs are one batch job."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import NodeType
from pulseplan.models.jobs import AppCurve, Jobs
from pulseplan.models.replay import Replay
from pulseplan.models.replay.legs import Leg, legs_of
from pulseplan.models.walltime import LONGEST_S, USUAL_ALLOWANCE, allowance, within_limit_s

SEGMENT_OF = "segment_of"  # a column of the jobs table, with cells like "2 of 3: ID"


class Run(NamedTuple):
    """One batch job of a valid plan: a whole job, one of its segments, or its part at one site."""

    number: int  # in the order of the jobs, and of each job's segments or parts
    job: int
    id: str
    leg: Leg
    nodes: list[str]
    pulses: list[tuple[float, float, float]]  # start, end and clock
    follows: list[int]  # the runs before it on its GPUs or cores
    needs: list[int]  # the runs that must succeed first
    whole_id: str  # of the job that it is a segment of, if it is one
    segment: int  # from 0
    is_timed: bool  # whether it is told to checkpoint after its planned time

    @property
    def start_s(self) -> float:
        """The planned start."""
        return self.leg.beats[0].start_s

    @property
    def finish_s(self) -> float:
        """The instant at which it is planned to stop."""
        return self.leg.end_s

    @property
    def is_resumed(self) -> bool:
        """Whether it starts from an earlier segment's checkpoint."""
        return self.segment > 0

    def node_type(self, campaign: Campaign) -> NodeType:
        """Return the type of its nodes."""
        return campaign.cluster.node_types[campaign.cluster.nodes.type.item(self.leg.nodes[0])]

    def curve(self, campaign: Campaign) -> AppCurve:
        """Return its app's speed and watts on its node type."""
        return campaign.apps[campaign.jobs.app[self.job]][self.node_type(campaign).name]

    @property
    def planned_s(self) -> float:
        """The planned run time."""
        return self.finish_s - self.start_s

    def whole_work_s(self, campaign: Campaign) -> float:
        """Return the run time of all its job's segments together, at speed 1 and this width."""
        runtime_s = campaign.jobs.runtime_on(self.node_type(campaign).name).item(self.job)
        return self.leg.share * runtime_s / campaign.jobs.extras_of(self.job).speed_up(len(self.nodes))

    def work_s(self, campaign: Campaign) -> float:
        """Return the work that its pulses do, in seconds at speed 1, with any restart and change of variant."""
        clocks_mhz, curves = self.node_type(campaign).clocks_mhz, self.curve(campaign).strategies
        return float(
            sum(
                (min(beat.end_s, self.finish_s) - beat.start_s)
                * curves[beat.variant].speed[np.abs(clocks_mhz - beat.clock_mhz).argmin()]
                for beat in self.leg.beats
            )
        )

    def covered_s(self, campaign: Campaign, margin: float | None) -> float:
        """Return the longest run at the planned pace that its wall time must cover.

        That is the user's own limit, stretched by the planned slowdown, or without one twice the planned time. A
        `margin`, as a share of the planned time, takes the place of the doubling. A job's last segment makes up for the
        error of all of them, while the others are told when to stop.
        """
        own_limit = None if self.is_timed else allowance(campaign, self.job)
        whole_s = self.planned_s
        if self.leg.segment and not self.is_timed:
            whole_s *= self.whole_work_s(campaign) / self.work_s(campaign)
        wanted_s = [] if margin is None else [self.planned_s * (1 + margin)]
        if own_limit is not None:
            wanted_s.append(self.planned_s + (own_limit - 1) * whole_s)
            wanted_s.append(self.leg.share * min(campaign.jobs.time_limit_s.item(self.job), LONGEST_S))
        return max(wanted_s, default=self.planned_s + (USUAL_ALLOWANCE - 1) * whole_s)

    def walltime_s(self, campaign: Campaign, margin: float | None, margin_s: float) -> int:
        """Return the wall time to ask for where no controller slows the job further or makes it wait.

        It is `covered_s` plus `margin_s`, within the site's limit.
        """
        limit_s = campaign.cluster.sites[self.leg.site].max_walltime_s
        return within_limit_s(self.covered_s(campaign, margin) + margin_s, self.planned_s, limit_s)


def pulses_by_job(replay: Replay) -> dict[str, tuple[str, list[tuple[float, float, float]]]]:
    """Return each job's host list and the pulses in which it runs, as (start, end, clock) in order of time."""
    found: dict[str, tuple[str, list[tuple[float, float, float]]]] = {}
    rows = replay.pulses[replay.pulses["gpu_w"].notna()].sort_values("start_s")
    for job, hosts, start_s, end_s, clock_mhz in rows[["job", "nodes", "start_s", "end_s", "clock_mhz"]].to_numpy():
        found.setdefault(job, (hosts, []))[1].append((float(start_s), float(end_s), float(clock_mhz)))
    return found


def runs_of(campaign: Campaign, replay: Replay) -> list[Run]:
    """List the batch jobs of a valid plan in order of start, each with those that it must wait for.

    A run takes the GPUs that have been free the longest, so that runs which share a node can overlap.
    """
    jobs, cluster, legs = campaign.jobs, campaign.cluster, legs_of(campaign, replay.schedule)
    ids = _ids(campaign, legs)
    final_runs: dict[int, list[int]] = defaultdict(list)  # by job: the runs that complete it
    for number, leg in enumerate(legs):
        if leg.is_last:
            final_runs[leg.job].append(number)
    last_on: dict[tuple[int, str], list[tuple[float, int]]] = defaultdict(list)  # a finish and its run, for each unit
    runs, segments = [], segments_among(jobs)
    for number, leg in sorted(enumerate(legs), key=lambda each: each[1].beats[0].start_s):
        follows = set()
        for node in leg.nodes:
            node_type = cluster.node_types[cluster.nodes.type[node]]
            for unit, taken in (("gpus", jobs.gpus_per_node.item(leg.job)), ("cores", jobs.cores.item(leg.job))):
                used = sorted(last_on[node, unit])
                reused = max(taken - (getattr(node_type, unit) - len(used)), 0)
                follows |= {other for _, other in used[:reused]}
                last_on[node, unit] = used[reused:] + [(leg.end_s, number)] * taken
        needs = [number - 1] if leg.segment else [last for parent in jobs.after[leg.job] for last in final_runs[parent]]
        names = [cluster.nodes.names[node] for node in sorted(leg.nodes)]
        pulses = [(beat.start_s, beat.end_s, beat.clock_mhz) for beat in leg.beats]
        place = segments.get(leg.job, (jobs.ids[leg.job], leg.segment, not leg.is_last))
        runs.append(Run(number, leg.job, ids[number], leg, names, pulses, sorted(follows - set(needs)), needs, *place))
    return runs


def segments_among(jobs: Jobs) -> dict[int, tuple[str, int, bool]]:
    """Find the jobs that a replan has made out of segments.

    The result maps each one's index to the whole job's id, the segment's number from 0, and whether more follow.
    """
    cells = jobs.other_columns[SEGMENT_OF].fillna("") if SEGMENT_OF in jobs.other_columns else ()
    matches = {job: re.fullmatch(r"(\d{1,9}) of (\d{1,9}): (.+)", str(cell), re.S) for job, cell in enumerate(cells)}
    return {job: (each[3], int(each[1]) - 1, each[1] != each[2]) for job, each in matches.items() if each}


def _ids(campaign: Campaign, legs: list[Leg]) -> list[str]:
    """A unique id for each segment: its job's, with the site or the segment's number added if the job has several."""
    counts = Counter(leg.job for leg in legs)
    taken = set(campaign.jobs.ids)
    ids = []
    for leg in legs:
        name = campaign.jobs.ids[leg.job]
        is_part = campaign.jobs.extras_of(leg.job).is_divisible
        while counts[leg.job] > 1 and name in taken:
            name += f".{campaign.cluster.sites[leg.site].name if is_part else leg.segment + 1}"
        taken.add(name)
        ids.append(name)
    return ids

"""Each batch job of a valid plan as one record, with those that it must wait for. Most jobs are one batch job."""

import math
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import NodeType
from pulseplan.models.jobs import AppCurve, Jobs
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import Replay
from pulseplan.models.replay.legs import Leg, legs_of

MARGIN, MARGIN_S = 0.15, 120.0  # of a wall time: a share of the planned time, and seconds on top
SEGMENT_OF = "segment_of"  # a column of the jobs table, with cells like "2 of 3: ID"


class Run(NamedTuple):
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
        return self.leg.beats[0].start_s

    @property
    def finish_s(self) -> float:
        return self.leg.end_s

    @property
    def is_resumed(self) -> bool:
        return self.segment > 0

    def node_type(self, campaign: Campaign) -> NodeType:
        return campaign.cluster.node_types[campaign.cluster.nodes.type.item(self.leg.nodes[0])]

    def curve(self, campaign: Campaign) -> AppCurve:
        return campaign.apps[campaign.jobs.app[self.job]][self.node_type(campaign).name]

    def walltime_s(self, campaign: Campaign, margin: float, margin_s: float) -> int:
        """In whole minutes, as Slurm counts it, and within the queue's limit."""
        wanted_s = (self.finish_s - self.start_s) * (1 + margin) + margin_s
        limit_s = campaign.cluster.sites[self.leg.site].max_walltime_s
        return 60 * max(math.floor(min(math.ceil((wanted_s - TOLERANCE) / 60), limit_s / 60)), 1)


def pulses_by_job(replay: Replay) -> dict[str, tuple[str, list[tuple[float, float, float]]]]:
    """Each job's host list and the pulses in which it runs, in order."""
    found: dict[str, tuple[str, list[tuple[float, float, float]]]] = {}
    rows = replay.pulses[replay.pulses["gpu_w"].notna()].sort_values("start_s")
    for job, hosts, start_s, end_s, clock_mhz in rows[["job", "nodes", "start_s", "end_s", "clock_mhz"]].to_numpy():
        found.setdefault(job, (hosts, []))[1].append((float(start_s), float(end_s), float(clock_mhz)))
    return found


def runs_of(campaign: Campaign, replay: Replay) -> list[Run]:
    """In order of start. A run takes the GPUs that have been free the longest, so those that share a node overlap."""
    jobs, cluster, legs = campaign.jobs, campaign.cluster, legs_of(campaign, replay.schedule)
    ids, lasts = _ids(campaign, legs), defaultdict[int, list[int]](list)
    for number, leg in enumerate(legs):
        lasts[leg.job] += [number] * leg.is_last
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
        needs = [number - 1] if leg.segment else [last for parent in jobs.after[leg.job] for last in lasts[parent]]
        names = [cluster.nodes.names[node] for node in sorted(leg.nodes)]
        pulses = [(beat.start_s, beat.end_s, beat.clock_mhz) for beat in leg.beats]
        place = segments.get(leg.job, (jobs.ids[leg.job], leg.segment, not leg.is_last))
        runs.append(Run(number, leg.job, ids[number], leg, names, pulses, sorted(follows - set(needs)), needs, *place))
    return runs


def segments_among(jobs: Jobs) -> dict[int, tuple[str, int, bool]]:
    """The jobs that a replan has made of segments: the whole job's id, the number from 0, and whether more follow."""
    cells = jobs.other_columns[SEGMENT_OF].fillna("") if SEGMENT_OF in jobs.other_columns else ()
    matches = {job: re.fullmatch(r"(\d{1,9}) of (\d{1,9}): (.+)", str(cell), re.S) for job, cell in enumerate(cells)}
    return {job: (each[3], int(each[1]) - 1, each[1] != each[2]) for job, each in matches.items() if each}


def _ids(campaign: Campaign, legs: list[Leg]) -> list[str]:
    counts, taken, ids = Counter(leg.job for leg in legs), set(campaign.jobs.ids), []
    for leg in legs:
        name = campaign.jobs.ids[leg.job]
        is_part = campaign.jobs.extras_of(leg.job).is_divisible
        while counts[leg.job] > 1 and name in taken:
            name += f".{campaign.cluster.sites[leg.site].name if is_part else leg.segment + 1}"
        taken.add(name)
        ids.append(name)
    return ids

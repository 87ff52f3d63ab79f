"""Each job of a valid plan as one record, with the jobs that it must wait for."""

import math
from collections import defaultdict
from typing import NamedTuple

from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import Replay


class Run(NamedTuple):
    job: int
    nodes: list[str]
    start_s: float
    finish_s: float
    pulses: list[tuple[float, float, float]]  # start, end and clock
    follows: list[int]  # the jobs before it on its GPUs

    def walltime_s(self, margin: float, margin_s: float) -> int:
        """In whole minutes, as Slurm counts it."""
        return 60 * max(math.ceil(((self.finish_s - self.start_s) * (1 + margin) + margin_s - TOLERANCE) / 60), 1)


def pulses_by_job(replay: Replay) -> dict[str, tuple[str, list[tuple[float, float, float]]]]:
    """Each job's host list and the pulses in which it runs, in order."""
    found: dict[str, tuple[str, list[tuple[float, float, float]]]] = {}
    rows = replay.pulses[replay.pulses["gpu_w"].notna()].sort_values("start_s")
    for job, hosts, start_s, end_s, clock_mhz in rows[["job", "nodes", "start_s", "end_s", "clock_mhz"]].to_numpy():
        found.setdefault(job, (hosts, []))[1].append((float(start_s), float(end_s), float(clock_mhz)))
    return found


def runs_of(campaign: Campaign, replay: Replay) -> list[Run]:
    """In order of start. A job takes the GPUs that have been free the longest, so those that share a node overlap."""
    jobs, nodes, pulses = campaign.jobs, campaign.cluster.nodes, pulses_by_job(replay)
    starts_s, finishes_s = replay.jobs["start_s"].tolist(), replay.jobs["finish_s"].tolist()
    last_on: dict[str, list[tuple[float, int]]] = defaultdict(list)  # for each GPU that was used: a finish and its job
    runs = []
    for job in sorted(range(len(jobs)), key=starts_s.__getitem__):
        hosts, own = pulses[jobs.ids[job]]
        names, gpus, follows = (
            sorted(hostlist.expand(hosts), key=nodes.index_of.__getitem__),
            int(jobs.gpus_per_node[job]),
            set(),
        )
        for name in names:
            used = sorted(last_on[name])
            reused = max(gpus - (nodes.gpus[nodes.index_of[name]] - len(used)), 0)
            follows |= {other for _, other in used[:reused]}
            last_on[name] = used[reused:] + [(finishes_s[job], job)] * gpus
        runs.append(Run(job, names, starts_s[job], finishes_s[job], own, sorted(follows - set(jobs.after[job]))))
    return runs

"""The course that a job takes once it has started: the clocks that its agent sets, and the work done at them."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.replay import Replay, replay
from pulseplan.models.replay.batch_jobs import pulses_by_job, segments_among
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule

Pulse = tuple[float, float, float]  # start, end and clock


@dataclass(frozen=True)
class Course:
    """A job's planned nodes and pulses, from which its work between any two times can be computed.

    Pulses hold by the wall clock. The first clock also holds before its pulse, and the highest after the last pulse.
    Where the agent has logged the clocks that the job really got, those take the place of the pulses.
    """

    nodes: tuple[str, ...]
    node_type: str
    pulses: list[Pulse]
    finish_s: float
    runtime_s: float
    speed_at: dict[float, float]  # by clock
    is_timed: bool  # a segment that is told to checkpoint after its planned time
    switches: list[tuple[float, float]] = field(default_factory=list)  # as logged: from when, and which clock
    logged_until_s: float = -math.inf

    @property
    def start_s(self) -> float:
        return self.pulses[0][0]

    def between(self, start_s: float, end_s: float) -> list[Pulse]:
        """Return the pulses that the job has if it runs from `start_s` to `end_s`."""
        coming = [pulse for pulse in self.pulses if pulse[1] > self.logged_until_s]
        ends_s = [*(time_s for time_s, _ in self.switches[1:]), self.logged_until_s] if self.switches else []
        ends_s += [*(pulse[1] for pulse in coming), math.inf]
        clocks_mhz = [*(mhz for _, mhz in self.switches), *(pulse[2] for pulse in coming)]
        clocks_mhz.append(max(pulse[2] for pulse in self.pulses))
        edges = zip([-math.inf, *ends_s], ends_s, clocks_mhz, strict=False)
        return [(max(a, start_s), min(b, end_s), mhz) for a, b, mhz in edges if max(a, start_s) < min(b, end_s)]

    def work_s(self, start_s: float, end_s: float) -> float:
        """Return the work that the job does between these times, in seconds at speed 1."""
        return sum((b - a) * self.speed_at[mhz] for a, b, mhz in self.between(start_s, end_s))

    def steady_mhz(self, start_s: float, end_s: float) -> float:
        """Return the slowest of its clocks that, held between these times, does no less work than its pulses would."""
        least = self.work_s(start_s, end_s) / (end_s - start_s) * (1 - 1e-9)
        return min((speed, mhz) for *_, mhz in self.pulses if (speed := self.speed_at[mhz]) >= least)[1]

    def done_at_s(self, start_s: float, work_s: float) -> float:
        """Return the time at which the job has done `work_s` of work, counting from `start_s`."""
        for a, b, mhz in self.between(start_s, math.inf):
            if (end_s := a + work_s / self.speed_at[mhz]) <= b + 1e-7:
                return min(end_s, b)
            work_s -= (b - a) * self.speed_at[mhz]
        raise AssertionError("the last clock holds for ever")


class Attempt(NamedTuple):
    """When and where a job ran."""

    nodes: tuple[str, ...]
    start_s: float
    end_s: float


def courses_of(campaign: Campaign, schedule: Schedule, shift_s: float) -> list[Course]:
    """Return each job's course, delayed by `shift_s`. The schedule may break limits, but must finish every job."""
    planned, jobs, cluster = replay(campaign, schedule), campaign.jobs, campaign.cluster
    pulses, courses = pulses_by_job(planned), []
    timed = {job for job, (*_, is_timed) in segments_among(jobs).items() if is_timed}
    for job, finish_s in enumerate(planned.jobs["finish_s"].tolist()):
        if math.isnan(finish_s):
            raise InputError(
                f"the schedule does not finish job {jobs.ids[job]!r}; give the campaign as it was planned, and any new "
                "jobs in a table of their own"
            )
        hosts, own = pulses[jobs.ids[job]]
        nodes = tuple(hostlist.expand(hosts))
        node_type = cluster.node_types[cluster.nodes.type[cluster.nodes.index_of[nodes[0]]]]
        speeds = campaign.apps[jobs.app[job]][node_type.name].speed
        clocks_mhz = {*node_type.clocks_mhz.tolist(), *(mhz for *_, mhz in own)}
        speed_at = {mhz: float(speeds[np.abs(node_type.clocks_mhz - mhz).argmin()]) for mhz in clocks_mhz}
        shifted = [(a + shift_s, b + shift_s, mhz) for a, b, mhz in own]
        runtime_s = float(jobs.runtime_on(node_type.name)[job])
        courses.append(Course(nodes, node_type.name, shifted, finish_s + shift_s, runtime_s, speed_at, job in timed))
    return courses


def nodes_used(campaign: Campaign, job: int, course: Course, reported: tuple[str, ...]) -> tuple[str, ...]:
    """Return the nodes on which a job ran: the reported ones, or the planned ones if none are reported.

    Reported nodes are refused unless they are as many as planned, and of the planned site and type.
    """
    nodes, job_id = campaign.cluster.nodes, campaign.jobs.ids[job]
    for name in reported:
        if name not in nodes.index_of:
            raise InputError(
                f"job {job_id!r} ran on {name!r}, which is not in the campaign; {suggest(name, nodes.names)}"
            )
    pools = {(nodes.site[at], nodes.type[at]) for at in map(nodes.index_of.__getitem__, (*course.nodes, *reported))}
    if reported and (len(set(reported)) != len(course.nodes) or len(pools) > 1):
        raise InputError(
            f"job {job_id!r} ran on {hostlist.fold(reported)}, and was planned on {hostlist.fold(course.nodes)}, which "
            "differ in number, type or site; give the plan that was submitted"
        )
    return reported or course.nodes


def replay_as_run(campaign: Campaign, courses: list[Course], attempts: dict[int, Attempt], until_s: float) -> Replay:
    """Replay the jobs at the times when they really ran, from the campaign's start until `until_s`."""
    spans = {job: (max(attempt.start_s, 0), min(attempt.end_s, until_s)) for job, attempt in attempts.items()}
    spans = {job: span for job, span in spans.items() if span[1] > span[0]}
    rows = [
        (campaign.jobs.ids[job], hostlist.fold(attempts[job].nodes), *pulse)
        for job, span in spans.items()
        for pulse in courses[job].between(*span)
    ]
    work_s = np.array([courses[job].work_s(*span) for job, span in spans.items()])
    jobs = replace(campaign.jobs.select(list(spans)), runtime_s=work_s, runtime_by_type_s={})
    slots = max(math.ceil(until_s / campaign.slot_s - 1e-9), 1)  # resized below, as a shifted plan is off the grid
    so_far = replace(campaign, jobs=jobs, horizon_s=max(until_s, 1e-3), slot_s=max(until_s, 1e-3) / slots)
    return replay(so_far, Schedule.from_frame(pd.DataFrame(rows, columns=list(PULSE_COLUMNS))))

"""Splits a valid schedule into segments, in each of which a job keeps its nodes. Each becomes one batch job."""

from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay.levers.transfers import Data
from pulseplan.models.replay.progress import run_jobs
from pulseplan.models.schedule import Schedule


class Beat(NamedTuple):
    """One pulse of a segment, in which the job does run. `row` is its position in the schedule."""

    row: int
    start_s: float
    end_s: float
    clock_mhz: float
    variant: str


class Leg(NamedTuple):
    """One segment of a job, or the part of a divisible job at one site: an unbroken run on one set of nodes."""

    job: int
    site: int
    nodes: tuple[int, ...]
    beats: list[Beat]  # its pulses, in order
    end_s: float  # the instant at which it stops
    segment: int  # its number among the job's segments, from 0
    is_last: bool  # whether it is the job's last segment
    share: float  # of a divisible job's work, and otherwise 1


def legs_of(campaign: Campaign, schedule: Schedule) -> list[Leg]:
    """List the segments of a valid schedule, in the order of the jobs, and of each job's sites or segments."""
    shares, legs = Data(campaign, schedule).shares(), []
    for run in run_jobs(campaign, schedule, shares):
        ends_s, segments = {draw.row: draw.end_s for draw in run.draws}, run.segments
        for number, pulses in enumerate(segments):
            beats = [
                Beat(pulse.row, pulse.start_s, pulse.end_s, pulse.clock_mhz, point.variant)
                for pulse, point in pulses
                if point and pulse.row in ends_s
            ]
            if beats:
                placement = pulses[0][0].placement
                site = next(iter(placement.sites))
                share = float(shares[run.job][site]) if run.job in shares else 1.0
                is_last = number == len(segments) - 1
                legs.append(Leg(run.job, site, placement.nodes, beats, ends_s[beats[-1].row], number, is_last, share))
    return legs

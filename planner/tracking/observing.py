"""What the agents' logs add to the batch system's records: when each job's work began, and at which clocks it ran."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.onsite.system import RefusedError
from pulseplan.onsite.timetable import read_clock_log
from pulseplan.tracking.course import Course
from pulseplan.tracking.outcomes import Outcome, Submitted

_PRESENT_S = 600.0  # within this of the computer's clock, a time stands for the present


class Observed(NamedTuple):
    """The jobs' courses and outcomes as their agents' logs correct them, and the time up to which they are known."""

    courses: list[Course]
    outcomes: dict[int, Outcome]
    now_s: float


def observed(
    campaign: Campaign, courses: list[Course], outcomes: dict[int, Outcome], submitted: Submitted | None, now_s: float
) -> Observed:
    """Correct the jobs' clocks and start times from their agents' logs. The arguments are not changed.

    If `now_s` stands for the present, it moves on to include any job that started or ended while the records were being
    read.
    """
    start_s, courses, outcomes = campaign.start.timestamp(), list(courses), dict(outcomes)
    logs = {job: log for job in outcomes if submitted and (log := _log_of(campaign, submitted, job)) is not None}
    present_s = time.time() - start_s
    recorded_s = [time_s for each in outcomes.values() for time_s in (each.start_s, each.end_s)]
    latest_s = float(np.fmax.reduce([now_s, *recorded_s, *(log[0][0] - start_s for log in logs.values() if log)]))
    if now_s > present_s - _PRESENT_S and latest_s < present_s + _PRESENT_S:
        now_s = latest_s
    for job, log in logs.items():
        outcome = outcomes[job]
        if log and outcome.state != "waiting":
            switches = [(time_s - start_s, clock_mhz) for time_s, clock_mhz in log]
            courses[job] = replace(courses[job], switches=switches, logged_until_s=max(now_s, switches[-1][0]))
            # Slurm counts whole seconds, so a short job can seem to end before its work began.
            outcomes[job] = outcome._replace(start_s=float(np.fmin(switches[0][0], outcome.end_s)))
        elif outcome.state == "running" and math.isfinite(now_s):  # its agent still waits for the job's turn
            outcomes[job] = outcome._replace(start_s=now_s)
    return Observed(courses, outcomes, now_s)


def _log_of(campaign: Campaign, submitted: Submitted, job: int) -> list[tuple[float, float]] | None:
    entry = submitted.record.jobs.get(campaign.jobs.ids[job])
    try:
        return read_clock_log(entry.timetable_path) if entry else None
    except RefusedError as error:
        raise InputError(str(error)) from None

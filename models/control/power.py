"""Sharing a site's power cap among its running jobs. Each works out the same shares from all their claims.

A running job cannot go below its lowest clock. So each promises to end by some fall of the cap, and one starts only if
every fall before its own leaves room for all that may then still run.
"""

from __future__ import annotations

import math

from .layout import Array, Brief, Memory, Record
from .pace import due_s, under

_RESERVE, _RESERVE_S = 0.03, 60.0  # on the time that a promise needs
_ROUNDING = 1e-3  # of seconds and watts


def fan_w(brief: Brief, memory: Memory, job: Record) -> float:
    total_w = 0.0
    for seat in range(job.first_seat, job.end_seat if len(brief.fans) > 1 else job.first_seat):
        total_w += brief.fans[brief.seats[seat].first_fan + memory.beliefs[seat].fan].power_w
    return total_w


def promise(brief: Brief, job: Record, mind: Record) -> None:
    """The first fall that it can beat by hurrying, and that the plan has it beat. A promise stands until its time."""
    end_s = mind.at_s + mind.left_s / job.sure_speed * (1 + _RESERVE) + _RESERVE_S
    end_s = mind.started_s + job.finish_s - job.begin_s if job.is_timed else end_s
    mind.clear_s = mind.clear_s if mind.clear_s > mind.at_s else math.inf
    for fall in range(job.first_fall, job.end_fall):
        if brief.falls[fall].at_s >= max(end_s, job.finish_s, mind.at_s + _ROUNDING):
            mind.clear_s = min(mind.clear_s, brief.falls[fall].at_s)
            break


def has_room(brief: Brief, job: Record, own: Record, running: Array, now_s: float, budget_w: float) -> bool:
    """For a job to start beside the running ones' claims, now and at each fall that it may live to see."""
    is_roomy = _fits(own, running, -math.inf, budget_w)
    for index in range(job.first_fall, job.end_fall):
        fall = brief.falls[index]
        if not is_roomy or fall.at_s > own.clear_s - _ROUNDING:
            break
        is_roomy = fall.at_s <= now_s or _fits(own, running, fall.at_s, fall.budget_w)
    return is_roomy


def _fits(own: Record, running: Array, at_s: float, budget_w: float) -> bool:
    taken_w = 0.0
    for other in range(len(running)):
        taken_w += running[other].least_w if running[other].clear_s > at_s + _ROUNDING else 0.0
    return bool(taken_w + own.least_w <= budget_w + _ROUNDING)


def write_claim(brief: Brief, memory: Memory, number: int, claim: Record) -> None:
    job, mind, points, factor = brief.jobs[number], memory.minds[number], brief.points, brief.tuning[0].watts_factor
    fans_w = fan_w(brief, memory, job)
    claim.slack_s = due_s(mind, job) - mind.at_s - mind.left_s / points[mind.wanted].speed
    claim.clear_s, claim.wanted_w = mind.clear_s, factor * points[mind.wanted].claim_w + fans_w
    claim.least_w = factor * points[under(points, job, mind.wanted, -math.inf, -math.inf)].claim_w + fans_w


def allowance_w(claims: Array, own: int, budget_w: float) -> float:
    """Every job gets its least, and then each in order of slack what it wants, while that lasts."""
    for other in range(len(claims)):
        is_ahead = claims[other].slack_s < claims[own].slack_s or (
            claims[other].slack_s == claims[own].slack_s and other < own
        )
        budget_w -= 0.0 if other == own else claims[other].wanted_w if is_ahead else claims[other].least_w
    return budget_w

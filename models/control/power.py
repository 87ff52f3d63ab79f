"""Sharing a site's power cap among its running jobs. Each works out the same shares from all their claims."""

from __future__ import annotations

import math

from .layout import Array, Brief, Memory, Record
from .pace import due_s, under


def fan_w(brief: Brief, memory: Memory, job: Record) -> float:
    total_w = 0.0
    for seat in range(job.first_seat, job.end_seat if len(brief.fans) > 1 else job.first_seat):
        total_w += brief.fans[brief.seats[seat].first_fan + memory.beliefs[seat].fan].power_w
    return total_w


def write_claim(brief: Brief, memory: Memory, number: int, claim: Record) -> None:
    job, mind, points, factor = brief.jobs[number], memory.minds[number], brief.points, brief.tuning[0].watts_factor
    fans_w = fan_w(brief, memory, job)
    claim.slack_s = due_s(mind, job) - mind.at_s - mind.left_s / points[mind.wanted].speed
    claim.wanted_w = factor * points[mind.wanted].claim_w + fans_w
    claim.least_w = factor * points[under(points, job, mind.wanted, -math.inf, -math.inf)].claim_w + fans_w


def allowance_w(claims: Array, own: int, budget_w: float) -> float:
    """Every job gets its least, and then each in order of slack what it wants, while that lasts."""
    for other in range(len(claims)):
        is_ahead = claims[other].slack_s < claims[own].slack_s or (
            claims[other].slack_s == claims[own].slack_s and other < own
        )
        budget_w -= 0.0 if other == own else claims[other].wanted_w if is_ahead else claims[other].least_w
    return budget_w

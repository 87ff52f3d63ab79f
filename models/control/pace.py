"""How much work a job has left, and the cheapest change to its planned pulses that finishes that in time."""

from __future__ import annotations

import math

from .layout import NONE, Array, Brief, Record

_TELLING_PROGRESS = 0.05  # less says little about the pace
_RESERVE = 0.01  # of the work left


def count_work(mind: Record, job: Record, tuning: Record, progress: float) -> None:
    """`progress` is the share that the job last reported, or NaN. Without that it expects the longest run."""
    if progress > mind.progress or (progress >= 0 and math.isnan(mind.progress)):
        if not math.isnan(mind.progress) and math.isnan(mind.first_progress):
            mind.first_progress, mind.first_done_s = progress, mind.done_s
        if progress - mind.first_progress >= _TELLING_PROGRESS:
            mind.work_per_progress_s = (mind.done_s - mind.first_done_s) / (progress - mind.first_progress)
        mind.progress = progress
    total_s = job.work_s + tuning.runtime_error * job.whole_s
    if mind.work_per_progress_s > 0:
        total_s = mind.first_done_s + (1 - mind.first_progress) * mind.work_per_progress_s
    mind.left_s = max(total_s - mind.done_s, _RESERVE * job.work_s * (total_s <= mind.done_s))


def due_s(mind: Record, job: Record) -> float:
    """Also before the batch system would kill it, and before the fall of the cap that others count on it to miss."""
    return float(min(job.due_s, mind.started_s + job.walltime_s, mind.clear_s))


def under(points: Array, job: Record, point: int, gpu_w: float, claim_w: float) -> int:
    """The hungriest point up to this one, of its variant, within both limits; or else the variant's most frugal."""
    while point > job.first_point and points[point - 1].variant == points[point].variant:
        if points[point].gpu_w <= gpu_w and points[point].claim_w <= claim_w:
            break
        point -= 1
    return point


def fastest(points: Array, job: Record, variant: int, gpu_w: float) -> int:
    """Among the points of a variant, or with NONE of all."""
    best = NONE
    for candidate in range(job.first_point, job.end_point):
        if variant in (NONE, points[candidate].variant):
            point = under(points, job, candidate, gpu_w, math.inf)
            best = point if best == NONE or points[point].speed > points[best].speed else best
    return best


def paced(points: Array, planned: int, pace: int, is_floor: bool) -> int:
    """The planned point, unless `pace` is a floor above its speed or a ceiling below it."""
    if pace == NONE or points[pace].speed == points[planned].speed:
        return planned
    return pace if (points[pace].speed > points[planned].speed) == is_floor else planned


def cost_until(brief: Brief, site: int, time_s: float) -> float:
    """Of one watt. The first and the last price hold beyond the table."""
    tariff_before, slots = brief.tariff_before, (time_s - brief.tuning[0].tariff_from_s) / brief.tuning[0].slot_s
    slot = min(max(int(slots), 0), tariff_before.shape[1] - 2)
    before = tariff_before[site, slot]
    return float(before + (tariff_before[site, slot + 1] - before) * (slots - slot))


def _roll_out(brief: Brief, job: Record, mind: Record, pace: int, is_floor: bool) -> tuple[float, float]:
    """The finish and the cost of the rest of the job."""
    points = brief.points
    time_s, left_s, cost = mind.at_s, mind.left_s, 0.0
    before, spent = mind.point, cost_until(brief, job.site, time_s)
    for pulse in range(mind.pulse, job.end_pulse):
        point = under(points, job, paced(points, brief.pulses[pulse].point, pace, is_floor), mind.steady_w, math.inf)
        left_s += job.switch_s if before != NONE and points[before].variant != points[point].variant else 0.0
        length_s = left_s / points[point].speed
        if pulse < job.end_pulse - 1:
            length_s = min(length_s, brief.pulses[pulse].end_s - time_s)
        time_s, left_s, before = time_s + length_s, left_s - length_s * points[point].speed, point
        spent_by_end = cost_until(brief, job.site, time_s)
        cost, spent = cost + points[point].cost_w * (spent_by_end - spent), spent_by_end
        if left_s <= 1e-9:
            break
    return time_s, cost


def review(brief: Brief, job: Record, mind: Record) -> None:
    """Try the plan, and each point as a floor and as a ceiling on it. If none is in time, the job is pressed."""
    reserve_s = _RESERVE * mind.left_s + brief.tuning[0].tick_s
    latest_s = due_s(mind, job) - reserve_s
    finish_s, least = _roll_out(brief, job, mind, NONE, True)
    mind.pace, mind.is_pressed = NONE, finish_s > latest_s
    aim_s = min(max(job.free_s - reserve_s, finish_s), latest_s)  # a saving is no reason to delay others
    for choice in range(2 * (job.end_point - job.first_point)):
        pace, is_floor = job.first_point + choice // 2, choice % 2 == 0
        finish_s, cost = _roll_out(brief, job, mind, pace, is_floor)
        if finish_s <= aim_s and (mind.is_pressed or cost < least - 1e-3 * abs(least)):
            mind.pace, mind.is_floor, mind.is_pressed, least = pace, is_floor, False, cost


def cannot_wait(points: Array, job: Record, mind: Record, point: int, tick_s: float) -> bool:
    """Whether one more tick at this point would leave too little time even for the fastest that lasts."""
    top_speed = points[fastest(points, job, points[point].variant, mind.steady_w)].speed
    slow_s = min(tick_s, mind.left_s / points[point].speed)
    needed_s = slow_s + (mind.left_s - slow_s * points[point].speed) / top_speed
    return bool(mind.at_s + needed_s * (1 + 2 * _RESERVE) + min(tick_s, 60.0) > due_s(mind, job))

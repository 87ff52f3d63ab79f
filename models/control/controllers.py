"""The interface of all controllers.

A job's controller is told to `begin`. Then, at every tick, it is given readings to `perceive`, makes a `wish`, and is
told what the power cap allows as it `commit`s to a point. Every controller but `follow` is shielded: whatever it
wishes, it gets no point that is predicted to pass a limit before the next tick.
"""

from __future__ import annotations

import math

from . import heat
from .layout import FOLLOW, LEARNED, NONE, THERMOSTAT, Brief, Memory, Record
from .pace import cannot_wait, count_work, fastest, paced, review, under
from .power import fan_w, promise

HIGH_UNTIL_K, LOW_UNTIL_K = 5.0, 15.0  # a thermostat's, below the limit
_REVIEWS, _LONGEST_REVIEW_S = 20, 300.0  # in the time left; between two
_FAN_HYSTERESIS_K = 2.0


def begin(brief: Brief, memory: Memory, number: int, now_s: float) -> None:
    job, mind = brief.jobs[number], memory.minds[number]
    mind.at_s = mind.started_s = mind.review_s = mind.ordered_until_s = now_s
    mind.changed_s, mind.clear_s = -math.inf, math.inf
    mind.done_s = mind.first_done_s = mind.work_per_progress_s = 0.0
    mind.progress = mind.first_progress = math.nan if job.is_resumed else 0.0
    mind.point = mind.pace = mind.order = NONE
    mind.pulse, mind.is_high, mind.is_pressed = job.first_pulse, True, False
    for seat in range(job.first_seat, job.end_seat):
        heat.forget(memory.beliefs[seat], memory.readings[seat], job, brief.tuning[0])
    count_work(mind, job, brief.tuning[0], math.nan)
    promise(brief, job, mind)


def perceive(brief: Brief, memory: Memory, number: int, now_s: float, progress: float) -> None:
    """Take in `memory.readings`, and the share of its work that the job has reported (NaN if none)."""
    job, mind, tuning = brief.jobs[number], memory.minds[number], brief.tuning[0]
    elapsed_s, mind.at_s = max(now_s - mind.at_s, 0.0), now_s
    while mind.pulse < job.end_pulse - 1 and now_s >= brief.pulses[mind.pulse].end_s:
        mind.pulse += 1
    if tuning.controller != FOLLOW:
        mind.done_s += 0.0 if mind.point == NONE else elapsed_s * brief.points[mind.point].speed
        count_work(mind, job, tuning, progress)
        promise(brief, job, mind)
        _feel_heat(brief, memory, job, mind, elapsed_s)


def _feel_heat(brief: Brief, memory: Memory, job: Record, mind: Record, elapsed_s: float) -> None:
    tuning, points = brief.tuning[0], brief.points
    own_w = 0.0 if mind.point == NONE else points[mind.point].gpu_w
    error_k_per_w = tuning.thermal_error_k / max(job.top_w, 1.0)
    pulse_s = brief.pulses[mind.pulse].end_s - mind.at_s if mind.pulse < job.end_pulse - 1 else math.inf
    pulse_s = max(min(pulse_s, mind.left_s / points[job.first_point].speed), tuning.tick_s)
    brief_w = lasting_w = steady_w = safe_w = headroom_k = math.inf
    mind.is_blind = False
    for index in range(job.first_seat, job.end_seat if job.top_w > 0 else job.first_seat):
        seat, belief, reading = brief.seats[index], memory.beliefs[index], memory.readings[index]
        gpu_w, r_k_per_w = max(own_w, seat.idle_w), _resistance(brief, seat, belief.fan)
        heat.predict(belief, seat, tuning, r_k_per_w * gpu_w, elapsed_s)
        is_sound = heat.fuse(belief, reading, seat, tuning, gpu_w, r_k_per_w * gpu_w, mind.changed_s, mind.at_s)
        if job.owns_fans or reading.planned_fan != belief.fan:
            _turn_fan(brief, job, mind, seat, belief, reading.planned_fan, gpu_w)
            r_k_per_w = _resistance(brief, seat, belief.fan)
        if not is_sound:
            mind.is_blind, safe_w = True, min(safe_w, heat.blind_w(seat, job, tuning, r_k_per_w))
            continue
        room_k = heat.headroom_k(belief, seat, job)
        for_ever_w = heat.most_w(belief, seat, room_k, r_k_per_w, 0.0, gpu_w, error_k_per_w)
        steady_w, headroom_k = min(steady_w, for_ever_w), min(headroom_k, seat.limit_c - reading.die_c)
        if for_ever_w < job.top_w:  # otherwise no point is too hot for any time
            decay = math.exp(-pulse_s / seat.tau_s)
            lasting_w = min(lasting_w, heat.most_w(belief, seat, room_k, r_k_per_w, decay, gpu_w, error_k_per_w))
            brief_w = min(brief_w, heat.most_w(belief, seat, room_k, r_k_per_w, seat.tick_decay, gpu_w, error_k_per_w))
    mind.brief_w, mind.lasting_w, mind.steady_w = min(brief_w, safe_w), min(lasting_w, brief_w, safe_w), steady_w
    mind.headroom_k = headroom_k


def _resistance(brief: Brief, seat: Record, fan: int) -> float:
    return float(seat.r_k_per_w * brief.fans[seat.first_fan + fan].resistance_share)


def _turn_fan(
    brief: Brief, job: Record, mind: Record, seat: Record, belief: Record, planned_fan: int, gpu_w: float
) -> None:
    """Up a level where heat holds back a job that is pressed, and down once the present watts do without it."""
    if job.owns_fans and brief.tuning[0].controller != THERMOSTAT and not math.isnan(belief.sink_c):
        room_k = heat.headroom_k(belief, seat, job)
        if mind.is_pressed:
            if heat.most_w(belief, seat, room_k, _resistance(brief, seat, belief.fan), 0.0, gpu_w, 0.0) < job.top_w:
                belief.raised_fan = min(belief.fan + 1, seat.end_fan - seat.first_fan - 1)
        elif belief.raised_fan > 0:
            lower = _resistance(brief, seat, belief.raised_fan - 1)
            belief.raised_fan -= heat.most_w(belief, seat, room_k - _FAN_HYSTERESIS_K, lower, 0.0, gpu_w, 0.0) >= gpu_w
    if belief.fan != max(planned_fan, belief.raised_fan):
        belief.fan, mind.changed_s = max(planned_fan, belief.raised_fan), mind.at_s


def needs_order(brief: Brief, memory: Memory, number: int) -> bool:
    """Whether the learned policy must choose the next pulse before `wish` is called."""
    mind = memory.minds[number]
    is_learned = brief.tuning[0].controller == LEARNED and not brief.jobs[number].is_timed
    return bool(is_learned and mind.at_s >= mind.ordered_until_s - 1e-6)


def wish(brief: Brief, memory: Memory, number: int) -> None:
    """Set the mind's `wanted` point."""
    job, mind, controller = brief.jobs[number], memory.minds[number], brief.tuning[0].controller
    planned = brief.pulses[mind.pulse].point
    if controller == FOLLOW:
        mind.wanted = planned if mind.at_s < brief.pulses[mind.pulse].end_s else _highest_planned(brief, job)
        return
    if controller == THERMOSTAT:
        point = _alternate(brief, job, mind, brief.points[planned].variant)
    elif job.is_timed:
        point = planned
    elif controller == LEARNED:
        point = mind.order
        mind.is_pressed = cannot_wait(brief.points, job, mind, point, brief.tuning[0].tick_s)
        point = fastest(brief.points, job, brief.points[point].variant, math.inf) if mind.is_pressed else point
    else:
        point = _track(brief, job, mind, planned)
    # Holding the highest clock that lasts wears less than riding the limit, which only a job in a hurry does.
    rides = mind.is_pressed or controller == THERMOSTAT
    mind.wanted = under(brief.points, job, point, mind.brief_w if rides else mind.lasting_w, math.inf)


def _highest_planned(brief: Brief, job: Record) -> int:
    """With the last pulse's variant, as the timetable has it."""
    best, clock_mhz = brief.pulses[job.end_pulse - 1].point, 0.0
    for pulse in range(job.first_pulse, job.end_pulse):
        clock_mhz = max(clock_mhz, brief.points[brief.pulses[pulse].point].clock_mhz)
    for point in range(job.first_point, job.end_point):
        if brief.points[point].variant == brief.points[best].variant and brief.points[point].clock_mhz == clock_mhz:
            return point
    return int(best)


def _alternate(brief: Brief, job: Record, mind: Record, variant: int) -> int:
    high = fastest(brief.points, job, variant, math.inf)
    low = under(brief.points, job, high, -math.inf, -math.inf)
    mind.is_high = mind.headroom_k > HIGH_UNTIL_K if mind.is_high else mind.headroom_k >= LOW_UNTIL_K
    mind.is_pressed = not mind.is_high and cannot_wait(brief.points, job, mind, low, brief.tuning[0].tick_s)
    return high if mind.is_high or mind.is_pressed else low


def _track(brief: Brief, job: Record, mind: Record, planned: int) -> int:
    points = brief.points
    if mind.at_s >= mind.review_s:
        review(brief, job, mind)
        # The first estimates of the air are poor, so early reviews come soon after each other.
        mind.review_s = mind.at_s + min(mind.left_s / _REVIEWS, _LONGEST_REVIEW_S, mind.at_s - mind.started_s)
    if not mind.is_pressed:
        return paced(points, planned, mind.pace, mind.is_floor)
    variant, best = (
        points[planned if mind.point == NONE else mind.point].variant,
        fastest(points, job, NONE, mind.steady_w),
    )
    own_s = mind.left_s / points[fastest(points, job, variant, mind.steady_w)].speed
    pays = (mind.left_s + job.switch_s) / points[best].speed < own_s
    return fastest(points, job, points[best].variant if pays else variant, math.inf)


def commit(brief: Brief, memory: Memory, number: int, allowed_w: float) -> int:
    """The point to run at until the next tick, within the watts that the cap allows the job."""
    job, mind, points = brief.jobs[number], memory.minds[number], brief.points
    point: int = mind.wanted
    if allowed_w < math.inf:
        claim_w = (allowed_w - fan_w(brief, memory, job)) / brief.tuning[0].watts_factor
        point = under(points, job, point, math.inf, claim_w + 1e-7)
    if point != mind.point:
        mind.done_s -= (
            job.switch_s if mind.point != NONE and points[point].variant != points[mind.point].variant else 0.0
        )
        mind.point, mind.changed_s = point, mind.at_s
    return point

"""The interface of all controllers.

A job's controller is told to `begin`. Then, at every tick, it is given readings to `perceive`, makes a `wish`, and is
told what the shared limits allow as it `commit`s to a point. Every controller but `follow` is shielded: whatever it
wishes, it gets no point that is predicted to pass a limit before the next tick, or to run the job into its wall time.
"""

from __future__ import annotations

import math

from . import heat
from .admission import promise
from .layout import FOLLOW, LEARNED, NONE, THERMOSTAT, Brief, Memory, Record
from .pace import cannot_wait, count_work, fastest, least_point, paced, review, under, wall_slack_s
from .series import highest
from .sharing import ROUNDING, fan_w

HIGH_UNTIL_K, LOW_UNTIL_K = 5.0, 15.0  # a thermostat's, below the limit
_REVIEWS, _LONGEST_REVIEW_S = 20, 300.0  # in the time left; between two
_FAN_HYSTERESIS_K = 2.0


def begin(brief: Brief, memory: Memory, number: int, now_s: float, launched_s: float) -> None:
    """Get ready to start the work now. The wall time counts from `launched_s`, when the batch job started."""
    job, mind = brief.jobs[number], memory.minds[number]
    mind.held_until_s, mind.killed_at_s, mind.steady_w = -math.inf, launched_s + job.walltime_s, math.inf
    mind.at_s = mind.started_s = mind.review_s = mind.ordered_until_s = now_s
    mind.changed_s, mind.clear_s = -math.inf, math.inf
    mind.done_s = mind.first_done_s = mind.work_per_progress_s = 0.0
    mind.progress = mind.first_progress = math.nan if job.is_resumed else 0.0
    mind.point = mind.pace = mind.order = NONE
    mind.pulse, mind.is_high, mind.is_pressed = job.first_pulse, True, False
    _find_pulse(brief, job, mind)
    mind.wanted, mind.is_urgent = brief.pulses[mind.pulse].point, wall_slack_s(brief, job, mind) <= 0
    for seat in range(job.first_seat, job.end_seat):
        heat.forget(memory.beliefs[seat], memory.readings[seat], job, brief.tuning[0])
    count_work(mind, job, brief.tuning[0], math.nan)
    promise(brief, job, mind)


def perceive(brief: Brief, memory: Memory, number: int, now_s: float, progress: float) -> None:
    """Take in `memory.readings`, and the share of its work that the job has reported (NaN if none)."""
    job, mind, tuning = brief.jobs[number], memory.minds[number], brief.tuning[0]
    elapsed_s, mind.at_s = max(now_s - mind.at_s, 0.0), now_s
    _find_pulse(brief, job, mind)
    if tuning.controller != FOLLOW:
        mind.done_s += 0.0 if mind.point == NONE else elapsed_s * brief.points[mind.point].speed
        count_work(mind, job, tuning, progress)
        promise(brief, job, mind)
        _feel_heat(brief, memory, job, mind, elapsed_s)
        mind.is_urgent = wall_slack_s(brief, job, mind) <= 0


def _find_pulse(brief: Brief, job: Record, mind: Record) -> None:
    while mind.pulse < job.end_pulse - 1 and mind.at_s >= brief.pulses[mind.pulse].end_s:
        mind.pulse += 1


def _feel_heat(brief: Brief, memory: Memory, job: Record, mind: Record, elapsed_s: float) -> None:
    """Update each node's estimate, and from those the watts that the job's GPUs may draw."""
    tuning, points = brief.tuning[0], brief.points
    own_w = 0.0 if mind.point == NONE else points[mind.point].gpu_w
    pulse_s = brief.pulses[mind.pulse].end_s - mind.at_s if mind.pulse < job.end_pulse - 1 else math.inf
    pulse_s = max(min(pulse_s, mind.left_s / points[job.first_point].speed), tuning.tick_s, tuning.min_pulse_s)
    brief_w = lasting_w = steady_w = safe_w = headroom_k = math.inf
    leakage = tuning.watts_factor - 1  # the share by which a hot GPU may draw more than its curve says
    mind.is_blind = False
    for index in range(job.first_seat, job.end_seat if job.top_w > 0 else job.first_seat):
        seat, belief, reading = brief.seats[index], memory.beliefs[index], memory.readings[index]
        gpu_w, r_k_per_w = max(own_w, seat.idle_w), _resistance(brief, seat, belief.fan)
        heat.predict(belief, seat, tuning, r_k_per_w * gpu_w, elapsed_s)
        if reading.has_sensor:
            is_sound = heat.fuse(belief, reading, seat, tuning, gpu_w, r_k_per_w * gpu_w, mind.changed_s, mind.at_s)
            error_k_per_w = tuning.thermal_error_k / max(job.top_w, 1.0) + leakage * (r_k_per_w + seat.r_fast_k_per_w)
            surge_k, leakage_k, die_c = job.surge_k, leakage * job.top_w * seat.r_fast_k_per_w, reading.die_c
        else:
            heat.assume(belief, seat, _warmest_air_c(brief, job, seat, reading, mind.at_s), r_k_per_w)
            is_sound, die_c = True, belief.sink_c + seat.r_fast_k_per_w * gpu_w
            error_k_per_w = surge_k = leakage_k = 0.0  # the assumed air holds them all
        if job.owns_fans or reading.planned_fan != belief.fan:
            _turn_fan(brief, job, mind, seat, belief, reading.planned_fan, gpu_w)
            r_k_per_w = _resistance(brief, seat, belief.fan)
        if not is_sound:
            guard_k = 0.0 if mind.is_urgent else heat.BLIND_GUARD_K
            mind.is_blind, safe_w = True, min(safe_w, heat.blind_w(seat, job, tuning, r_k_per_w, guard_k))
            steady_w = min(steady_w, heat.blind_w(seat, job, tuning, r_k_per_w, 0.0))
            continue
        room_k = heat.headroom_k(belief, seat, surge_k) - leakage_k
        # A clock that must be held cannot answer warmer air at the next tick, so it leaves room for all of it.
        held_k = room_k - surge_k if tuning.min_pulse_s > tuning.tick_s else room_k
        for_ever_w = heat.most_w(belief, seat, held_k, r_k_per_w, 0.0, gpu_w, error_k_per_w)
        steady_w, headroom_k = min(steady_w, for_ever_w), min(headroom_k, seat.limit_c - die_c)
        if for_ever_w < job.top_w:  # otherwise no point is too hot for any time
            decay = math.exp(-pulse_s / seat.tau_s)
            lasting_w = min(lasting_w, heat.most_w(belief, seat, held_k, r_k_per_w, decay, gpu_w, error_k_per_w))
            brief_w = min(brief_w, heat.most_w(belief, seat, room_k, r_k_per_w, seat.tick_decay, gpu_w, error_k_per_w))
    mind.brief_w, mind.lasting_w, mind.steady_w = min(brief_w, safe_w), min(lasting_w, brief_w, safe_w), steady_w
    mind.headroom_k = headroom_k


def _warmest_air_c(brief: Brief, job: Record, seat: Record, reading: Record, now_s: float) -> float:
    """The worst inlet until the clock can next change, with the model's error and the heat of leakage added.

    A probe can only make it warmer, as when the cooling fails.
    """
    tuning = brief.tuning[0]
    supply_c = highest(tuning, brief.supply_c[job.site], now_s, max(tuning.tick_s, tuning.min_pulse_s))
    leakage_k = (tuning.watts_factor - 1) * job.top_w * (seat.r_k_per_w + seat.r_fast_k_per_w)
    inlet_c = max(supply_c + seat.above_supply_k, heat.probed_air_c(reading, tuning, now_s))
    return float(inlet_c + tuning.thermal_error_k + leakage_k)


def _resistance(brief: Brief, seat: Record, fan: int) -> float:
    return float(seat.r_k_per_w * brief.fans[seat.first_fan + fan].resistance_share)


def _turn_fan(
    brief: Brief, job: Record, mind: Record, seat: Record, belief: Record, planned_fan: int, gpu_w: float
) -> None:
    """Up a level where heat holds back a job that is pressed, and down once the present watts do without it."""
    if job.owns_fans and brief.tuning[0].controller != THERMOSTAT and not math.isnan(belief.sink_c):
        room_k = heat.headroom_k(belief, seat, job.surge_k)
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
    job, mind, tuning = brief.jobs[number], memory.minds[number], brief.tuning[0]
    planned, is_held = brief.pulses[mind.pulse].point, mind.at_s < mind.held_until_s
    if tuning.controller == FOLLOW:
        point = planned if mind.at_s < brief.pulses[mind.pulse].end_s else job.overrun_point
        mind.wanted = mind.point if is_held else point
        return
    if tuning.controller == THERMOSTAT:
        point = _alternate(brief, job, mind, brief.points[planned].variant)
    elif job.is_timed:
        point = planned
    elif tuning.controller == LEARNED:
        point = mind.order
        mind.is_pressed = cannot_wait(brief.points, job, mind, point, tuning.tick_s)
        point = fastest(brief.points, job, brief.points[point].variant, math.inf) if mind.is_pressed else point
    else:
        point = _track(brief, job, mind, planned)
    if mind.is_urgent:
        point = fastest(brief.points, job, brief.points[point].variant, math.inf)
    # Holding the highest clock that lasts wears less than riding the limit, which only a job in a hurry does.
    is_hurried = mind.is_pressed or (mind.is_urgent and wall_slack_s(brief, job, mind) < -tuning.tick_s)
    rides = (is_hurried or tuning.controller == THERMOSTAT) and tuning.min_pulse_s <= tuning.tick_s
    if is_held and brief.points[mind.point].gpu_w <= mind.brief_w:
        mind.wanted = mind.point
    else:
        point = mind.point if is_held else point  # a pulse is cut short only by a limit
        mind.wanted = under(brief.points, job, point, mind.brief_w if rides else mind.lasting_w, math.inf)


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


def commit(brief: Brief, memory: Memory, number: int, allowed_w: float, lasting_w: float) -> int:
    """The point to run at until the next tick.

    The shared limits allow the job `allowed_w` now, and `lasting_w` for as long as a new pulse must last.
    """
    job, mind, points = brief.jobs[number], memory.minds[number], brief.points
    point = _within(brief, memory, job, mind, allowed_w)
    if point != mind.point:
        point = _within(brief, memory, job, mind, lasting_w)
        if mind.point != NONE and points[point].claim_w < points[mind.point].claim_w <= points[mind.wanted].claim_w:
            point = mind.point if _is_allowed(brief, memory, job, mind.point, allowed_w) else point
    if point != mind.point:
        if mind.point != NONE and points[point].variant != points[mind.point].variant:
            mind.done_s -= job.switch_s
        if mind.point == NONE or points[point].clock_mhz != points[mind.point].clock_mhz:
            mind.held_until_s = mind.at_s + brief.tuning[0].min_pulse_s - ROUNDING
        mind.point, mind.changed_s = point, mind.at_s
    return point


def _claim_w(brief: Brief, memory: Memory, job: Record, allowed_w: float) -> float:
    """What an allowance leaves for a point's `claim_w`."""
    return float((allowed_w - fan_w(brief, memory, job)) / brief.tuning[0].watts_factor + 1e-7)


def _is_allowed(brief: Brief, memory: Memory, job: Record, point: int, allowed_w: float) -> bool:
    return bool(brief.points[point].claim_w <= _claim_w(brief, memory, job, allowed_w))


def _within(brief: Brief, memory: Memory, job: Record, mind: Record, allowed_w: float) -> int:
    """The wanted point, lowered to an allowance as far as it may be."""
    if allowed_w == math.inf:
        return int(mind.wanted)
    point = under(brief.points, job, mind.wanted, math.inf, _claim_w(brief, memory, job, allowed_w))
    return max(point, least_point(brief, job, mind))

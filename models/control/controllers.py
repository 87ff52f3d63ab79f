"""The steps that every controller takes, and the rules by which each kind chooses an operating point.

A job's controller starts with `begin`. Then, at every tick, `perceive` takes in the readings, `request_point` chooses
the point that it wants, and `commit` settles on one within what the shared limits allow.

`follow` runs the planned pulses. `thermostat` switches between the fastest and the lowest clock by temperature.
`tracker` adjusts the planned pace to finish in time at the least cost, and `learned` asks a trained policy. Every
controller but `follow` is shielded: whatever it requests, it gets no point that is predicted to pass a limit before the
next tick, or to run the job into its wall time.
"""

from __future__ import annotations

import math

from . import heat
from .admission import promise
from .layout import FOLLOW, LEARNED, NONE, THERMOSTAT, ControlConfig, Memory, Record
from .pace import (
    cannot_wait,
    count_work,
    fastest,
    highest_point_within,
    least_point,
    paced,
    review,
    risks_kill,
    wall_slack_s,
)
from .series import highest
from .sharing import ROUNDING, fan_w

HIGH_UNTIL_K = 5.0  # the thermostat stays at its high clock until the die is this close to the limit
LOW_UNTIL_K = 15.0  # and at its low clock until the die is this far from it
_REVIEWS = 20  # how often the tracker reviews its pace in the time that is left
_LONGEST_REVIEW_S = 300.0  # the longest time between two reviews
_FAN_HYSTERESIS_K = 2.0  # the headroom that must remain after a fan is lowered


def begin(config: ControlConfig, memory: Memory, number: int, now_s: float, launched_s: float) -> None:
    """Reset the controller of job `number` to start its work now.

    The wall time counts from `launched_s`, when the batch job started.
    """
    job, control = config.jobs[number], memory.controls[number]
    control.held_until_s = -math.inf
    control.killed_at_s = launched_s + job.walltime_s
    control.steady_w = math.inf
    control.at_s = control.started_s = control.review_s = control.ordered_until_s = now_s
    control.changed_s, control.clear_s = -math.inf, math.inf
    control.done_s = control.first_done_s = control.work_per_progress_s = 0.0
    control.progress = control.first_progress = math.nan if job.is_resumed else 0.0
    control.point = control.pace = control.order = NONE
    control.pulse = job.first_pulse
    control.is_high = True
    control.hurries_for_deadline = control.risks_kill = False
    _find_pulse(config, job, control)
    control.wanted = config.pulses[control.pulse].point
    control.hurries_for_walltime = wall_slack_s(config, job, control) <= 0
    for allocation in range(job.first_allocation, job.end_allocation):
        heat.forget(memory.estimates[allocation], memory.readings[allocation], job, config.tuning[0])
    count_work(control, job, config.tuning[0], math.nan)
    promise(config, job, control)


def perceive(config: ControlConfig, memory: Memory, number: int, now_s: float, progress: float) -> None:
    """Bring the controller of job `number` up to `now_s`: its work left, its thermal estimates and its urgency.

    It takes in `memory.readings`, and `progress`, the share of its work that the job has reported (NaN if none).
    """
    job, control, tuning = config.jobs[number], memory.controls[number], config.tuning[0]
    elapsed_s = max(now_s - control.at_s, 0.0)
    control.at_s = now_s
    _find_pulse(config, job, control)
    if tuning.controller != FOLLOW:
        control.done_s += 0.0 if control.point == NONE else elapsed_s * config.points[control.point].speed
        count_work(control, job, tuning, progress)
        promise(config, job, control)
        _update_heat(config, memory, job, control, elapsed_s)
        control.hurries_for_walltime = wall_slack_s(config, job, control) <= 0
        control.risks_kill = control.risks_kill or risks_kill(config, job, control)


def _find_pulse(config: ControlConfig, job: Record, control: Record) -> None:
    while control.pulse < job.end_pulse - 1 and control.at_s >= config.pulses[control.pulse].end_s:
        control.pulse += 1


def _update_heat(config: ControlConfig, memory: Memory, job: Record, control: Record, elapsed_s: float) -> None:
    """Update each node's estimate, and from those the watts that the job's GPUs may draw."""
    tuning, points = config.tuning[0], config.points
    own_w = 0.0 if control.point == NONE else points[control.point].gpu_w
    pulse_s = config.pulses[control.pulse].end_s - control.at_s if control.pulse < job.end_pulse - 1 else math.inf
    pulse_s = max(min(pulse_s, control.left_s / points[job.first_point].speed), tuning.tick_s, tuning.min_pulse_s)
    tick_w = lasting_w = steady_w = safe_w = headroom_k = math.inf
    leakage = tuning.watts_factor - 1  # the share by which a hot GPU may draw more than its curve says
    control.is_blind = False
    is_measured = False
    for index in range(job.first_allocation, job.end_allocation if job.top_w > 0 else job.first_allocation):
        allocation, estimate, reading = config.allocations[index], memory.estimates[index], memory.readings[index]
        gpu_w, r_k_per_w = max(own_w, allocation.idle_w), _resistance(config, allocation, estimate.fan)
        heat.predict(estimate, allocation, tuning, r_k_per_w * gpu_w, elapsed_s)
        if reading.has_sensor:
            is_measured = True
            is_sound = heat.fuse(
                estimate, reading, allocation, tuning, gpu_w, r_k_per_w * gpu_w, control.changed_s, control.at_s
            )
            error_k_per_w = tuning.thermal_error_k / max(job.top_w, 1.0) + leakage * (
                r_k_per_w + allocation.r_fast_k_per_w
            )
            surge_k = job.surge_k
            leakage_k = leakage * job.top_w * allocation.r_fast_k_per_w
            die_c = reading.die_c
        else:
            heat.assume(estimate, allocation, _warmest_air_c(config, job, allocation, reading, control.at_s), r_k_per_w)
            is_sound, die_c = True, estimate.sink_c + allocation.r_fast_k_per_w * gpu_w
            error_k_per_w = surge_k = leakage_k = 0.0  # the assumed air holds them all
        if job.owns_fans or reading.planned_fan != estimate.fan:
            _adjust_fan(config, job, control, allocation, estimate, reading.planned_fan, gpu_w)
            r_k_per_w = _resistance(config, allocation, estimate.fan)
        if not is_sound:
            guard_k = 0.0 if control.hurries_for_walltime else heat.BLIND_GUARD_K
            control.is_blind = True
            safe_w = min(safe_w, heat.blind_w(allocation, job, tuning, r_k_per_w, guard_k))
            steady_w = min(steady_w, heat.blind_w(allocation, job, tuning, r_k_per_w, 0.0))
            continue
        room_k = heat.headroom_k(estimate, allocation, surge_k) - leakage_k
        # A clock that must be held cannot answer warmer air at the next tick, so it leaves room for all of it.
        held_k = room_k - surge_k if tuning.min_pulse_s > tuning.tick_s else room_k
        for_ever_w = heat.most_w(estimate, allocation, held_k, r_k_per_w, 0.0, gpu_w, error_k_per_w)
        steady_w, headroom_k = min(steady_w, for_ever_w), min(headroom_k, allocation.limit_c - die_c)
        if for_ever_w < job.top_w:  # otherwise no point is too hot for any time
            decay = math.exp(-pulse_s / allocation.tau_s)
            lasting_w = min(
                lasting_w, heat.most_w(estimate, allocation, held_k, r_k_per_w, decay, gpu_w, error_k_per_w)
            )
            tick_w = min(
                tick_w,
                heat.most_w(estimate, allocation, room_k, r_k_per_w, allocation.tick_decay, gpu_w, error_k_per_w),
            )
    control.tick_w = min(tick_w, safe_w)
    control.lasting_w = min(lasting_w, tick_w, safe_w)
    control.steady_w = steady_w
    control.headroom_k = headroom_k
    if control.risks_kill and not is_measured:  # the model's margin is only a guess, and must not cost the job
        planned_w = points[_planned_point(config, job, control)].gpu_w
        control.tick_w = max(control.tick_w, planned_w)
        control.lasting_w = max(control.lasting_w, planned_w)
        control.steady_w = max(control.steady_w, planned_w)


def _planned_point(config: ControlConfig, job: Record, control: Record) -> int:
    """The point of the present pulse, or past the last one the point for an overrun."""
    pulse = config.pulses[control.pulse]
    return int(pulse.point if control.at_s < pulse.end_s else job.overrun_point)


def _warmest_air_c(config: ControlConfig, job: Record, allocation: Record, reading: Record, now_s: float) -> float:
    """The worst inlet until the clock can next change, with the model's error and the heat of leakage added.

    A probe can only make it warmer, as when the cooling fails.
    """
    tuning = config.tuning[0]
    supply_c = highest(tuning, config.supply_c[job.site], now_s, max(tuning.tick_s, tuning.min_pulse_s))
    leakage_k = (tuning.watts_factor - 1) * job.top_w * (allocation.r_k_per_w + allocation.r_fast_k_per_w)
    inlet_c = max(supply_c + allocation.above_supply_k, heat.probed_air_c(reading, tuning, now_s))
    return float(inlet_c + tuning.thermal_error_k + leakage_k)


def _resistance(config: ControlConfig, allocation: Record, fan: int) -> float:
    return float(allocation.r_k_per_w * config.fans[allocation.first_fan + fan].resistance_share)


def _adjust_fan(
    config: ControlConfig,
    job: Record,
    control: Record,
    allocation: Record,
    estimate: Record,
    planned_fan: int,
    gpu_w: float,
) -> None:
    """Raise a fan a level where heat holds back a job that must hurry, and lower it once the present watts allow.

    The fan never runs below its planned level.
    """
    if job.owns_fans and config.tuning[0].controller != THERMOSTAT and not math.isnan(estimate.sink_c):
        room_k = heat.headroom_k(estimate, allocation, job.surge_k)
        if control.hurries_for_deadline:
            if (
                heat.most_w(
                    estimate, allocation, room_k, _resistance(config, allocation, estimate.fan), 0.0, gpu_w, 0.0
                )
                < job.top_w
            ):
                estimate.raised_fan = min(estimate.fan + 1, allocation.end_fan - allocation.first_fan - 1)
        elif estimate.raised_fan > 0:
            lower = _resistance(config, allocation, estimate.raised_fan - 1)
            estimate.raised_fan -= (
                heat.most_w(estimate, allocation, room_k - _FAN_HYSTERESIS_K, lower, 0.0, gpu_w, 0.0) >= gpu_w
            )
    if estimate.fan != max(planned_fan, estimate.raised_fan):
        estimate.fan, control.changed_s = max(planned_fan, estimate.raised_fan), control.at_s


def needs_order(config: ControlConfig, memory: Memory, number: int) -> bool:
    """Whether the learned policy must choose the next pulse before `request_point` is called."""
    control = memory.controls[number]
    is_learned = config.tuning[0].controller == LEARNED and not config.jobs[number].is_timed
    return bool(is_learned and control.at_s >= control.ordered_until_s - 1e-6)


def request_point(config: ControlConfig, memory: Memory, number: int) -> None:
    """Set the job's `wanted` point: its controller's choice, made faster for the wall time and lowered for heat."""
    job, control, tuning = config.jobs[number], memory.controls[number], config.tuning[0]
    planned, is_held = config.pulses[control.pulse].point, control.at_s < control.held_until_s
    if tuning.controller == FOLLOW:
        control.wanted = control.point if is_held else _planned_point(config, job, control)
        return
    if tuning.controller == THERMOSTAT:
        point = _thermostat_point(config, job, control, config.points[planned].variant)
    elif job.is_timed:
        point = planned
    elif tuning.controller == LEARNED:
        point = control.order
        control.hurries_for_deadline = cannot_wait(config.points, job, control, point, tuning.tick_s)
        point = (
            fastest(config.points, job, config.points[point].variant, math.inf)
            if control.hurries_for_deadline
            else point
        )
    else:
        point = _tracker_point(config, job, control, planned)
    if control.hurries_for_walltime:
        point = fastest(config.points, job, config.points[point].variant, math.inf)
    # A sustainable clock wears less than running right at the temperature limit, which only a job in a hurry does.
    is_hurried = control.hurries_for_deadline or (
        control.hurries_for_walltime and wall_slack_s(config, job, control) < -tuning.tick_s
    )
    runs_at_limit = (is_hurried or tuning.controller == THERMOSTAT) and tuning.min_pulse_s <= tuning.tick_s
    if is_held and config.points[control.point].gpu_w <= control.tick_w:
        control.wanted = control.point
    else:
        point = control.point if is_held else point  # a pulse is cut short only by a limit
        control.wanted = highest_point_within(
            config.points, job, point, control.tick_w if runs_at_limit else control.lasting_w, math.inf
        )


def _thermostat_point(config: ControlConfig, job: Record, control: Record, variant: int) -> int:
    """The thermostat's choice: the fastest or the lowest clock of a variant, with hysteresis."""
    high = fastest(config.points, job, variant, math.inf)
    low = highest_point_within(config.points, job, high, -math.inf, -math.inf)
    control.is_high = control.headroom_k > HIGH_UNTIL_K if control.is_high else control.headroom_k >= LOW_UNTIL_K
    control.hurries_for_deadline = not control.is_high and cannot_wait(
        config.points, job, control, low, config.tuning[0].tick_s
    )
    return high if control.is_high or control.hurries_for_deadline else low


def _tracker_point(config: ControlConfig, job: Record, control: Record, planned: int) -> int:
    """The tracker's choice: the planned point under the reviewed pace, or the fastest if the job must hurry."""
    points = config.points
    if control.at_s >= control.review_s:
        review(config, job, control)
        # The first estimates of the air are poor, so early reviews come soon after each other.
        control.review_s = control.at_s + min(
            control.left_s / _REVIEWS, _LONGEST_REVIEW_S, control.at_s - control.started_s
        )
    if not control.hurries_for_deadline:
        return paced(points, planned, control.pace, control.is_floor)
    variant = points[planned if control.point == NONE else control.point].variant
    best = fastest(points, job, NONE, control.steady_w)
    own_s = control.left_s / points[fastest(points, job, variant, control.steady_w)].speed
    switch_pays = (control.left_s + job.switch_s) / points[best].speed < own_s
    return fastest(points, job, points[best].variant if switch_pays else variant, math.inf)


def commit(config: ControlConfig, memory: Memory, number: int, allowed_w: float, lasting_w: float) -> int:
    """Set and return the point at which job `number` runs until the next tick.

    The shared limits allow the job `allowed_w` now, and `lasting_w` for as long as a new pulse must last.
    """
    job, control, points = config.jobs[number], memory.controls[number], config.points
    point = _point_within(config, memory, job, control, allowed_w)
    if point != control.point:
        point = _point_within(config, memory, job, control, lasting_w)
        if (
            control.point != NONE
            and points[point].claim_w < points[control.point].claim_w <= points[control.wanted].claim_w
        ):
            point = control.point if _is_allowed(config, memory, job, control.point, allowed_w) else point
    if point != control.point:
        if control.point != NONE and points[point].variant != points[control.point].variant:
            control.done_s -= job.switch_s
        if control.point == NONE or points[point].clock_mhz != points[control.point].clock_mhz:
            control.held_until_s = control.at_s + config.tuning[0].min_pulse_s - ROUNDING
        control.point, control.changed_s = point, control.at_s
    return point


def _claim_w(config: ControlConfig, memory: Memory, job: Record, allowed_w: float) -> float:
    """What an allowance leaves for a point's `claim_w`."""
    return float((allowed_w - fan_w(config, memory, job)) / config.tuning[0].watts_factor + 1e-7)


def _is_allowed(config: ControlConfig, memory: Memory, job: Record, point: int, allowed_w: float) -> bool:
    return bool(config.points[point].claim_w <= _claim_w(config, memory, job, allowed_w))


def _point_within(config: ControlConfig, memory: Memory, job: Record, control: Record, allowed_w: float) -> int:
    """The wanted point, lowered to an allowance as far as it may be."""
    if allowed_w == math.inf:
        return int(control.wanted)
    point = highest_point_within(config.points, job, control.wanted, math.inf, _claim_w(config, memory, job, allowed_w))
    return max(point, least_point(config, job, control))

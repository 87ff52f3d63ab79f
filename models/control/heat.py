"""Estimating a node's heat, and the watts that it can then take.

With a sensor the estimate is a Kalman filter's. Without one it is the model's, in the warmest air to be expected.
"""

from __future__ import annotations

import math

from .layout import Record

STALE_S, _STALE_TICKS = 60.0, 4
COLDEST_C, HOTTEST_C = 1.0, 125.0  # a reading outside these is absurd, and so is one that far from the estimate:
_MOST_SURPRISE_K = 30.0
_AIR_K2 = 0.5  # how much the inlet's variance grows in a tick
_LEAST_NOISE_K, _SURFACE_NOISE_K = 0.1, 2.0
_GUARD_K, _GUARD_DEVIATIONS = 0.2, 3.0
BLIND_GUARD_K = 5.0


def forget(estimate: Record, reading: Record, job: Record, tuning: Record) -> None:
    """Until it has seen how the sink moves, it expects the worst air."""
    estimate.sink_c = estimate.inlet_c = math.nan
    estimate.air_c = job.warm_air_c + tuning.thermal_error_k
    estimate.die_at_s = estimate.surface_at_s = reading.die_at_s = reading.inlet_at_s = reading.surface_at_s = -math.inf
    estimate.fan = estimate.raised_fan = 0


def predict(estimate: Record, allocation: Record, tuning: Record, rise_k: float, elapsed_s: float) -> None:
    """Move the estimate on, with the sink heading for `rise_k` above the air."""
    decay = allocation.tick_decay if abs(elapsed_s - tuning.tick_s) < 1e-6 else math.exp(-elapsed_s / allocation.tau_s)
    gain = 1 - decay
    estimate.air_k2 += _AIR_K2 * elapsed_s / tuning.tick_s
    estimate.sink_c += gain * (estimate.air_c + rise_k - estimate.sink_c)
    estimate.sink_k2 = decay * (decay * estimate.sink_k2 + 2 * gain * estimate.cross_k2) + gain * gain * estimate.air_k2
    estimate.cross_k2 = decay * estimate.cross_k2 + gain * estimate.air_k2


def _correct(estimate: Record, allocation: Record, rise_k: float, sink_c: float, age_s: float, noise_k: float) -> None:
    """By a measurement of the sink that is `age_s` old. The watts have not changed since."""
    of_sink = math.exp(min(age_s / allocation.tau_s, 20.0)) if age_s > 0 else 1.0
    of_air = 1 - of_sink
    surprise_k = sink_c - of_sink * estimate.sink_c - of_air * (estimate.air_c + rise_k)
    with_sink = of_sink * estimate.sink_k2 + of_air * estimate.cross_k2
    with_air = of_sink * estimate.cross_k2 + of_air * estimate.air_k2
    weight = 1 / (of_sink * with_sink + of_air * with_air + noise_k * noise_k)
    estimate.sink_c += weight * with_sink * surprise_k
    estimate.air_c += weight * with_air * surprise_k
    estimate.sink_k2 -= weight * with_sink * with_sink
    estimate.cross_k2 -= weight * with_sink * with_air
    estimate.air_k2 -= weight * with_air * with_air


def _is_sound(value_c: float, at_s: float, now_s: float, tuning: Record) -> bool:
    stale_s = max(STALE_S, _STALE_TICKS * tuning.tick_s)
    return bool(COLDEST_C <= value_c <= HOTTEST_C and abs(now_s - at_s) <= stale_s)


def fuse(
    estimate: Record,
    reading: Record,
    allocation: Record,
    tuning: Record,
    gpu_w: float,
    rise_k: float,
    since_s: float,
    now_s: float,
) -> bool:
    """Take in the readings that are new, and taken since the watts last changed. False if one is stale or absurd."""
    noise_k, sink_c = max(tuning.sensor_noise_k, _LEAST_NOISE_K), reading.die_c - allocation.r_fast_k_per_w * gpu_w
    if not _is_sound(reading.die_c, reading.die_at_s, now_s, tuning) or sink_c < estimate.sink_c - _MOST_SURPRISE_K:
        return False
    if math.isnan(estimate.sink_c):
        estimate.sink_c, estimate.sink_k2, estimate.cross_k2, estimate.air_k2 = sink_c, noise_k**2, 0.0, 25.0
    elif reading.die_at_s > max(estimate.die_at_s, since_s):
        _correct(estimate, allocation, rise_k, sink_c, now_s - reading.die_at_s, noise_k)
    estimate.die_at_s = reading.die_at_s
    if tuning.has_surface_probe:
        if not _is_sound(reading.surface_c, reading.surface_at_s, now_s, tuning):
            return False
        if reading.surface_at_s > max(estimate.surface_at_s, since_s):
            _correct(
                estimate,
                allocation,
                rise_k,
                reading.surface_c,
                now_s - reading.surface_at_s,
                noise_k + _SURFACE_NOISE_K,
            )
        estimate.surface_at_s = reading.surface_at_s
    if tuning.has_inlet_probe:
        if not _is_sound(reading.inlet_c, reading.inlet_at_s, now_s, tuning):
            return False
        # A probe has an offset of its own, but it shows a change of the air long before the die does.
        estimate.air_c += 0.0 if math.isnan(estimate.inlet_c) else reading.inlet_c - estimate.inlet_c
        estimate.inlet_c = reading.inlet_c
    return True


def assume(estimate: Record, allocation: Record, air_c: float, r_k_per_w: float) -> None:
    """Take the place of `fuse` on a node without a sensor. `air_c` holds the model's whole error.

    The heat of other jobs, before this one or beside it, is not known. They keep the same limit, so they are taken to
    have drawn the most that can last.
    """
    estimate.air_c, estimate.sink_k2, estimate.cross_k2, estimate.air_k2 = air_c, 0.0, 0.0, 0.0
    lasting_w = (allocation.limit_c - _GUARD_K - air_c) / max(allocation.r_fast_k_per_w + r_k_per_w, 1e-12)
    warmest_c = air_c + r_k_per_w * lasting_w
    if math.isnan(estimate.sink_c):
        estimate.sink_c = air_c + r_k_per_w * allocation.idle_w if allocation.starts_cold else warmest_c
    if allocation.is_shared:
        estimate.sink_c = max(estimate.sink_c, warmest_c)


def probed_air_c(reading: Record, tuning: Record, now_s: float) -> float:
    """What an inlet probe shows, or -inf without a sound reading."""
    is_sound = tuning.has_inlet_probe and _is_sound(reading.inlet_c, reading.inlet_at_s, now_s, tuning)
    return float(reading.inlet_c) if is_sound else -math.inf


def headroom_k(estimate: Record, allocation: Record, surge_k: float) -> float:
    """From the sink to the limit, less a guard for what can happen before the next look."""
    doubt_k = _GUARD_DEVIATIONS * math.sqrt(max(estimate.sink_k2, 0.0))
    return float(allocation.limit_c - estimate.sink_c - _GUARD_K - doubt_k - (1 - allocation.tick_decay) * surge_k)


def most_w(
    estimate: Record,
    allocation: Record,
    room_k: float,
    r_k_per_w: float,
    decay: float,
    gpu_w: float,
    error_k_per_w: float,
) -> float:
    """What a GPU can draw until the sink has gone all but `decay` of its way. Watts beyond `gpu_w` are untried."""
    k_per_w = max(allocation.r_fast_k_per_w + (1 - decay) * r_k_per_w, 1e-12)
    spare_k = room_k - (1 - decay) * (estimate.air_c - estimate.sink_c) - k_per_w * gpu_w
    at_end_w = gpu_w + spare_k / (k_per_w + (error_k_per_w if spare_k > 0 else 0.0))
    return float(min(at_end_w, room_k / max(allocation.r_fast_k_per_w, 1e-12)))


def blind_w(allocation: Record, job: Record, tuning: Record, r_k_per_w: float, guard_k: float) -> float:
    """What a GPU can draw for ever in the worst air, whatever its sensors would say."""
    room_k = allocation.limit_c - job.warm_air_c - tuning.thermal_error_k - guard_k
    return float(room_k / max(allocation.r_fast_k_per_w + r_k_per_w, 1e-12))

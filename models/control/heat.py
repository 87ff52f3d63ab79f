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


def forget(belief: Record, reading: Record, job: Record, tuning: Record) -> None:
    """Until it has seen how the sink moves, it expects the worst air."""
    belief.sink_c = belief.inlet_c = math.nan
    belief.air_c = job.warm_air_c + tuning.thermal_error_k
    belief.die_at_s = belief.surface_at_s = reading.die_at_s = reading.inlet_at_s = reading.surface_at_s = -math.inf
    belief.fan = belief.raised_fan = 0


def predict(belief: Record, seat: Record, tuning: Record, rise_k: float, elapsed_s: float) -> None:
    """Move the estimate on, with the sink heading for `rise_k` above the air."""
    decay = seat.tick_decay if abs(elapsed_s - tuning.tick_s) < 1e-6 else math.exp(-elapsed_s / seat.tau_s)
    gain = 1 - decay
    belief.air_k2 += _AIR_K2 * elapsed_s / tuning.tick_s
    belief.sink_c += gain * (belief.air_c + rise_k - belief.sink_c)
    belief.sink_k2 = decay * (decay * belief.sink_k2 + 2 * gain * belief.cross_k2) + gain * gain * belief.air_k2
    belief.cross_k2 = decay * belief.cross_k2 + gain * belief.air_k2


def _correct(belief: Record, seat: Record, rise_k: float, sink_c: float, age_s: float, noise_k: float) -> None:
    """By a measurement of the sink that is `age_s` old. The watts have not changed since."""
    of_sink = math.exp(min(age_s / seat.tau_s, 20.0)) if age_s > 0 else 1.0
    of_air = 1 - of_sink
    surprise_k = sink_c - of_sink * belief.sink_c - of_air * (belief.air_c + rise_k)
    with_sink = of_sink * belief.sink_k2 + of_air * belief.cross_k2
    with_air = of_sink * belief.cross_k2 + of_air * belief.air_k2
    weight = 1 / (of_sink * with_sink + of_air * with_air + noise_k * noise_k)
    belief.sink_c += weight * with_sink * surprise_k
    belief.air_c += weight * with_air * surprise_k
    belief.sink_k2 -= weight * with_sink * with_sink
    belief.cross_k2 -= weight * with_sink * with_air
    belief.air_k2 -= weight * with_air * with_air


def _is_sound(value_c: float, at_s: float, now_s: float, tuning: Record) -> bool:
    stale_s = max(STALE_S, _STALE_TICKS * tuning.tick_s)
    return bool(COLDEST_C <= value_c <= HOTTEST_C and abs(now_s - at_s) <= stale_s)


def fuse(
    belief: Record,
    reading: Record,
    seat: Record,
    tuning: Record,
    gpu_w: float,
    rise_k: float,
    since_s: float,
    now_s: float,
) -> bool:
    """Take in the readings that are new, and taken since the watts last changed. False if one is stale or absurd."""
    noise_k, sink_c = max(tuning.sensor_noise_k, _LEAST_NOISE_K), reading.die_c - seat.r_fast_k_per_w * gpu_w
    if not _is_sound(reading.die_c, reading.die_at_s, now_s, tuning) or sink_c < belief.sink_c - _MOST_SURPRISE_K:
        return False
    if math.isnan(belief.sink_c):
        belief.sink_c, belief.sink_k2, belief.cross_k2, belief.air_k2 = sink_c, noise_k**2, 0.0, 25.0
    elif reading.die_at_s > max(belief.die_at_s, since_s):
        _correct(belief, seat, rise_k, sink_c, now_s - reading.die_at_s, noise_k)
    belief.die_at_s = reading.die_at_s
    if tuning.has_surface_probe:
        if not _is_sound(reading.surface_c, reading.surface_at_s, now_s, tuning):
            return False
        if reading.surface_at_s > max(belief.surface_at_s, since_s):
            _correct(belief, seat, rise_k, reading.surface_c, now_s - reading.surface_at_s, noise_k + _SURFACE_NOISE_K)
        belief.surface_at_s = reading.surface_at_s
    if tuning.has_inlet_probe:
        if not _is_sound(reading.inlet_c, reading.inlet_at_s, now_s, tuning):
            return False
        # A probe has an offset of its own, but it shows a change of the air long before the die does.
        belief.air_c += 0.0 if math.isnan(belief.inlet_c) else reading.inlet_c - belief.inlet_c
        belief.inlet_c = reading.inlet_c
    return True


def assume(belief: Record, seat: Record, air_c: float, r_k_per_w: float) -> None:
    """Take the place of `fuse` on a node without a sensor. `air_c` holds the model's whole error.

    The heat of other jobs, before this one or beside it, is not known. They keep the same limit, so they are taken to
    have drawn the most that can last.
    """
    belief.air_c, belief.sink_k2, belief.cross_k2, belief.air_k2 = air_c, 0.0, 0.0, 0.0
    lasting_w = (seat.limit_c - _GUARD_K - air_c) / max(seat.r_fast_k_per_w + r_k_per_w, 1e-12)
    warmest_c = air_c + r_k_per_w * lasting_w
    if math.isnan(belief.sink_c):
        belief.sink_c = air_c + r_k_per_w * seat.idle_w if seat.starts_cold else warmest_c
    if seat.is_shared:
        belief.sink_c = max(belief.sink_c, warmest_c)


def probed_air_c(reading: Record, tuning: Record, now_s: float) -> float:
    """What an inlet probe shows, or -inf without a sound reading."""
    is_sound = tuning.has_inlet_probe and _is_sound(reading.inlet_c, reading.inlet_at_s, now_s, tuning)
    return float(reading.inlet_c) if is_sound else -math.inf


def headroom_k(belief: Record, seat: Record, surge_k: float) -> float:
    """From the sink to the limit, less a guard for what can happen before the next look."""
    doubt_k = _GUARD_DEVIATIONS * math.sqrt(max(belief.sink_k2, 0.0))
    return float(seat.limit_c - belief.sink_c - _GUARD_K - doubt_k - (1 - seat.tick_decay) * surge_k)


def most_w(
    belief: Record, seat: Record, room_k: float, r_k_per_w: float, decay: float, gpu_w: float, error_k_per_w: float
) -> float:
    """What a GPU can draw until the sink has gone all but `decay` of its way. Watts beyond `gpu_w` are untried."""
    k_per_w = max(seat.r_fast_k_per_w + (1 - decay) * r_k_per_w, 1e-12)
    spare_k = room_k - (1 - decay) * (belief.air_c - belief.sink_c) - k_per_w * gpu_w
    at_end_w = gpu_w + spare_k / (k_per_w + (error_k_per_w if spare_k > 0 else 0.0))
    return float(min(at_end_w, room_k / max(seat.r_fast_k_per_w, 1e-12)))


def blind_w(seat: Record, job: Record, tuning: Record, r_k_per_w: float, guard_k: float) -> float:
    """What a GPU can draw for ever in the worst air, whatever its sensors would say."""
    room_k = seat.limit_c - job.warm_air_c - tuning.thermal_error_k - guard_k
    return float(room_k / max(seat.r_fast_k_per_w + r_k_per_w, 1e-12))

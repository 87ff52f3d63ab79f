"""What the learned policy sees, as tokens, and what its choices mean. Every feature is a ratio, so it fits any GPU."""

from __future__ import annotations

import math

from .layout import REMEMBERED, Array, ControlConfig, Memory, Record
from .pace import due_s
from .series import cost_until

LEVELS, WINDOWS = 8, 6  # clocks to choose from; stretches of coming prices
LENGTHS_S = (300.0, 900.0, 1800.0, 3600.0)
TOKENS, FEATURES = LEVELS + WINDOWS + REMEMBERED, 8
MOST_FEATURE = 4.0
_LONGEST_PULSE = 0.34  # of the work left
_LOOKAHEAD = 3.0  # times the work left


def aim_s(control: Record, job: Record) -> float:
    """The time that the plan gives the job, within its due time."""
    return float(min(max(job.free_s, control.started_s + job.finish_s - job.begin_s), due_s(control, job)))


def point_of(config: ControlConfig, job: Record, control: Record, level: int) -> int:
    """Levels spread evenly over the points of the planned variant."""
    points, first = config.points, config.pulses[control.pulse].point
    last = first
    while first > job.first_point and points[first - 1].variant == points[last].variant:
        first -= 1
    while last < job.end_point - 1 and points[last + 1].variant == points[first].variant:
        last += 1
    return int(first + math.floor(level * (last - first) / (LEVELS - 1) + 0.5))


def _price(config: ControlConfig, job: Record, start_s: float, end_s: float) -> float:
    return (cost_until(config, job.site, end_s) - cost_until(config, job.site, start_s)) / (end_s - start_s)


def write_tokens(config: ControlConfig, memory: Memory, number: int, tokens: Array) -> None:
    """[token, feature]: one for each level, each window of prices up to the aim, and each of the last pulses."""
    job, control, points = config.jobs[number], memory.controls[number], config.points
    top = points[point_of(config, job, control, LEVELS - 1)]
    least_s, time_s = max(control.left_s / top.speed, 1.0), max(aim_s(control, job) - control.at_s, 1.0)
    window_s, scale = max(min(time_s, _LOOKAHEAD * least_s), least_s) / WINDOWS, 1e-12
    for window in range(WINDOWS):
        scale += (
            abs(_price(config, job, control.at_s + window * window_s, control.at_s + (window + 1) * window_s)) / WINDOWS
        )
    now = _price(config, job, control.at_s, control.at_s + min(window_s, LENGTHS_S[1])) / scale
    slack, size = math.log(time_s / least_s), math.log(least_s / 3600) / 2
    for level in range(LEVELS):
        point, token = points[point_of(config, job, control, level)], tokens[level]
        in_time = slack + math.log(point.speed / top.speed)
        per_work = point.cost_w / point.speed / max(abs(top.cost_w) / top.speed, 1e-9)
        token[0], token[1], token[2], token[3] = (
            point.speed / top.speed,
            4 * (per_work - 1),
            in_time,
            math.tanh(15 * in_time),
        )
        token[4], token[5] = math.tanh(10 * (control.steady_w - point.gpu_w) / max(top.gpu_w, 1.0)), 3 * (now - 1)
        token[6], token[7] = 1.0 if point_of(config, job, control, level) == control.point else 0.0, size
    for window in range(WINDOWS):
        start_s, token = control.at_s + window * window_s, tokens[LEVELS + window]
        price = _price(config, job, start_s, start_s + window_s) / scale
        token[0], token[1], token[2], token[3] = (
            3 * (price - 1),
            3 * (price - now),
            (window + 0.5) * window_s / least_s,
            slack,
        )
        token[4], token[5], token[6], token[7] = math.log(window_s / 3600) / 2, 0.0, 0.0, size
    for age in range(REMEMBERED):
        past, token = memory.pasts[number][age], tokens[LEVELS + WINDOWS + age]
        token[0], token[1], token[2], token[3] = (
            past.headroom_k / 20,
            past.watts_share,
            past.progress,
            past.length_s / 3600,
        )
        token[4], token[5], token[6], token[7] = control.headroom_k / 20, _share_done(control), 0.0, size
    for index in range(TOKENS):
        for feature in range(FEATURES):
            tokens[index, feature] = min(max(tokens[index, feature], -MOST_FEATURE), MOST_FEATURE)


def _share_done(control: Record) -> float:
    return float(control.done_s / max(control.done_s + control.left_s, 1e-9))


def give_order(config: ControlConfig, memory: Memory, number: int, level: int, length: int) -> None:
    """Start a pulse. Near the job's end pulses are cut short, so that the policy can still correct its pace."""
    job, control, points = config.jobs[number], memory.controls[number], config.points
    control.order = point_of(config, job, control, level)
    length_s = min(LENGTHS_S[length], max(_LONGEST_PULSE * control.left_s, LENGTHS_S[0] / 3))
    control.ordered_until_s = control.at_s + length_s
    for age in range(REMEMBERED - 1, -1, -1):
        past, later = memory.pasts[number][age], memory.pasts[number][max(age - 1, 0)]
        past.headroom_k, past.watts_share = later.headroom_k, later.watts_share
        past.progress, past.length_s = later.progress, later.length_s
    past = memory.pasts[number][0]
    past.headroom_k, past.progress, past.length_s = control.headroom_k, _share_done(control), length_s
    past.watts_share = points[control.order].gpu_w / max(job.top_w, 1.0)

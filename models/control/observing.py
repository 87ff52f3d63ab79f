"""What the learned policy, a small transformer, observes of a running job, and how its action is carried out.

An observation is a sequence of tokens: one for each clock *level* that the policy can choose, one for each *window* of
coming prices, and one for each of the job's last pulses. Every feature is a ratio, so one policy fits any GPU. An
action is the level and the length of the job's next pulse.

`job` is a JOB record of `layout`, and `control` the CONTROL_STATE record of its controller. A *point* is the index of
an operating point: a clock and a variant of the app.

`control.left_s` is the work left, in seconds at speed 1, `control.steady_w` what heat lets a GPU draw for ever, and
`control.order` the point that the policy chose. `job.free_s` is until when the job delays no other. A point's `cost_w`
is the watts that the whole job is charged for.

`control.at_s` is the time of the latest tick, which counts as now. `control.point` is the point at which the job runs,
and `control.pulse` the planned pulse for now. `control.done_s` is the work done, and `control.headroom_k` the least
distance from one of the job's dies to its limit. `job.top_w` is the most that one of its GPUs draws at any point.
`memory.pasts[number]` has the pulses that the policy chose for job `number`, the latest first.
"""

from __future__ import annotations

import math

from .layout import PAST_PULSES, Array, ControlConfig, Memory, Record
from .pace import due_s
from .series import cost_until

LEVELS = 8  # the clocks that the policy chooses from
WINDOWS = 6  # the windows of coming prices that it sees
LENGTHS_S = (300.0, 900.0, 1800.0, 3600.0)  # the pulse lengths that it chooses from
TOKENS = LEVELS + WINDOWS + PAST_PULSES
FEATURES = 8  # of each token
MOST_FEATURE = 4.0  # features are clipped to this, either way
_HOUR_S = 3600
_LONGEST_PULSE = 0.34  # as a share of the work left
_LOOKAHEAD = 3.0  # prices are seen for at most this many times the shortest run that is left


def aim_s(control: Record, job: Record) -> float:
    """Return the finish to aim for: the end of the time that the plan gives the job, but no later than it is due."""
    # `begin_s` and `finish_s` are the planned start and finish, so the planned duration counts from the real start.
    return float(min(max(job.free_s, control.started_s + job.finish_s - job.begin_s), due_s(control, job)))


def point_of(config: ControlConfig, job: Record, control: Record, level: int) -> int:
    """Return the point that one of the policy's levels stands for. They spread evenly over the planned variant."""
    points = config.points
    # A job's points are in order of variant and then of watts, so level 0 is the variant's point that draws least.
    first = last = config.pulses[control.pulse].point  # widened below to all the points of its variant
    while first > job.first_point and points[first - 1].variant == points[last].variant:
        first -= 1
    while last < job.end_point - 1 and points[last + 1].variant == points[first].variant:
        last += 1
    return int(first + math.floor(level * (last - first) / (LEVELS - 1) + 0.5))


def _price(config: ControlConfig, job: Record, start_s: float, end_s: float) -> float:
    """The mean cost of a watt for a second, between two times."""
    return (cost_until(config, job.site, end_s) - cost_until(config, job.site, start_s)) / (end_s - start_s)


def write_tokens(config: ControlConfig, memory: Memory, number: int, tokens: Array) -> None:
    """Fill `tokens`, by [token, feature], with what the policy sees of job `number`.

    The constant factors bring the features to a size of about 1. Trained weights depend on them.
    """
    job, control, points = config.jobs[number], memory.controls[number], config.points
    top = points[point_of(config, job, control, LEVELS - 1)]
    least_s = max(control.left_s / top.speed, 1.0)  # the time that the job still needs at its top level
    time_s = max(aim_s(control, job) - control.at_s, 1.0)  # the time that it has
    window_s = max(min(time_s, _LOOKAHEAD * least_s), least_s) / WINDOWS
    scale = _price_scale(config, job, control.at_s, window_s)
    price_now = _price(config, job, control.at_s, control.at_s + min(window_s, LENGTHS_S[1])) / scale
    # `slack` is 0 if the top level would only just finish in time, and `size` is 0 for an hour left at that level.
    slack = math.log(time_s / least_s)
    size = math.log(least_s / _HOUR_S) / 2
    for level in range(LEVELS):
        point, token = points[point_of(config, job, control, level)], tokens[level]
        level_slack = slack + math.log(point.speed / top.speed)
        cost_per_work = point.cost_w / point.speed / max(abs(top.cost_w) / top.speed, 1e-9)
        token[0] = point.speed / top.speed
        token[1] = 4 * (cost_per_work - 1)
        token[2] = level_slack
        token[3] = math.tanh(15 * level_slack)  # about 1 if the level is in time, and -1 if not
        token[4] = math.tanh(10 * (control.steady_w - point.gpu_w) / max(top.gpu_w, 1.0))  # likewise for heat
        token[5] = 3 * (price_now - 1)
        token[6] = 1.0 if point_of(config, job, control, level) == control.point else 0.0
        token[7] = size
    for window in range(WINDOWS):
        start_s, token = control.at_s + window * window_s, tokens[LEVELS + window]
        price = _price(config, job, start_s, start_s + window_s) / scale
        token[0] = 3 * (price - 1)
        token[1] = 3 * (price - price_now)
        token[2] = (window + 0.5) * window_s / least_s  # how far ahead the window is
        token[3] = slack
        token[4] = math.log(window_s / _HOUR_S) / 2
        token[5] = 0.0
        token[6] = 0.0
        token[7] = size
    for age in range(PAST_PULSES):
        _write_past_token(memory.pasts[number][age], control, size, tokens[LEVELS + WINDOWS + age])
    for index in range(TOKENS):
        for feature in range(FEATURES):
            tokens[index, feature] = min(max(tokens[index, feature], -MOST_FEATURE), MOST_FEATURE)


def _price_scale(config: ControlConfig, job: Record, now_s: float, window_s: float) -> float:
    """The mean size of the prices in the coming windows. It is never 0, since prices are divided by it."""
    scale = 1e-12
    for window in range(WINDOWS):
        scale += abs(_price(config, job, now_s + window * window_s, now_s + (window + 1) * window_s)) / WINDOWS
    return scale


def _write_past_token(past: Record, control: Record, size: float, token: Array) -> None:
    """Fill the token of an earlier pulse: the job as that pulse began, and for comparison as it is now."""
    token[0] = past.headroom_k / 20
    token[1] = past.watts_share
    token[2] = past.progress
    token[3] = past.length_s / _HOUR_S
    token[4] = control.headroom_k / 20
    token[5] = _share_done(control)
    token[6] = 0.0
    token[7] = size


def _share_done(control: Record) -> float:
    return float(control.done_s / max(control.done_s + control.left_s, 1e-9))


def apply_action(config: ControlConfig, memory: Memory, number: int, level: int, length: int) -> None:
    """Start the pulse that the policy chose, at `level` and for `LENGTHS_S[length]`, and add it to the history.

    Near the job's end pulses are cut short, so that the policy can still correct its pace.
    """
    job, control, points = config.jobs[number], memory.controls[number], config.points
    control.order = point_of(config, job, control, level)
    length_s = min(LENGTHS_S[length], max(_LONGEST_PULSE * control.left_s, LENGTHS_S[0] / 3))
    control.action_until_s = control.at_s + length_s
    for age in range(PAST_PULSES - 1, -1, -1):  # move the history back by one, in place
        past, later = memory.pasts[number][age], memory.pasts[number][max(age - 1, 0)]
        past.headroom_k, past.watts_share = later.headroom_k, later.watts_share
        past.progress, past.length_s = later.progress, later.length_s
    past = memory.pasts[number][0]
    past.headroom_k, past.progress, past.length_s = control.headroom_k, _share_done(control), length_s
    past.watts_share = points[control.order].gpu_w / max(job.top_w, 1.0)

"""The time by which a running job promises to end, so that other jobs can be admitted on that promise.

A site's jobs share limits such as the power cap, each of which leaves them a budget of watts. A budget may drop while a
job is running, and a job can neither go below its lowest clock nor leave its nodes. So each job finds the first drop
that it can finish before, promises to end by then (`control.clear_s`), and speeds up if it has to.

`job` is a JOB record of `layout`, and `control` the CONTROL_STATE record of its controller, which decides once a tick.

`job.begin_s` and `finish_s` are planned, and `sustainable_speed` is the speed that heat is likely to allow for good.
`control.at_s` is the present time, and `control.left_s` the work left, in seconds at speed 1.
"""

from __future__ import annotations

import math

from .layout import ROUNDING, ControlConfig, Record

# Safety margins on the time that a job needs. It keeps a promise with less margin than it made it with.
TIME_RESERVE = 0.03  # a share of that time, in making a promise
_KEEPING_RESERVE = 0.02  # the same in keeping one
_RESERVE_TICKS = 2  # on top of either


def sure_duration_s(job: Record, work_s: float) -> float:
    """Return how long some work takes at the highest speed that the job can sustain, with a safety margin."""
    return float(work_s / job.sustainable_speed * (1 + TIME_RESERVE))


def promise(config: ControlConfig, job: Record, control: Record) -> None:
    """Set `control.clear_s` to the first budget drop that the job can finish before, both by plan and if it hurries.

    A promise is never put off before its time has come, since other jobs count on it.
    """
    end_s = max(_sure_end_s(config, job, control), job.finish_s, control.at_s + ROUNDING)
    # A promise whose time has passed is dropped, so that a later one can be made.
    if control.clear_s <= control.at_s:
        control.clear_s = math.inf
    for drop in range(job.first_fall, job.end_fall):  # `falls` are the budget drops, in order of time
        if config.falls[drop].at_s >= end_s:
            control.clear_s = min(control.clear_s, config.falls[drop].at_s)
            break


def _sure_end_s(config: ControlConfig, job: Record, control: Record) -> float:
    """When the job can be done if it hurries, with the most work that it expects."""
    if job.is_timed:  # it is told to checkpoint after its planned duration, whatever work it has done
        return float(control.started_s + job.finish_s - job.begin_s)
    return float(control.at_s + sure_duration_s(job, control.left_s) + _RESERVE_TICKS * config.tuning[0].tick_s)


def can_keep_promise(job: Record, control: Record) -> bool:
    """Whether the job can still end by the time that it promised, if it hurries and uses up its safety margins."""
    return bool(job.is_timed or control.at_s + control.left_s / job.sustainable_speed <= control.clear_s)


def point_to_keep_promise(config: ControlConfig, job: Record, control: Record, least: int) -> int:
    """Return the lowest operating point, from `least` up, at which the job ends by the time that it promised.

    It stays within the variant of `least`, and within the watts that heat allows for good.
    """
    points, point = config.points, least
    time_s = control.clear_s - control.at_s - _RESERVE_TICKS * config.tuning[0].tick_s
    while not job.is_timed and points[point].speed * time_s < control.left_s * (1 + _KEEPING_RESERVE):
        if point + 1 == job.end_point or points[point + 1].variant != points[least].variant:
            break
        # `steady_w` is the most that heat lets one GPU draw for good.
        if points[point + 1].gpu_w > control.steady_w:
            break
        point += 1
    return point

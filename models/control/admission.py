"""Admission control: whether a job may begin its work now.

The budget of a shared limit, such as the power cap, may drop while a job is running, and a job can neither go below its
lowest clock nor leave its nodes. So each job promises to end by the first drop that it can finish before, and speeds up
if it has to. A job starts only if, at every drop before that one, the budget is enough for all the jobs that may then
still run.
"""

from __future__ import annotations

import math

from .layout import Array, ControlConfig, Record
from .series import lowest
from .sharing import ROUNDING, least_total_w

# The safety margin on the time that a job needs to keep a promise: a share of that time, and some ticks on top.
_RESERVE = 0.03
_RESERVE_TICKS = 2


def _sure_end_s(config: ControlConfig, job: Record, control: Record) -> float:
    """When the job can be done if it hurries, with the most work that it expects."""
    if job.is_timed:
        return float(control.started_s + job.finish_s - job.begin_s)
    return float(
        control.at_s
        + control.left_s / job.sustainable_speed * (1 + _RESERVE)
        + _RESERVE_TICKS * config.tuning[0].tick_s
    )


def promise(config: ControlConfig, job: Record, control: Record) -> None:
    """Set `control.clear_s` to the first budget drop that the job can finish before, both by plan and if it hurries.

    A promise is never put off before its time has come, since other jobs count on it.
    """
    end_s = max(_sure_end_s(config, job, control), job.finish_s, control.at_s + ROUNDING)
    if control.clear_s <= control.at_s:
        control.clear_s = math.inf
    for drop in range(job.first_fall, job.end_fall):
        if config.falls[drop].at_s >= end_s:
            control.clear_s = min(control.clear_s, config.falls[drop].at_s)
            break


def has_room(config: ControlConfig, job: Record, claims: Array, weights: Array, marks: Array, now_s: float) -> bool:
    """Whether the shared limits can take one more job, now and at each budget drop that may come while it runs.

    `claims` are those of the site's running jobs, followed by this job's own.
    """
    own = claims[len(claims) - 1]
    for limit in range(len(config.budgets_w[job.site])):
        budget_w = lowest(config.tuning[0], config.budgets_w[job.site][limit], now_s, 0.0)
        if not _fits(config, claims, weights, marks, limit, -math.inf, budget_w):
            return False
    for index in range(job.first_fall, job.end_fall):
        drop = config.falls[index]
        if drop.at_s > own.clear_s - ROUNDING:
            break
        if drop.at_s > now_s and not _fits(config, claims, weights, marks, drop.limit, drop.at_s, drop.budget_w):
            return False
    return True


def _fits(
    config: ControlConfig, claims: Array, weights: Array, marks: Array, limit: int, at_s: float, budget_w: float
) -> bool:
    if weights[claims[len(claims) - 1].weight_row][limit] == 0:
        return True
    return least_total_w(config, claims, weights, marks, limit, at_s) <= budget_w + ROUNDING


def awaits_downtime(config: ControlConfig, job: Record, control: Record) -> bool:
    """Whether the job could run into a downtime of its nodes, and has the wall time to wait until that is over."""
    expected_s = control.left_s / job.sustainable_speed
    if job.is_timed or control.left_s <= job.work_s:  # then the plan shows that its own time will do
        expected_s = min(expected_s, job.finish_s - job.begin_s)
    latest_start_s = control.killed_at_s - job.walltime_s + job.wait_s
    for index in range(job.first_downtime, job.end_downtime):
        window = config.downtime[index]
        if control.at_s < window.end_s <= latest_start_s and control.at_s + expected_s > window.start_s + ROUNDING:
            return True
    return False

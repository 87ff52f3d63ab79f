"""When each job must end so that nobody is late, and when it must start so that it can."""

import math
from collections.abc import Sequence

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import FOLLOW, Brief, Record
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay.runs import Run
from pulseplan.models.simulation.duty import Duty

LIKELY_RESERVE = 0.03  # the share of its time that a controller keeps back


def set_due_times(campaign: Campaign, makespan_s: float, runs: Sequence[Run], brief: Brief, duty: Duty) -> None:
    """Fill in when each job must end, backwards through the order that the batch system keeps.

    A job is due at its deadline, at the next downtime of its nodes, and early enough for the jobs after it. One that is
    planned late is due when planned.
    """
    jobs, place = brief.jobs, {run.number: position for position, run in enumerate(runs)}
    wants_haste = campaign.objective == "makespan" or campaign.weights.makespan_s
    due_s = campaign.jobs.deadline_s[[run.job for run in runs]].clip(
        max=makespan_s if wants_haste else campaign.horizon_s
    )
    has_downtime = jobs["first_downtime"] < jobs["end_downtime"]
    due_s[has_downtime] = due_s[has_downtime].clip(max=brief.downtime["start_s"][jobs["first_downtime"][has_downtime]])
    jobs["due_s"] = jobs["free_s"] = np.maximum(due_s, jobs["finish_s"])
    for run, job in reversed(list(zip(runs, jobs, strict=True))):
        job.free_s = max(min(job.free_s, job.due_s), job.finish_s)
        latest_s = job.due_s - _needed_s(job, duty)
        if duty.on_grid:
            latest_s = math.floor((latest_s + TOLERANCE) / campaign.slot_s) * campaign.slot_s
        for earlier in (jobs[place[number]] for number in (*run.follows, *run.needs)):
            earlier.due_s = min(earlier.due_s, max(latest_s, job.begin_s))
            earlier.free_s = min(earlier.free_s, job.begin_s)


def _needed_s(job: Record, duty: Duty) -> float:
    """Its planned time, or more if its longest run would need that even at its sure speed."""
    expected, planned_s = duty.expected, float(job.finish_s - job.begin_s)
    longest_s = (job.work_s + expected.runtime_error * job.whole_s) / job.sure_speed * (1 + LIKELY_RESERVE)
    return float(max(planned_s, longest_s if expected.given() and not job.is_timed else 0.0) + expected.late_start_s)


def set_launch_times(campaign: Campaign, runs: Sequence[Run], brief: Brief, duty: Duty) -> None:
    """Fill in when the batch system may start each job: as planned, or earlier where an overrun would make it late.

    Starting a little early usually costs less than hurrying at the end. The jobs before it then make way likewise.
    """
    jobs, place = brief.jobs, {run.number: position for position, run in enumerate(runs)}
    jobs["launch_s"] = jobs["begin_s"]
    if duty.controller == FOLLOW or duty.on_grid:
        return
    end_by_s = jobs["due_s"].copy()
    for position, (run, job) in reversed(list(enumerate(zip(runs, jobs, strict=True)))):
        overrun_s = duty.expected.runtime_error * run.planned_s
        advance_s = min(max(job.finish_s + overrun_s - end_by_s[position], 0.0), overrun_s)
        job.launch_s = max(job.begin_s - advance_s, _earliest_s(campaign, run))
        for number in (*run.follows, *run.needs):
            end_by_s[place[number]] = min(
                end_by_s[place[number]], max(end_by_s[position] - run.planned_s - overrun_s, job.launch_s)
            )


def _earliest_s(campaign: Campaign, run: Run) -> float:
    """The earliest start that breaks no rule which the controllers cannot see."""
    extras, node_type = campaign.jobs.extras_of(run.job), run.node_type(campaign)
    is_bound = extras.fixed_start_s is not None or any(extras.data_gb) or node_type.bandwidth_gb_per_s < math.inf
    if is_bound or run.is_timed or run.is_resumed:
        return run.start_s
    ends_s = [end * campaign.slot_s for node in run.leg.nodes for _, end in campaign.down_slots.get(node, ())]
    up_since_s = max((end_s for end_s in ends_s if end_s <= run.start_s + TOLERANCE), default=0.0)
    return min(max(campaign.jobs.release_s.item(run.job), up_since_s), run.start_s)

"""The old plan as a schedule of the remainder, and what a replan must keep of its running jobs."""

import math

import numpy as np
import pandas as pd

from pulseplan.models.levers.extras import HeldPoint, Running
from pulseplan.models.replay.segments import Pulse
from pulseplan.models.schedule import Schedule
from pulseplan.tracking.attempts import pulses_table
from pulseplan.tracking.plan_in_force import PlanInForce
from pulseplan.tracking.remainder import Remainder, continued, slot_from


def earlier_schedule(plan: PlanInForce, rest: Remainder) -> Schedule:
    """Return what is left of the old plan, on the remainder's slots. It lacks the new jobs, and those that failed."""
    placed, retried = {}, set(rest.retried)
    for number, job in enumerate(rest.kept):
        if job >= len(plan.segments) or (job in retried and plan.segments[job].start_s < rest.begins_s):
            continue
        nodes = rest.running[job].nodes if job in rest.running else plan.segments[job].nodes
        placed[rest.campaign.jobs.ids[number]] = nodes, _pulses_to_come(plan, rest, number)
    return Schedule.from_frame(
        pulses_table(rest.campaign, placed),
        fans=_rows_to_come(plan.fans, rest),
        supply=_rows_to_come(plan.supply, rest),
        transfers=rest.transfers[rest.transfers["job"].isin(list(placed))],
    )


def running_marks(plan: PlanInForce, rest: Remainder) -> dict[int, Running]:
    """Return what the replan must keep of each running job, by its index in the remainder."""
    campaign, marks = rest.campaign, {}
    for number, job in enumerate(rest.kept):
        if job not in rest.running:
            continue
        attempt, segment, pulses = rest.running[job], plan.segments[job], _pulses_to_come(plan, rest, number)
        first, variants = pulses[0], {pulse.variant for pulse in pulses}
        is_steered = campaign.min_pulse_s < math.inf and campaign.jobs.gpus_per_node[number] > 0
        # Replay charges no change of variant at a job's first pulse, so that one must stay what its work allows for.
        keeps_variant = len(segment.curve.strategies) > 1 and (segment.curve.switch_s > 0 or not is_steered)
        held_point = None
        if len(pulses) == 1 and (segment.is_timed or not is_steered):
            held_point = HeldPoint(first.clock_mhz, first.variant)
        elif keeps_variant and len(variants) == 1:
            held_point = HeldPoint(None, first.variant)
        marks[number] = Running(
            nodes=tuple(campaign.cluster.nodes.index_of[name] for name in attempt.nodes),
            latest_finish_s=max(attempt.end_s, attempt.start_s + segment.planned.length_s) - rest.begins_s,
            held_point=held_point,
            is_timed=segment.is_timed,
            first_variant=first.variant if keeps_variant and len(variants) > 1 else None,
        )
    return marks


def _pulses_to_come(plan: PlanInForce, rest: Remainder, number: int) -> list[Pulse]:
    """Return the whole slots of pulses in which the old plan would finish the remainder's job `number`."""
    campaign, job = rest.campaign, rest.kept[number]
    segment = continued(campaign, plan.segments[job], rest.begins_s, is_running=job in rest.running)
    finish_s = segment.done_at_s(segment.start_s, campaign.jobs.runtime_on(segment.node_type.name).item(number))
    end_s = max(slot_from(finish_s, 0, campaign.slot_s) * campaign.slot_s, segment.start_s + campaign.slot_s)
    return segment.pulses_between(segment.start_s, end_s)


def _rows_to_come(table: pd.DataFrame, rest: Remainder) -> pd.DataFrame:
    """Return the rows of a table of fans or supply air on the remainder's slots, as far as they lie in its horizon."""
    campaign, edges_s = rest.campaign, {}
    for edge in ("start_s", "end_s"):
        slots = [slot_from(time_s, rest.begins_s, campaign.slot_s) for time_s in table[edge]]
        edges_s[edge] = np.clip(slots, 0, campaign.slots) * campaign.slot_s
    table = table.assign(**edges_s)
    return table[table["start_s"] < table["end_s"]]

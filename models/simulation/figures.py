"""Turns the final state of simulated runs into their results."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.levers.wear import WearModel
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.simulation.scenario import Scenario
from pulseplan.models.simulation.stepping.layout import HOUR_S, State
from pulseplan.models.tariffs import JOULES_PER_KWH


class Figures(NamedTuple):
    """The results of some simulated runs: a table with a row for each, and arrays by [run, job]."""

    runs: pd.DataFrame
    finish_s: Floats  # for a job that was killed or cancelled, when that happened
    is_late: Bools  # a job that never finishes misses its deadline
    is_killed: Bools  # at its wall time
    is_cancelled: Bools  # since a job that it needs was killed
    is_throttled: Bools  # by the hardware, at any time
    is_held_up: Bools  # whether it started late for another job


def figures_of(scenario: Scenario, states: State) -> Figures:
    """Work out the results of runs that have ended, from their states along a leading axis."""
    campaign, planned = scenario.campaign, scenario.config.jobs
    run, segments = states.run[:, 0], states.segments
    job = np.array([each.job for each in scenario.batch_jobs])
    finish_s, throttled_s, waited_s = np.zeros((3, len(run), len(campaign.jobs)))
    is_killed, is_cancelled = np.zeros((2, *finish_s.shape), np.bool_)
    np.logical_or.at(is_killed.T, job, segments["is_killed"].T)
    np.logical_or.at(is_cancelled.T, job, segments["is_cancelled"].T)
    is_cancelled &= ~is_killed  # a killed segment takes the later ones of its own job along
    np.maximum.at(
        finish_s.T,
        job,
        np.where(segments["is_killed"] | segments["is_cancelled"], segments["stop_s"], segments["done_s"]).T,
    )
    np.add.at(throttled_s.T, job, segments["throttled_s"].T)
    np.maximum.at(waited_s.T, job, (segments["start_s"] - segments["delay_s"] - planned["begin_s"]).T)
    cap_wait_s = segments["start_s"] - segments["launched_s"]
    lateness_s = finish_s - campaign.jobs.deadline_s
    wear = campaign.wear or WearModel()
    is_late = (lateness_s > TOLERANCE) | ((is_killed | is_cancelled) & np.isfinite(campaign.jobs.deadline_s))
    added_kwh = run["energy_j"] / JOULES_PER_KWH
    lost_s = (segments["stop_s"] - segments["start_s"]) * segments["is_killed"]
    ageing_h, cycles = states.nodes["aged_s"].sum(axis=1) / HOUR_S, states.nodes["cycles"].sum(axis=1)
    table = pd.DataFrame(
        {
            "energy_kwh": added_kwh,
            "cost": run["cost"] / JOULES_PER_KWH,
            "carbon_kg": run["carbon"] / JOULES_PER_KWH,
            "facility_kwh": added_kwh + scenario.replay.totals["energy_kwh"]["empty_cluster"],
            "deadlines_met": 1 - is_late.sum(axis=1) / max(np.isfinite(campaign.jobs.deadline_s).sum(), 1),
            "late_jobs": is_late.sum(axis=1),
            "total_lateness_s": np.where(is_late, lateness_s.clip(0), 0).sum(axis=1),
            "makespan_s": finish_s.max(axis=1),
            "peak_temperature_c": run["peak_c"],
            "peak_facility_power_w": run["peak_w"],
            "throttled_s": throttled_s.sum(axis=1),
            **{name: run[name] for name in ("over_limit_s", "over_inlet_s", "over_cap_s", "over_cap_w")},
            "in_downtime_s": run["downtime_s"],
            "blind_s": run["blind_s"],
            "cap_wait_s": np.where(cap_wait_s > 1, cap_wait_s, 0).sum(axis=1),
            "past_walltime": segments["is_killed"].sum(axis=1),
            "lost_node_hours": lost_s @ (planned["end_allocation"] - planned["first_allocation"]) / HOUR_S,
            "cancelled_jobs": is_cancelled.sum(axis=1),
            "ageing_h": ageing_h,
            "cycles": cycles,
            "wear": ageing_h / wear.life_h + cycles / wear.life_cycles,
        }
    )
    terms = table.assign(completion_s=finish_s.sum(axis=1), peak_power_kw=run["peak_w"] / 1000)
    weights = campaign.objective_weights._asdict()
    table.insert(0, "value", sum((weight * terms[name] for name, weight in weights.items() if weight), 0 * added_kwh))
    return Figures(table, finish_s, is_late, is_killed, is_cancelled, throttled_s > 0, waited_s > 1)

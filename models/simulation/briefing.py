"""What the controllers are told about a valid plan. The simulator and an export's agents get the same."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import FALL, FAN, JOB, POINT, PULSE, SEAT, TUNING, Array, Brief
from pulseplan.models.levers.offers import node_share, points_of
from pulseplan.models.levers.plant import RESTING_FAN
from pulseplan.models.replay import Replay
from pulseplan.models.replay.heat import heat_blocks
from pulseplan.models.replay.load import SiteLoad
from pulseplan.models.replay.result import loads_of
from pulseplan.models.replay.runs import MARGIN, MARGIN_S, Run
from pulseplan.models.simulation.caps import with_falls
from pulseplan.models.simulation.disturbances import LEAKAGE_FROM_C, Disturbances
from pulseplan.models.tariffs import slot_kwh_per_w, weighted_price

_TICKS_PER_TAU, _TICK_S = 3, (1.0, 30.0)
_LIKELY_GUARD_K, _LIKELY_RESERVE = 2.0, 0.03  # what a controller keeps back, of the limit and of the time


class Duty(NamedTuple):
    """How the controllers are to work."""

    controller: int
    expected: Disturbances
    margin: float = MARGIN  # of the wall times
    margin_s: float = MARGIN_S
    has_fans: bool = True  # whether they can set them
    has_probes: bool = False
    on_grid: bool = False  # deciding only at slot boundaries, as a schedule must


def records(dtype: np.dtype[Any], count: int, **columns: Any) -> Array:
    array = np.zeros(count, dtype)
    for name, values in columns.items():
        array[name] = values
    return array


def ranges(name: str, sizes: Sequence[int]) -> dict[str, Any]:
    ends = np.cumsum(sizes, dtype=np.int64)
    return {f"first_{name}": ends - np.asarray(sizes, np.int64), f"end_{name}": ends}


def brief_of(campaign: Campaign, replay: Replay, runs: Sequence[Run], duty: Duty) -> Brief:
    """Its jobs are `runs`, in their order."""
    nodes, tuning, loads = campaign.cluster.nodes, _tuning(campaign, duty), loads_of(replay)
    points = [_points(campaign, run) for run in runs]
    seats = np.array([node for run in runs for node in sorted(run.leg.nodes)])
    jobs = records(
        JOB,
        len(runs),
        **ranges("point", [len(own) for own in points]),
        **ranges("seat", [len(run.nodes) for run in runs]),
        **ranges("pulse", [len(run.pulses) for run in runs]),
        begin_s=[run.start_s for run in runs],
        finish_s=[run.finish_s for run in runs],
        site=[run.leg.site for run in runs],
        top_w=[own["gpu_w"].max() for own in points],
        walltime_s=[run.walltime_s(campaign, duty.margin, duty.margin_s) for run in runs],
    )
    airs = [_air(campaign, load) for load in loads]
    pulses = []
    for job, run, own in zip(jobs, runs, points, strict=True):
        pulses += _planned(campaign, run, job, own, duty)
        warmest_c, surge_k = airs[job.site]
        later_s = job.finish_s + (job.finish_s - job.begin_s) / 2 + 3600  # since it may run late
        job.warm_air_c = warmest_c[int(job.begin_s / campaign.slot_s) : int(later_s / campaign.slot_s) + 1].max()
        job.surge_k = 0.0 if duty.on_grid else surge_k
    fans, first_fans = _fans(campaign)
    figures = {name: getattr(nodes, name)[seats] for name in ("r_k_per_w", "r_fast_k_per_w", "tau_s", "limit_c")}
    figures |= {name: ends[nodes.type[seats]] for name, ends in first_fans.items()}
    figures |= {"idle_w": nodes.gpu_idle_w[seats], "tick_decay": np.exp(-tuning[0].tick_s / nodes.tau_s[seats])}
    brief = Brief(
        tuning,
        jobs,
        np.concatenate(points).view(POINT),
        records(SEAT, len(seats), node=seats, **figures),
        fans,
        np.array(pulses, PULSE),
        np.zeros(0, FALL),
        np.pad(np.array([_tariff(campaign, load) for load in loads]).cumsum(axis=1), ((0, 0), (1, 0))),
    )
    jobs["sure_speed"] = [_sure_speed(brief, job) for job in jobs]
    _set_due_times(campaign, replay, runs, brief, duty)
    return with_falls(campaign, runs, brief)


def _tuning(campaign: Campaign, duty: Duty) -> Array:
    """Ticks divide the slot, so that a planned pulse begins on one."""
    nodes, expected = campaign.cluster.nodes, duty.expected
    ticks = 1 if duty.on_grid else math.ceil(campaign.slot_s / np.clip(nodes.tau_s.min() / _TICKS_PER_TAU, *_TICK_S))
    return records(
        TUNING,
        1,
        tick_s=campaign.slot_s / ticks,
        slot_s=campaign.slot_s,
        runtime_error=expected.runtime_error,
        thermal_error_k=expected.thermal_error_k + expected.inlet_drift_k,
        sensor_noise_k=expected.sensor_noise_k,
        watts_factor=1 + 1.2 * expected.leakage_per_k * max(nodes.limit_c.max() - LEAKAGE_FROM_C, 0),
        controller=duty.controller,
        has_inlet_probe=duty.has_probes,
        has_surface_probe=duty.has_probes,
    )


def _fans(campaign: Campaign) -> tuple[Array, dict[str, Any]]:
    """Every type's levels, and where each type's lie."""
    types = campaign.cluster.node_types
    if all(len(each.fans) == 1 for each in types):
        return np.array([tuple(RESTING_FAN)], FAN), {"end_fan": np.ones(len(types), np.int64)}
    fans = np.array([tuple(fan) for each in types for fan in each.fans], FAN)
    return fans, ranges("fan", [len(each.fans) for each in types])


def _points(campaign: Campaign, run: Run) -> Array:
    nodes, members, extras = campaign.cluster.nodes, list(run.leg.nodes), campaign.jobs.extras_of(run.job)
    node_type, gpus = run.node_type(campaign), campaign.jobs.gpus_per_node.item(run.job)
    offered = points_of(run.curve(campaign), node_type, gpus, extras)
    chips_w = len(members) * (gpus * offered.gpu_w + offered.cpu_w) - gpus * nodes.gpu_idle_w[members].sum()
    hosts_w, share = (nodes.host_w - nodes.host_idle_w)[members].sum(), node_share(node_type, gpus, extras.cores)
    figures = {name: getattr(offered, name) for name in ("speed", "gpu_w", "cpu_w", "variant")}
    figures |= {"claim_w": chips_w + max(hosts_w, share * hosts_w), "cost_w": chips_w + share * hosts_w}
    points = records(POINT, len(chips_w), clock_mhz=node_type.clocks_mhz[offered.level], **figures)
    is_planned = np.isin(np.arange(len(points)), list(_positions(campaign, run, points)))
    # The memory bandwidth that the plan does not give a job may be another's.
    demand = offered.bandwidth_gb_per_s
    is_kept = (demand <= demand[is_planned].max()) | (share == 1) | (node_type.bandwidth_gb_per_s == math.inf)
    kept = points[is_planned if campaign.min_pulse_s == math.inf or not gpus else is_kept]
    return kept[np.lexsort((kept["speed"], kept["claim_w"], kept["variant"]))]


def _positions(campaign: Campaign, run: Run, points: Array) -> Iterator[int]:
    """Of each pulse's point."""
    names = list(run.curve(campaign).strategies)
    for beat in run.leg.beats:
        distance = np.abs(points["clock_mhz"] - beat.clock_mhz)
        yield int(np.where(points["variant"] == names.index(beat.variant), distance, np.inf).argmin())


def _planned(campaign: Campaign, run: Run, job: Any, points: Array, duty: Duty) -> list[tuple[float, int]]:
    """The run's pulses. Also fills in what follows from them."""
    positions, leg, node_type = list(_positions(campaign, run, points)), run.leg, run.node_type(campaign)
    extras, switch_s = campaign.jobs.extras_of(run.job), run.curve(campaign).switch_s
    work_s = points["speed"][positions] @ [min(beat.end_s, leg.end_s) - beat.start_s for beat in leg.beats]
    job.work_s, job.switch_s = work_s - switch_s * np.count_nonzero(np.diff(points["variant"][positions])), switch_s
    job.whole_s = leg.share * campaign.jobs.runtime_on(node_type.name)[run.job] / extras.speed_up(len(leg.nodes))
    job.is_timed, job.is_resumed = run.is_timed, run.is_resumed
    is_alone = campaign.jobs.gpus_per_node[run.job] == node_type.gpus
    job.owns_fans = duty.has_fans and len(node_type.fans) > 1 and is_alone
    return [(beat.end_s, job.first_point + position) for beat, position in zip(leg.beats, positions, strict=True)]


def _air(campaign: Campaign, load: SiteLoad) -> tuple[Floats, float]:
    """The warmest inlet in each slot, and the sharpest rise of any inlet."""
    warmest_c, surge_k, last_c = np.full(campaign.slots, -np.inf), 0.0, None
    for block in heat_blocks(campaign, load):
        np.maximum.at(warmest_c, load.slot[block.intervals], block.inlet_c.max(axis=1))
        rises_k = np.diff(block.inlet_c, axis=0, prepend=block.inlet_c[:1] if last_c is None else last_c)
        surge_k, last_c = max(surge_k, rises_k.max()), block.inlet_c[-1:]
    return warmest_c, surge_k


def _tariff(campaign: Campaign, load: SiteLoad) -> Floats:
    """Where energy is no part of the value, it is still not wasted."""
    price = weighted_price(campaign, load.site)
    return slot_kwh_per_w(campaign, load.site, load.supply_c) * (price if price.any() else 1.0)


def _set_due_times(campaign: Campaign, replay: Replay, runs: Sequence[Run], brief: Brief, duty: Duty) -> None:
    """Backwards through the order that the batch system keeps. A job that is planned late is due when planned."""
    jobs, place = brief.jobs, {run.number: position for position, run in enumerate(runs)}
    wants_haste = campaign.objective == "makespan" or campaign.weights.makespan_s
    due_s = campaign.jobs.deadline_s[[run.job for run in runs]].clip(
        max=replay.makespan_s if wants_haste else campaign.horizon_s
    )
    jobs["due_s"] = jobs["free_s"] = np.maximum(due_s, jobs["finish_s"])
    for run, job in reversed(list(zip(runs, jobs, strict=True))):
        job.free_s = max(min(job.free_s, job.due_s), job.finish_s)
        latest_s = job.due_s - _needed_s(job, duty.expected)
        latest_s = math.floor(latest_s / campaign.slot_s + 1e-9) * campaign.slot_s if duty.on_grid else latest_s
        for earlier in (jobs[place[number]] for number in (*run.follows, *run.needs)):
            earlier.due_s = min(earlier.due_s, max(latest_s, job.begin_s))
            earlier.free_s = min(earlier.free_s, job.begin_s)


def _needed_s(job: Any, expected: Disturbances) -> float:
    """Its planned time, or more if its longest run would need that even at its sure speed."""
    planned_s = float(job.finish_s - job.begin_s)
    longest_s = (job.work_s + expected.runtime_error * job.whole_s) / job.sure_speed * (1 + _LIKELY_RESERVE)
    return float(max(planned_s, longest_s if expected.given() and not job.is_timed else 0.0) + expected.late_start_s)


def _sure_speed(brief: Brief, job: Any) -> float:
    """That of the fastest clock that is likely to last, or nearly the planned one."""
    seats, points = brief.seats[job.first_seat : job.end_seat], brief.points[job.first_point : job.end_point]
    room_k = seats["limit_c"] - job.warm_air_c - brief.tuning[0].thermal_error_k - _LIKELY_GUARD_K
    most_w = (room_k / (seats["r_k_per_w"] + seats["r_fast_k_per_w"]).clip(1e-12)).min()
    planned = job.work_s / (job.finish_s - job.begin_s)
    return float(points["speed"][points["gpu_w"] <= most_w].max(initial=planned * (1 - _LIKELY_RESERVE)))

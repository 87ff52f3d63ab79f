"""What each running leg's agent does at a tick: read its sensors, and set what its controller commits to."""

import math

from pulseplan.models.control.controllers import commit, needs_order, perceive, wish
from pulseplan.models.control.layout import FOLLOW, NONE, Brief, Memory, Record
from pulseplan.models.control.power import allowance_w, write_claim
from pulseplan.models.simulation.stepping.layout import State, World
from pulseplan.models.simulation.stepping.room import planned_fan

_MODULUS, _MULTIPLIER = 2**31 - 1, 48_271  # Park and Miller's generator, which is ample for sensor noise
_PROGRESS_STEPS = 100  # a job reports whole percents


def _uniform(run: Record) -> float:
    run.noise = run.noise * _MULTIPLIER % _MODULUS
    return float(run.noise / _MODULUS)


def _noise_k(run: Record, setting: Record) -> float:
    return float(setting.sensor_noise_k * (2 * _uniform(run) - 1)) if setting.sensor_noise_k > 0 else 0.0


def sense(world: World, brief: Brief, state: State, memory: Memory) -> None:
    run, setting = state.run[0], world.setting[0]
    for node in range(len(state.nodes) if setting.sensor_delay_ticks and run.is_tick else 0):
        state.sinks_c[run.tick % len(state.sinks_c), node] = state.nodes[node].sink_c
    for position in range(run.running):
        number = state.running[position]
        leg, progress = state.legs[number], math.nan
        if brief.tuning[0].controller != FOLLOW:
            _read(world, brief, state, memory, number)
            if setting.reports_progress:
                share_left = min(leg.left_s / (leg.factor * brief.jobs[number].whole_s), leg.share_left)
                progress = math.floor((1 - share_left) * _PROGRESS_STEPS) / _PROGRESS_STEPS
        perceive(brief, memory, number, run.now_s, progress)


def _read(world: World, brief: Brief, state: State, memory: Memory, number: int) -> None:
    run, setting, job, point = state.run[0], world.setting[0], brief.jobs[number], state.legs[number].point
    tick, own_w = run.tick - setting.sensor_delay_ticks, 0.0 if point == NONE else brief.points[point].gpu_w
    at_s = tick * brief.tuning[0].tick_s if setting.sensor_delay_ticks else run.now_s
    for seat in range(job.first_seat, job.end_seat):
        index, reading = brief.seats[seat].node, memory.readings[seat]
        node, figures, reading.planned_fan = state.nodes[index], world.nodes[index], planned_fan(world, run.slot, index)
        if setting.sensor_dropout > 0 and _uniform(run) < setting.sensor_dropout:
            continue
        sink_c = state.sinks_c[tick % len(state.sinks_c), index] if setting.sensor_delay_ticks else node.sink_c
        die_c = sink_c + node.r_fast_k_per_w * max(own_w * node.leakage, figures.idle_w)
        reading.die_c, reading.die_at_s = die_c + _noise_k(run, setting), at_s
        if brief.tuning[0].has_inlet_probe:
            inlet_c = state.sites[figures.site].air_c + state.racks[figures.rack].warming_k
            reading.inlet_c, reading.inlet_at_s = inlet_c + _noise_k(run, setting), run.now_s
            reading.surface_c, reading.surface_at_s = sink_c + _noise_k(run, setting), at_s


def first_asking(brief: Brief, state: State, memory: Memory) -> int:
    for position in range(state.run[0].running):
        if needs_order(brief, memory, state.running[position]):
            return int(state.running[position])
    return NONE


def act(world: World, brief: Brief, state: State, memory: Memory) -> None:
    run = state.run[0]
    for position in range(run.running):
        wish(brief, memory, state.running[position])
    for site in range(len(state.sites)):
        slot = world.slots[site, run.slot]
        budget_w = math.inf if brief.tuning[0].controller == FOLLOW else slot.cap_w - slot.empty_w
        count, wanted_w = 0, 0.0
        for position in range(run.running if budget_w < math.inf else 0):
            if brief.jobs[state.running[position]].site == site:
                write_claim(brief, memory, state.running[position], state.claims[count])
                state.legs[state.running[position]].least_w = state.claims[count].least_w
                count, wanted_w = count + 1, wanted_w + state.claims[count].wanted_w
        claims, own = state.claims[:count], 0
        for position in range(run.running):
            if brief.jobs[state.running[position]].site == site:
                allowed_w = allowance_w(claims, own, budget_w) if wanted_w > budget_w else math.inf
                _set(brief, state, memory, state.running[position], allowed_w)
                own += 1


def _set(brief: Brief, state: State, memory: Memory, number: int, allowed_w: float) -> None:
    run, leg, mind = state.run[0], state.legs[number], memory.minds[number]
    point = commit(brief, memory, number, allowed_w)
    if leg.point != NONE and brief.points[point].variant != brief.points[leg.point].variant:
        leg.left_s += brief.jobs[number].switch_s
    if point != leg.point or mind.changed_s == run.now_s:
        run.is_stale, run.changed_s = True, run.now_s
    leg.point, leg.is_throttled = point, False
    run.blind_s += brief.tuning[0].tick_s if mind.is_blind and run.is_tick else 0.0

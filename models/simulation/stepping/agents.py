"""The simulated node agents: each reads its segment's sensors, and sets the operating point that its controller picks.

That happens once in every control period, or *tick*. A *point* is the index of a clock and a variant of the app, and a
*claim* is the watts that a segment asks of the limits that its site's jobs share, such as the power cap.

`world` has the simulation's constants, and `state` what changes in one *run*, or simulated execution of the plan.
`config` is what the controllers are told, and `memory` their state.

A segment's `left_s` is its real work left, and `factor` its job's real work as a multiple of the estimate, `whole_s`.
`state.sinks_c` is a ring buffer of recent temperatures by [tick, node]. The controller FOLLOW only runs the planned
pulses, so it reads no sensor and makes no claim.
"""

import math

from pulseplan.models.control.controllers import commit, needs_action, request_point, update_state
from pulseplan.models.control.layout import FOLLOW, NONE, ControlConfig, Memory, Record
from pulseplan.models.control.sharing import allowance_w, drawn_w, is_scarce, write_claim
from pulseplan.models.simulation.stepping.layout import State, World
from pulseplan.models.simulation.stepping.machine_room import planned_fan

_MODULUS, _MULTIPLIER = 2**31 - 1, 48_271  # Park and Miller's generator, which is ample for sensor noise
_PROGRESS_STEPS = 100  # a job reports whole percents


def _uniform(run: Record) -> float:
    """Draw a number from 0 to 1, and advance the run's random generator."""
    run.noise = run.noise * _MULTIPLIER % _MODULUS
    return float(run.noise / _MODULUS)


def _noise_k(run: Record, setting: Record) -> float:
    return float(setting.sensor_noise_k * (2 * _uniform(run) - 1)) if setting.sensor_noise_k > 0 else 0.0


def sense(world: World, config: ControlConfig, state: State, memory: Memory) -> None:
    """Give each running segment's controller its sensor readings and the job's reported progress."""
    run, setting = state.run[0], world.setting[0]
    if setting.sensor_delay_ticks and run.is_tick:  # keep the temperatures that the sensors will show later
        for node in range(len(state.nodes)):
            state.sinks_c[run.tick % len(state.sinks_c), node] = state.nodes[node].sink_c
    for position in range(run.running_count):
        number = state.running[position]
        segment = state.segments[number]
        progress = math.nan
        if config.tuning[0].controller != FOLLOW:
            _read_sensors(world, config, state, memory, number)
            if setting.reports_progress:
                # `segment.share_left` is the least share of the job that has been left so far. A restart or a change of
                # variant adds to `left_s`, but the reported progress must not go back.
                share_left = min(segment.left_s / (segment.factor * config.jobs[number].whole_s), segment.share_left)
                progress = math.floor((1 - share_left) * _PROGRESS_STEPS) / _PROGRESS_STEPS
        update_state(config, memory, number, run.now_s, progress)


def _read_sensors(world: World, config: ControlConfig, state: State, memory: Memory, number: int) -> None:
    """Write a segment's readings into `memory`, with the sensors' delay, noise and dropout."""
    run, setting = state.run[0], world.setting[0]
    job, point = config.jobs[number], state.segments[number].point
    tick = run.tick - setting.sensor_delay_ticks
    own_w = 0.0 if point == NONE else config.points[point].gpu_w
    at_s = tick * config.tuning[0].tick_s if setting.sensor_delay_ticks else run.now_s
    for allocation in range(job.first_allocation, job.end_allocation):
        index, reading = config.allocations[allocation].node, memory.readings[allocation]
        node, constants = state.nodes[index], world.nodes[index]
        reading.planned_fan = planned_fan(world, run.slot, index)
        reading.has_sensor = setting.has_sensors
        if setting.sensor_dropout > 0 and _uniform(run) < setting.sensor_dropout:
            continue
        sink_c = state.sinks_c[tick % len(state.sinks_c), index] if setting.sensor_delay_ticks else node.sink_c
        if setting.has_sensors:
            die_c = sink_c + node.r_fast_k_per_w * max(own_w * node.leakage, constants.idle_w)
            reading.die_c, reading.die_at_s = die_c + _noise_k(run, setting), at_s
        if config.tuning[0].has_inlet_probe:
            inlet_c = state.sites[constants.site].air_c + state.racks[constants.rack].warming_k
            reading.inlet_c, reading.inlet_at_s = inlet_c + _noise_k(run, setting), run.now_s
            reading.surface_c, reading.surface_at_s = sink_c + _noise_k(run, setting), at_s


def first_needing_action(config: ControlConfig, state: State, memory: Memory) -> int:
    """Return the first running segment that needs a choice from the learned policy, or NONE."""
    for position in range(state.run[0].running_count):
        if needs_action(config, memory, state.running[position]):
            return int(state.running[position])
    return NONE


def gather_claims(config: ControlConfig, state: State, site: int) -> int:
    """Copy the claims of a site's running segments into `state.claims`, and return how many there are."""
    count = 0
    for position in range(state.run[0].running_count):
        number = state.running[position]
        if config.jobs[number].site == site:
            state.claims[count] = state.segment_claims[number]
            count += 1
    return count


def act(config: ControlConfig, state: State, memory: Memory) -> None:
    """Let each controller request a point, share out each site's limits, and set the points."""
    run = state.run[0]
    # `budgets_w` is [site, limit, slot], so its second axis is empty if there is no shared limit.
    shares_limits = config.tuning[0].controller != FOLLOW and config.budgets_w.shape[1] > 0
    for position in range(run.running_count):
        number = state.running[position]
        request_point(config, memory, number)
        if shares_limits:
            write_claim(config, memory, number, state.segment_claims[number])
    for site in range(len(state.sites)):
        _set_site_points(config, state, memory, site, shares_limits)


def _set_site_points(config: ControlConfig, state: State, memory: Memory, site: int, shares_limits: bool) -> None:
    """Set the point of each segment that runs in a site, within its share of the site's limits."""
    run, pulse_s = state.run[0], config.tuning[0].min_pulse_s
    claims = state.claims[: gather_claims(config, state, site) if shares_limits else 0]
    # `weights` says how much a job's watt counts against each limit. `counted_hosts` is scratch space, so that a shared
    # host counts only once.
    weights, counted_hosts = config.weights, state.counted_hosts
    must_share = shares_limits and is_scarce(config, site, claims, weights, run.now_s, pulse_s)
    own = 0  # the position in `claims` of the segment whose point is being set
    for position in range(run.running_count):
        number = state.running[position]
        job = config.jobs[number]
        if job.site != site:
            continue
        allowed_w = lasting_w = math.inf  # now, and for as long as a new pulse must last
        if must_share:
            allowed_w = lasting_w = allowance_w(config, site, claims, weights, counted_hosts, own, run.now_s, 0.0)
            if pulse_s > 0:
                lasting_w = allowance_w(config, site, claims, weights, counted_hosts, own, run.now_s, pulse_s)
        _set_point(config, state, memory, number, allowed_w, lasting_w)
        if shares_limits and run.now_s < memory.controls[number].held_until_s:  # it may not lower its clock yet
            state.segment_claims[number].least_w = drawn_w(config, memory, job, state.segments[number].point)
        own += 1


def _set_point(
    config: ControlConfig, state: State, memory: Memory, number: int, allowed_w: float, lasting_w: float
) -> None:
    """Let a segment's controller settle on a point within these watts, and make the segment run at it."""
    run, segment, control = state.run[0], state.segments[number], memory.controls[number]
    point = commit(config, memory, number, allowed_w, lasting_w)
    if segment.point != NONE and config.points[point].variant != config.points[segment.point].variant:
        segment.left_s += config.jobs[number].switch_s
    # The controller also sets `changed_s` when it changes a fan. Either change means that the loads must be summed
    # again.
    if point != segment.point or control.changed_s == run.now_s:
        run.loads_are_stale = True
        run.changed_s = run.now_s
    segment.point = point
    segment.is_throttled = False
    # A controller is blind while a sensor's reading is stale or absurd.
    if control.is_blind and run.is_tick:
        run.blind_s += config.tuning[0].tick_s

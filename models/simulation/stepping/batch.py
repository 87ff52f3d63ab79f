"""The simulated batch system, which queues, starts and ends the plan's segments.

Each segment is a batch job. It is launched after its launch time, and after those that the export makes it wait for.
Its agent may then wait for *admission*, until the site's power cap and inlet limits can take its *claim* of watts. It
is killed at its wall time, and those that need it are then cancelled.

`world` has the simulation's constants, and `state` what changes in one *run*, or simulated execution of the plan.
`config` is what the controllers are told, and `memory` their state.

A segment's `launched_s` is when its batch job begins, and `start_s` when its work does, or while it is ready, when it
next tries to. `stop_s` is when it is to checkpoint, and afterwards when it ended. `left_s` is its real work left,
`share_left` the share of its whole job that is left, and `factor` that job's real work as a multiple of the estimate,
`whole_s`. `job.wait_s` is the longest that it may wait for admission. `done_s` is when it completed its work or
checkpointed, and `waits` is the number of segments that it still waits for.

A segment's `number` indexes `state.segments`, `world.segments` and `config.jobs` alike, so a `job` here is one batch
job. A pair of fields `first_x` and `end_x` is a range of rows in another array, without the end. `NONE` is no index.
"""

import math

from pulseplan.models.control.admission import awaits_downtime, can_admit
from pulseplan.models.control.controllers import begin
from pulseplan.models.control.layout import FOLLOW, NONE, ControlConfig, Memory, Record
from pulseplan.models.control.sharing import write_claim
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.simulation.stepping.agents import gather_claims
from pulseplan.models.simulation.stepping.layout import ENDED, READY, RUNNING, State, World


def make_ready(world: World, config: ControlConfig, state: State, number: int, from_s: float) -> None:
    """Queue a segment that waits for no other, to start after `from_s`, its launch time and its random delay."""
    # `state.run`, `config.tuning` and `world.setting` are arrays of one record each.
    run, segment, slot_s = state.run[0], state.segments[number], config.tuning[0].slot_s
    segment.status = READY
    segment.start_s = max(config.jobs[number].launch_s, from_s) + segment.delay_s
    # A cancelled segment does not wait, since starting it only ends it. With `on_grid`, the others start only on slot
    # boundaries.
    if segment.is_cancelled:
        segment.start_s = from_s
    elif world.setting[0].on_grid:
        segment.start_s = math.ceil((segment.start_s - TOLERANCE) / slot_s) * slot_s
    segment.launched_s = segment.start_s
    state.ready[run.ready_count] = number
    run.ready_count += 1
    run.next_start_s = min(run.next_start_s, segment.start_s)


def start_due(world: World, config: ControlConfig, state: State, memory: Memory) -> None:
    """Start the ready segments whose time has come and that are admitted, and update `run.next_start_s`."""
    run = state.run[0]
    run.next_start_s = math.inf
    position = 0
    while position < run.ready_count:
        number = state.ready[position]
        segment = state.segments[number]
        if segment.start_s <= run.now_s + TOLERANCE and not segment.is_cancelled:
            segment.start_s = _earliest_s(world, config, state, memory, number)
        if segment.start_s > run.now_s:
            run.next_start_s = min(run.next_start_s, segment.start_s)
            position += 1
        else:  # the last of the queue takes its place
            run.ready_count -= 1
            state.ready[position] = state.ready[run.ready_count]
            _start(world, config, state, memory, number)


def _earliest_s(world: World, config: ControlConfig, state: State, memory: Memory, number: int) -> float:
    """Now if the segment can begin its work, and otherwise when it should try again.

    It is not launched on a node that has failed or is down. Once launched, its agent may wait for admission too.
    """
    run, tuning = state.run[0], config.tuning[0]
    job, segment = config.jobs[number], state.segments[number]
    free_s = run.repaired_s if _uses(config, number, run.failed_node) else 0.0
    window = _downtime_at(config, job, run.now_s)
    # A downtime holds back only a segment that is being launched now, and only if the downtime ever ends.
    if window != NONE and segment.launched_s >= run.now_s - TOLERANCE and config.downtime[window].end_s < math.inf:
        free_s = max(free_s, config.downtime[window].end_s)
    if run.now_s < free_s - TOLERANCE:
        segment.launched_s = free_s
        return float(free_s)
    # FOLLOW only runs the planned pulses, and never waits for admission.
    if tuning.controller == FOLLOW or run.now_s >= segment.launched_s + job.wait_s:
        return float(run.now_s)
    # `begin` resets the segment's controller as if its work started now. Here that only serves to work out its claim.
    begin(config, memory, number, run.now_s, segment.launched_s)
    # The claims of the site's `count` running segments come first, and this segment's own goes after them.
    count = gather_claims(config, state, job.site)
    write_claim(config, memory, number, state.claims[count])
    # `config.weights` says how much a job's watt counts against each of its site's limits. `counted_hosts` is scratch
    # space, so that a host that several segments share counts only once.
    is_admitted = can_admit(config, job, state.claims[: count + 1], config.weights, state.counted_hosts, run.now_s)
    # It also waits if it could run into a downtime of its nodes, and may wait until that is over.
    is_admitted = is_admitted and not awaits_downtime(config, job, memory.controls[number])
    if is_admitted:
        return float(run.now_s)
    next_decision_s = (run.tick + 1) * tuning.tick_s
    return float(min(next_decision_s, segment.launched_s + job.wait_s))


def _downtime_at(config: ControlConfig, job: Record, time_s: float) -> int:
    """The index of the window in which one of the job's nodes is down at this time, or NONE."""
    for index in range(job.first_downtime, job.end_downtime):
        if config.downtime[index].start_s <= time_s + TOLERANCE < config.downtime[index].end_s:
            return int(index)
    return NONE


def _uses(config: ControlConfig, number: int, node: int) -> bool:
    """Whether segment `number` runs on this node."""
    is_used = False
    for allocation in range(config.jobs[number].first_allocation, config.jobs[number].end_allocation):
        is_used |= config.allocations[allocation].node == node
    return is_used


def _start(world: World, config: ControlConfig, state: State, memory: Memory, number: int) -> None:
    """Begin a segment's work, or end it at once if it was cancelled or has no work left."""
    run, job, segment = state.run[0], config.jobs[number], state.segments[number]
    # `previous` is the segment before it in the same job, from whose checkpoint it resumes.
    previous = world.segments[number].previous
    segment.share_left = 1.0 if previous == NONE else state.segments[previous].share_left
    if segment.is_cancelled:
        _end_segment(world, config, state, number)
        return
    if segment.share_left == 0:  # an earlier segment did all the work
        segment.done_s = state.segments[previous].done_s
        _end_segment(world, config, state, number)
        return
    segment.status = RUNNING
    # `point` is the index in `config.points` of its clock and variant. It has none until its controller decides.
    segment.point = NONE
    # `overhead_s` is the work that its restart or set-up adds.
    segment.left_s = segment.share_left * segment.factor * job.whole_s + world.segments[number].overhead_s
    # A timed segment is told to checkpoint after its planned duration, from `begin_s` to `finish_s`, whatever work it
    # has done.
    segment.stop_s = run.now_s + job.finish_s - job.begin_s if job.is_timed else math.inf
    state.running[run.running_count] = number
    run.running_count += 1
    run.must_decide = True  # the controllers decide now, without waiting for the next tick
    begin(config, memory, number, run.now_s, segment.launched_s)
    write_claim(config, memory, number, state.segment_claims[number])


def next_end_s(config: ControlConfig, state: State) -> float:
    """Return when the first running segment finishes, is told to checkpoint or is killed, at the present speeds."""
    run, end_s = state.run[0], math.inf
    for position in range(run.running_count):
        number = state.running[position]
        segment = state.segments[number]
        killed_s = segment.launched_s + config.jobs[number].walltime_s
        done_s = run.now_s + segment.left_s / config.points[segment.point].speed
        end_s = min(end_s, segment.stop_s, killed_s, done_s)
    return end_s


def count_step(world: World, config: ControlConfig, state: State, step_s: float) -> None:
    """Count the work of the step just taken, and end the segments that are done, told to checkpoint or out of time."""
    run = state.run[0]
    for position in range(run.running_count - 1, -1, -1):
        number = state.running[position]
        segment = state.segments[number]
        speed = config.points[segment.point].speed
        segment.left_s -= step_s * speed
        if segment.is_throttled:
            segment.throttled_s += step_s
        # `run.now_s` is already the end of the step, so this tests its middle. `run.downtime_s` sums the time that
        # segments ran on nodes that were down.
        if _downtime_at(config, config.jobs[number], run.now_s - step_s / 2) != NONE:
            run.downtime_s += step_s
        is_done = segment.left_s <= 2 * TOLERANCE * speed
        if is_done or run.now_s >= segment.stop_s - TOLERANCE:
            # `left_s` includes the overhead, so `min` keeps a segment that stops during it from adding to the work.
            share_left = 0.0 if is_done else segment.left_s / (segment.factor * config.jobs[number].whole_s)
            segment.share_left = min(segment.share_left, share_left)
            segment.done_s = run.now_s
        elif run.now_s >= segment.launched_s + config.jobs[number].walltime_s - TOLERANCE:
            segment.is_killed = True
        else:
            continue
        _remove_running(state, position)
        _end_segment(world, config, state, number)


def fail_node(world: World, config: ControlConfig, state: State) -> None:
    """Let the run's chosen node fail. The segments on it lose their work, and run again once it is repaired."""
    run = state.run[0]
    run.failure_s = math.inf  # the time of the coming failure, and a run has only one
    run.repaired_s = run.now_s + world.setting[0].repair_s
    for position in range(run.running_count - 1, -1, -1):
        number = state.running[position]
        if _uses(config, number, run.failed_node):
            _remove_running(state, position)
            make_ready(world, config, state, number, run.repaired_s)


def _remove_running(state: State, position: int) -> None:
    """Take a segment off the list of running ones, by moving the last into its place. So callers go backwards."""
    run = state.run[0]
    run.running_count -= 1
    state.running[position] = state.running[run.running_count]
    run.loads_are_stale = True  # the nodes' power must be summed again
    run.changed_s = run.now_s  # the last change of load, from which the temperatures' time to settle is counted


def _end_segment(world: World, config: ControlConfig, state: State, number: int) -> None:
    """End a segment, and unblock those that wait for it. If it did not succeed, those that need it are cancelled."""
    run, segment = state.run[0], state.segments[number]
    segment.status = ENDED
    segment.stop_s = run.now_s
    run.unended -= 1
    for entry in range(world.segments[number].first_successor, world.segments[number].end_successor):
        later = state.segments[world.successors[entry]]
        later.waits -= 1
        # The successors before `end_dependent` need it to succeed. The others only follow it on its GPUs or cores.
        if (segment.is_killed or segment.is_cancelled) and entry < world.segments[number].end_dependent:
            later.is_cancelled = True
        if later.waits == 0:
            make_ready(world, config, state, world.successors[entry], run.now_s)

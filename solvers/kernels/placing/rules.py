"""The rules of two simple solvers: how `index` chooses nodes, and how `pulse` switches clocks.

Both solvers are backfilling with one decision replaced. A *step* is a run of slots as long as the shortest pulse, and
heat and the power cap allow it the operating points before its `end_point`.

A node's `idle_ceiling_c` is the warmest air that it can stand when idle. Each watt above idle takes `r_fast_k_per_w`
off that at once, and `r_k_per_w` more as the heat sink warms. A *cell* is one node in one slot, and its `sink_k` is how
far the node's GPUs have warmed the sink. `decay` is the share of a sink's distance from its steady state that is left
after a slot, and LAGGED_C is the inlet air as the sink feels it. A segment's `due` time lets it and its descendants
meet their deadlines.

A step lasts `span` slots. A cell's `tenants` counts the segments that share its node, `taken` is their GPUs, and
`heat_w` is what its hottest GPU draws above idle. A point's `load_w` is the watts of one GPU, of which the mode's
`off_die_w` does not heat the die.
"""

import math

from pulseplan.solvers.kernels.core.records import GPUS, INLET_C, LAGGED_C, Array, Placements, Problem, ResourceProfile
from pulseplan.solvers.kernels.placing.ceilings import steady_ceiling_w
from pulseplan.solvers.runtime.jit import kernel

# The thermostat slows down once a die is within HIGH_UNTIL_K of its limit, and speeds up again at LOW_UNTIL_K below it.
HIGH_UNTIL_K, LOW_UNTIL_K = 5.0, 15.0
_RECENT_SLOTS = 12  # how far back utilisation is averaged
_INDEX_SPAN_K = 20.0  # in `state_index`, this many kelvin of headroom weigh as much as full utilisation


@kernel
def state_index(problem: Problem, profile: ResourceProfile, node: int, slot: int, exhaust_k: float) -> float:
    """Return a node's recent utilisation plus a term that grows as its die nears the limit. Less is better.

    `exhaust_k` is what the nodes already chosen for the segment add to its inlet.
    """
    spec = problem.nodes[node]
    first = max(slot - _RECENT_SLOTS, 0)
    busy = 0.0
    for earlier in range(first, slot + 1):
        cell = profile.cells[node, earlier]
        if cell.tenants:  # segments share the node
            busy += cell.taken[GPUS] / spec.capacity[GPUS]
        elif cell.heat_w > 0:  # one segment has the whole node
            busy += 1.0
    air_c = profile.air[slot, INLET_C, spec.rack] + exhaust_k
    headroom_k = spec.idle_ceiling_c - air_c - profile.cells[node, slot].sink_k
    return float(busy / (slot + 1 - first) - headroom_k / _INDEX_SPAN_K)


@kernel
def shape_by_thermostat(
    problem: Problem, profile: ResourceProfile, placed: Placements, steps: Array, count: int, number: int
) -> int:
    """Choose the steps' points as a thermostat with hysteresis would, and return how many steps are used, or 0.

    The segment runs at the fastest safe point until its weakest die is warm, and then at the lowest-power point until
    the die is cool or time is short.
    """
    segment = problem.segments[number]
    assignment = placed.assignments[number]
    points = problem.points
    mode = problem.modes[assignment.mode]
    # The thermostat watches the node that can sustain the least power.
    node = 0
    least_w = math.inf
    for index in range(segment.nodes_at, segment.nodes_at + mode.width):
        spec = problem.nodes[placed.nodes[index]]
        ceiling_w = steady_ceiling_w(spec, profile.air[assignment.start, INLET_C, spec.rack])
        if ceiling_w < least_w:
            node, least_w = placed.nodes[index], ceiling_w

    # Give each step its fastest point, and note the most work that later steps can do by the due time.
    due = min(segment.due, segment.free_due)  # it keeps a deadline even if lateness has a price
    later_work = 0.0
    for index in range(count - 1, -1, -1):
        step = steps[index]
        step.point = mode.first_point
        step.most_work = later_work
        for point in range(mode.first_point, step.end_point):
            step.point = point if points[point].speed > points[step.point].speed else step.point
        in_time = max(min(step.span, due - assignment.start - index * mode.pulse_slots), 0.0)
        later_work += points[step.point].speed * in_time

    spec = problem.nodes[node]
    work_left = mode.work
    is_high = True
    sink_k = profile.cells[node, assignment.start].sink_k
    for index in range(count):
        step = steps[index]
        slot = assignment.start + index * mode.pulse_slots
        in_time = max(min(step.span, due - slot), 0.0)
        # Slow down only if the later steps, at their fastest, can still finish the work in time.
        if not is_high and work_left <= points[mode.first_point].speed * in_time + step.most_work:
            step.point = mode.first_point
        if work_left <= points[step.point].speed * (step.span + problem.epsilon):
            return index + 1
        work_left -= points[step.point].speed * step.span
        heat_w = points[step.point].load_w - mode.off_die_w - spec.gpu_idle_w
        for _ in range(int(step.span)):
            sink_k += (1 - spec.decay) * (spec.r_k_per_w * heat_w - sink_k)
        air_c = profile.air[slot + int(step.span), LAGGED_C, spec.rack]
        headroom_k = spec.idle_ceiling_c - air_c - sink_k - spec.r_fast_k_per_w * heat_w
        is_high = headroom_k > HIGH_UNTIL_K if is_high else headroom_k >= LOW_UNTIL_K
    # The steps ran out before the work was done.
    return 0

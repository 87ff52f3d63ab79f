"""The earliest start that a segment's parents allow, for the kernels that place segments parents first."""

from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.runtime.jit import kernel


@kernel
def ready_slot(segment: Record, relatives: Array, assignments: Array) -> int:
    """Return the first slot in which the segment may start, or NONE while one of its parents is not placed.

    `segment.earliest` is its release, or the soonest that its ancestors can finish. `relatives` lists its parents from
    `first_parent` up to but not including `first_child`. An assignment whose mode is NONE is not placed, and its `end`
    is the slot after its last.
    """
    ready = int(segment.earliest)
    # Later parents tend to be placed last, so looking at them first keeps a large fan-in cheap.
    for relative in range(segment.first_child - 1, segment.first_parent - 1, -1):
        parent = assignments[relatives[relative]]
        if parent.mode == NONE:
            return NONE
        ready = max(ready, parent.end)
    return ready

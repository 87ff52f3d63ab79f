"""Allocation of the arrays that the kernels work in, since a kernel cannot allocate."""

import numpy as np

from pulseplan.solvers.compiled import layout
from pulseplan.solvers.compiled.layout import (
    GPUS,
    NONE,
    Array,
    Placements,
    Problem,
    ReferenceSchedule,
    ResourceProfile,
    Scratch,
)
from pulseplan.solvers.compiled.machines import Machines


def new_placements(problem: Problem) -> Placements:
    """Return placements in which no segment is placed."""
    last = problem.segments[-1]
    assignments = np.zeros(len(problem.segments), layout.ASSIGNMENT)
    assignments["mode"] = NONE
    nodes = np.zeros(last.nodes_at + problem.modes["width"][last.first_mode :].max(), np.int32)
    return Placements(assignments, nodes, np.zeros(last.pulses_at + last.most_slots, np.int32))


def copy_placements(placed: Placements) -> Placements:
    """Return a copy that shares no array with the original."""
    return Placements(*(array.copy() for array in placed))


def no_reference() -> ReferenceSchedule:
    """Return the empty reference schedule, for planning without an earlier plan."""
    return ReferenceSchedule(np.zeros(0, layout.ASSIGNMENT), np.zeros(0, np.int32), 0.0)


def new_scratch(problem: Problem) -> Scratch:
    """Return working memory for one thread, large enough to place any segment of the problem."""
    longest = int(problem.segments["most_slots"].max())
    scan_length = problem.lookahead_slots + longest + 3
    words = int((problem.pools["end_word"] - problem.pools["first_word"]).max())
    return Scratch(
        params=np.zeros(1, layout.INSERTION_PARAMS),
        window=np.zeros(1, layout.WINDOW),
        scan=np.zeros(scan_length, layout.SCAN_SLOT),
        masks=np.zeros((layout.FIRST_SUFFIX + scan_length, words), np.uint64),
        steps=np.zeros(longest + 2, layout.STEP),
        footprint=np.zeros((3, problem.warming_k_per_w.shape[1])),
        heap=np.zeros(longest + 2, layout.HEAP_ENTRY),
    )


def new_heap(problem: Problem) -> Array:
    """Return an array for a heap that can hold every segment."""
    return np.zeros(len(problem.segments), layout.HEAP_ENTRY)


def new_profile(problem: Problem, machines: Machines, stocks: Array) -> ResourceProfile:
    """Return the resource profile of the empty cluster, without downtime or initial heat.

    `stocks` are the capacities that claims draw on: each site's storage, then each link. It is empty without claims.
    """
    slots = problem.slots
    racks = problem.racks
    capacity = problem.nodes["capacity"]
    air = np.zeros((slots + 1, layout.AIR_ROWS, len(racks)))
    air[:-1, layout.INLET_C], air[:, layout.LAGGED_C] = machines.inlet_c, machines.lagged_c
    air[:, layout.CEILING_C], air[:, layout.WEAKEST] = racks["idle_ceiling_c"], NONE
    air[:-1, layout.FULLEST_C] = machines.inlet_c + machines.full_rise_k
    has_room = capacity[:, GPUS] >= problem.needs[:, GPUS, None]  # [need, node]
    words = [_pack(has_room[:, pool.first_node : pool.end_node]) for pool in problem.pools]
    most_tenants = problem.pools["seats"].max()
    return ResourceProfile(
        cells=np.zeros((len(problem.nodes), slots + 1), layout.CELL),
        tenants=np.zeros((len(problem.nodes), slots, min(most_tenants, len(problem.segments))), np.int32),
        fits=np.repeat(np.hstack(words)[:, None], slots, axis=1),
        air=air,
        spare=np.vstack([machines.spare_w, np.repeat(stocks[:, None], slots, axis=1)]),
    )


def _pack(flags: Array) -> Array:
    """Pack [row, node] booleans into [row, word] bit sets."""
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % 64)))
    return np.packbits(padded, axis=1, bitorder="little").view("<u8").astype(np.uint64)

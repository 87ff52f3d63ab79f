"""The arrays of the window model: a table with the least cost of every window of every mode, and its prices.

Times are in slots, and an `end` is exclusive. Capacity is counted in *units*, which are GPUs. A *pace* is a Lagrange
multiplier on the rule that a window gets all of a mode's work done. Any pace gives a lower bound on the window's cost,
and the table keeps the best that it finds.

A window is a first and a last slot. Where there would be too many, one entry of the table stands for `stride` first
slots and `stride` last slots, with a cost below all of theirs. A mode's entry [length_index, start_index] then has
first slots from `first_start + start_index * stride`, and last slots from `(least + length_index) * stride` after that.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.solvers.kernels.core.records import Array, record

RANGE = record(  # the starts open to a segment
    due="f8",  # the latest finish that is in time
    end="i8",  # the due time rounded up
    first_start="i8",
    starts="i8",  # how many entries there are for each length
    stride="i8",  # the slots between those entries
    at="i8",  # its offset in arrays that have an element for every start of every segment
    slots="i8",  # how many lie from `first_start` up to `end`
    cells_at="i8",  # its offset in arrays that have an element for each of those slots of every segment
    # The segment that it waits for, or NONE. The subproblem keeps only one predecessor, so that precedence is a forest.
    parent="i8",
)
TABULATED_MODE = record(  # the windows of a mode
    at="i8",  # where its entries start in Table.costs
    cells_at="i8",  # its offset in arrays that have an element for each slot of its segment's range, for every mode
    least="i8",  # strides from the first slot to the last in the shortest entry
    lengths="i8",  # how many entries there are for each start
    units="i8",  # what it takes of the pool's capacity
    # An entry pays the dual price of capacity only in the slots that all its windows have in common. These are the
    # units that pay it: all, or 0 if the mode is so short that some entry has no such slot.
    priced_units="i8",
    segment="i8",
    curve="i8",
)
CURVE = record(  # modes whose nodes cost the same for each unit of work
    host_share="f8",  # the part of a node that one of its modes takes
    gpu_idle_w="f8",  # what an idle GPU draws: the most in the pool
    host_w="f8",  # what a host draws above idle while it is on: the least in the pool
    steady_w="f8",  # the most that heat lets a GPU draw for a whole slot, in the coolest air
    pool="i8",
    gpus="i8",
    # The nodes counted against the power cap: its modes' width, rounded down so that there are few curves. It is 0 if
    # the cap never holds them back.
    width="i8",
    first_point="i8",  # its operating points, lowest power first
    end_point="i8",
    first_slot="i8",  # the slots that its modes may use
    end_slot="i8",
    shares="?",  # whether its modes leave room on a node for other segments
)
# The window chosen for a segment, and its entry in Table.costs. `mode` is NONE for a segment with no window.
# `lateness` is the least by which the window misses the segment's deadline.
PICK = record(cost="f8", lateness="f8", mode="i8", start="i8", end="i8", entry="i8")


class Table(NamedTuple):
    """A lower bound on the cost of every window of every mode."""

    ranges: Array  # [segment] RANGE
    tabulated_modes: Array  # [mode] TABULATED_MODE
    curves: Array  # CURVE
    costs: Array  # [entry], in single precision and rounded down; inf if the work does not fit
    pace_of: Array  # [entry]: the column of `paces` whose pace gave the cost
    paces: Array  # [curve, column]: ascending, with the last repeated
    pace_counts: Array  # [curve]: how many of its columns of `paces` are in use
    spare_w: Array  # [site, slot]: the most power that one segment can find
    derating_w: Array  # [pool, slot]: what warm air takes off a curve's `steady_w`
    tolerance: float  # what replay forgives, in slots
    heat_binds_parts: bool  # whether a point that is too hot for a whole slot is also too hot for part of one


class Prices(NamedTuple):
    """The cost of running for a slot on the cheapest node of each pool, by [pool, slot]."""

    tariff: Array  # of a watt: the true one plus the price of power under the cap
    idle: Array  # of an idle GPU; it is subtracted for each GPU in use, since costs count above the empty cluster
    host: Array  # of a host that is on
    # What segments that share nodes pay in place of `host`: that cost times a dual price between 0 and 1. The bound
    # accounts for the rest in a constant term.
    shared_host: Array


class Surcharges(NamedTuple):
    """What the dual prices of cuts add to the cost of a window.

    Each array holds running sums of prices, over the elements that `cells_at` refers to. It is empty if there are none.
    """

    running_before: Array = np.zeros(0)  # by mode: for each slot in which it runs
    started_before: Array = np.zeros(0)  # by segment: for each slot from its start on
    unfinished_before: Array = np.zeros(0)  # by segment: for each slot before its end
    late_price: float = 0.0  # for each unit of weight of a late segment
    lateness_price: float = 0.0  # for each unit of weight and each slot by which it is late

"""The arrays of the window model: a table with the least cost of every window of every mode, and its prices.

Times are in slots, and an `end` is exclusive. Capacity is counted in *units*, which are GPUs. A *pace* is a multiplier
on a mode's work, by which an entry's cost is proved.

A window is a first and a last slot. Where there would be too many, one entry of the table stands for `stride` first
slots and `stride` last slots, with a cost below all of theirs. A mode's entry [length_index, start_index] then has
first slots from `first_start + start_index * stride`, and last slots from `(least + length_index) * stride` after that.
"""

from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import Array, record

RANGE = record(  # the starts open to a segment
    due="f8",  # the latest finish that is in time
    end="i8",  # the due time rounded up
    first_start="i8",
    starts="i8",  # how many entries there are for each length
    stride="i8",  # the slots between those entries
    at="i8",  # its offset in arrays that have an element for every start of every segment
    parent="i8",  # the one parent that the bound makes it wait for, or NONE
)
TABULATED_MODE = record(  # the windows of a mode
    at="i8",  # where its entries start in Table.costs
    least="i8",  # strides from the first slot to the last in the shortest entry
    lengths="i8",  # how many entries there are for each start
    units="i8",  # what it takes of the pool's capacity
    # The units that pay the capacity price: all, or 0 if the windows of some entry have no slot in common.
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
    width="i8",  # at most that of its modes; 0 if the cap never holds one of them back
    first_point="i8",  # its operating points, lowest power first
    end_point="i8",
    first_slot="i8",  # the slots that its modes may use
    end_slot="i8",
    shares="?",  # whether its modes leave room on a node for other segments
)
# The window chosen for a segment, and its entry in Table.costs. `mode` is NONE for a segment with no window.
PICK = record(cost="f8", mode="i8", start="i8", end="i8", entry="i8")


class Table(NamedTuple):
    """A lower bound on the cost of every window of every mode."""

    ranges: Array  # [segment] RANGE
    tabulated_modes: Array  # [mode] TABULATED_MODE
    curves: Array  # CURVE
    costs: Array  # [entry], in single precision and rounded down; inf if the work does not fit
    pace_of: Array  # [entry]: the column of `paces` that proves the cost
    paces: Array  # [curve, column]: ascending, with the last repeated
    pace_counts: Array  # [curve]
    spare_w: Array  # [site, slot]: the most power that one segment can find
    derating_w: Array  # [pool, slot]: what warm air takes off a curve's `steady_w`
    tolerance: float  # what replay forgives, in slots
    heat_binds_parts: bool  # whether a point that is too hot for a whole slot is also too hot for part of one


class Prices(NamedTuple):
    """The cost of running for a slot on the cheapest node of each pool, by [pool, slot]."""

    tariff: Array  # of a watt: the true one plus the price of power under the cap
    idle: Array  # what a GPU saves by not being idle
    host: Array  # of a host that is on
    shared_host: Array  # the part of a host's cost that is charged to segments which share nodes

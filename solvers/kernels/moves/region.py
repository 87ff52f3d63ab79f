"""The state of one thread of the local search: its region of time, and the move under way.

A *region* is a range of slots that no other thread touches. A *move* removes a few of its segments and inserts them
again (ruin and recreate). A *fault* is a segment that is missing or late.
"""

from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import Array, ReferenceSchedule, record

MOST_REMOVED = 100  # segments in one move
BEFORE, AFTER = range(2)  # entries of Region.scores

# The time that a segment's parents and children leave it: it may start at `earliest`, must end by `limit`, and should
# finish by `due`. `removed` says whether it is in the move under way, and the rest means something only then.
TIME_WINDOW = record(due="f8", earliest="i8", limit="i8", removed="?")
# The ruin-and-recreate move under way. Its first three fields are biases that all its segments share.
MOVE = record(
    capacity_price="f8",  # a charge for the GPUs held, which favours short windows
    delay_penalty="f8",  # a charge for starting later
    host_weight="f8",  # the share of a host's cost that a segment expects to bear
    first="i8",  # the segment that the move is built around
    focus_start="i8",  # the *focus*: the slots that the first segment has, or might want
    focus_end="i8",
    count="i8",  # of removed segments
    repairs="?",  # whether the first segment is missing or late
    evicts="?",  # whether nodes were cleared for the first segment
    avoids_charges="?",  # whether its segments seek only windows in which they are not charged for lateness
    may_have_faults="?",  # cleared once a look at all members finds none to repair, which spares further looks
)


class Region(NamedTuple):
    """A range of slots that one thread improves, with the search's settings and that thread's working memory."""

    start: int
    end: int
    members: Array  # the segments inside it, and in a region that spans the horizon the unplaced ones too
    temperature: float  # 0 tidies up instead: each member in turn moves alone to its earliest best window
    penalty_increment: float  # what a segment's penalty gains when a move fails to repair its fault
    penalties: Array  # [segment] how many times its fault counts; the threads that work on one schedule share it
    reference: ReferenceSchedule  # an earlier plan to stay near; it may be empty
    may_move: bool  # whether a member that cannot take its place in `reference` may go elsewhere
    stream: Array  # [1] the state of its random numbers
    move: Array  # [1] MOVE
    removed: Array  # [MOST_REMOVED] segment numbers, ascending
    order: Array  # HEAP_ENTRY: the order in which the removed segments go back, or a ranking of nodes
    clearing_cost: Array  # [node] how costly it would be to clear of segments
    time_windows: Array  # [segment] TIME_WINDOW: the time that its relatives leave it; set only while it is removed
    scores: Array  # [BEFORE or AFTER] SCORE: of the removed segments only, before and after the move

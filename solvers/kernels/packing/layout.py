"""The arrays and constants of the search over windows. The CUDA kernels are given the same ones.

Times are in slots, and an `end` is exclusive. Segments are numbered parents first. These terms recur:

- A segment's *relatives* are its parents, which must end before it starts, and its children, which wait for it. In
  `Batch` and `TASK`, parents and children are instead the packings of the genetic algorithm.
- A *gene* is one segment's mode, window and host. A *packing* is one gene for each segment, and keeps every capacity.
- A *host* is a node that segments share, or a set of nodes that segments of that width share. It takes those from its
  pool, and costs, in the slots in which it is on. Which real nodes they are is decided later.
- A *stretch* is a range of slots. Its *members* are the segments that lie wholly inside it.
- A *task* makes one stretch of one child, from a *mother* packing and perhaps a *father*. The stretches of a
  generation are disjoint, so its tasks are independent.
- An *ant* is a child of the ant colony solver `aco`. Pheromone and random noise bias its choice of windows.
- A *move* takes a few members out and inserts them again (ruin and recreate).
- A *penalty* is how much a segment counts while it is missing. It grows with the segment's size and its job's weight.
- A *unit* of capacity is one GPU. A window's *capacity price* is the dual price of its units in its slots, plus the
  task's `scarcity` for each of them. It is no real cost, but steers segments away from slots that others need.
- A segment's *size* is its typical cost, and `due_end` is its due time rounded up to a slot boundary.

Costs are whole numbers, on a scale that the model chooses. A *price* is a cost with the search's biases, times ONE.
"""

from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import Array, record

ONE = 256  # the fixed-point 1 of weights and chances
ONE_BITS = 8
NO_WINDOW = 2**31 - 1  # the cost of a window in which the work does not fit
NO_PRICE = 2**63 - 1  # above every price: no window has been found
NO_CROWDING = -1  # a window must fit without ejecting anything
WHOLE_HOST = 720_720  # the capacity of a host: a multiple of every number up to 16, so that usual shares are exact
TAKE, RELEASE = 1, -1
NOT_WAITING = -1  # in place of a priority in MOVED: the member has had its turn to go back
LANES = 32  # the threads of a warp
MOST_MOVED = LANES  # segments in one move
EQUAL_PENALTY = 10  # of a missing member, in a task that lets any displace any other
SIZE_CLASSES = 16  # each holds segments half as large as the one before
OPTIONS = 16  # the bins into which each decision of an ant is divided
BY_START, BY_PLACE = range(2)  # an ant's decisions: when to start, and in which mode and on which host
EXPONENTIAL, GUMBEL = range(2)  # the rows of Model.quantiles: for accepting a move, and for an ant's noise

# How many windows an insertion compares. Past these limits it takes a sample, so that its time does not grow.
MOST_STARTS = 32
MOST_STARTS_BUILDING = 128  # while a stretch is built from nothing
BAND_CHANCE = 192  # out of ONE: that a move's sample is a band around the old start, and not a grid over all
MOST_HOSTS = 8  # the hosts compared with a full sample of starts; fewer starts allow more hosts in proportion

# What a move removes. A move is built around a *first* segment, and also removes some of its relatives and its
# *neighbours*, which run at about the same time. Each chance is out of ONE, and its comment names the event.
MOST_RIVALS = 4  # the first segment is the largest of up to this many random members
REPAIR_CHANCE = 77  # the first segment is a missing one, in the first half of a task, while penalties rise
REPAIR_CHANCE_AFTERWARDS = 3  # the first segment is a missing one, in the second half of a task
MOST_RELATIVES = 8  # no more relatives are sought once a move has this many segments
RELATIVE_DRAWS = 4  # the most relatives that are drawn for each removed segment
RELATIVE_CHANCE = 179  # a drawn relative is taken out
MOST_NEIGHBOURS = 5  # the most segments that are removed near the first segment's old window
MOST_NEW_NEIGHBOURS = 2  # the most segments that are removed near its new window
MOST_PADDING = 8  # slots outside a window in which its neighbours may run

# How a move inserts. A *forced* segment may take capacity that others hold, and then ejects them. Chances, weights and
# shares are out of ONE.
FORCING_CHANCE = 154  # the chance that the first segment is forced
AIMING_CHANCE = 154  # the chance that a forced first segment must start near a drawn slot, its *aim*
MOST_NUDGE = 4  # the most slots from the old start to an aim that is drawn near it
MOST_RADIUS = 77  # how far from its aim a segment may start, as a share of its range of starts
LATER_FORCINGS = 2  # how many of a move's other segments may be forced, if they find no room
MOST_PRICE_WEIGHT = 307  # a move weights the capacity price by a random figure below this
LEAST_HOST_WEIGHT = 64  # the least weight of the cost of switching a host on: below ONE expects others to share it
MOST_CROWDING = 128  # the most that a forced first segment pays for a unit and slot of others, in shares of unit_cost
LATER_CROWDING = 512  # what a move's other forced segments pay for a unit and slot of others, in shares of unit_cost

# How a task anneals.
TEMPERATURES = 10  # the steps in which the temperature falls, with the same number of moves at each
FIRST_JUDGING_WEIGHT = 128  # the capacity price's weight when a move is judged; it falls to 0 at the last temperature
ORDER_NOISE = 5  # size classes by which a segment's turn varies when a stretch is built from nothing

GENE = record(mode="i4", host="i4", start="i4", end="i4")  # `mode` is NONE if it is missing, `host` if it has none

# The starts that are open to a segment. Each is a slot `first_start + start_index * stride`.
SEGMENT = record(
    first_start="i4",
    start_count="i4",
    stride="i4",
    due_end="i4",  # no window ends later
    first_mode="i4",
    end_mode="i4",
    first_parent="i4",  # Model.relatives holds its parents, then its children
    first_child="i4",
    end_child="i4",
    size="i4",  # what it typically costs
    urgency="i4",  # its size, lowered by its slack; its priority in MOVED is drawn at random below this
    size_class="i4",  # 0 is the largest, and is inserted first
)
# The windows of a mode. Each lasts `(base_strides + length_index + 1) * stride` slots, or until `due_end`.
MODE = record(
    costs_at="i4",  # where its entries start in Model.costs, by [length index, start index]
    power_at="i4",  # where they start in Model.power, by [length index, whether the window ends at `due_end`]
    base_strides="i4",  # one less than the strides of its shortest window
    length_count="i4",
    pool="i4",  # also the pool's row of Model.capacity
    own_units="i4",  # the GPUs that it takes itself, and pays the capacity price for
    whole_node_units="i4",  # all GPUs of its nodes: what the mode, or its host if it has one, takes of the pool
    host_share="i4",  # what it takes of a host, out of WHOLE_HOST
    width="i4",  # its nodes, and so its host's
    first_host="i4",
    host_count="i4",  # 0 if it needs none
    power_row="i4",  # of Model.capacity, or NONE without a power cap
    first_claim="i4",
    end_claim="i4",
    lead_slots="i4",  # of its longest transfer, which ends at its start
    mobility="i2",  # up to ONE: how easily its segment finds another window, and so how readily it is ejected
    missing_penalty="i2",  # how much its segment counts if it is missing
)
# What a mode takes of a row of Model.capacity: of a site's storage while it runs if `transfer_slots` is 0, and
# otherwise of a link in the `transfer_slots` slots before its start.
CLAIM = record(row="i4", amount="i4", transfer_slots="i4")


class Model(NamedTuple):
    """The window model in whole numbers."""

    segments: Array  # SEGMENT
    modes: Array  # MODE
    relatives: Array  # segment numbers
    claims: Array  # CLAIM
    costs: Array  # [entry]: of each window, without its host
    power: Array  # what each window reserves under the cap
    capacity: Array  # [row, slot]: of each pool, each power cap, each storage and each link
    host_cost: Array  # [pool, slot]: of one node of a host that is on
    dual_price_before: Array  # [pool, boundary]: the bound's price of a unit of capacity in all slots before it
    quantiles: Array  # [EXPONENTIAL or GUMBEL, ONE]: of those distributions, times ONE
    unit_cost: int  # what a unit of capacity typically costs in a slot


TASK = record(
    seed="u8",
    temperature="i8",  # the first, as a cost
    cooling="i4",  # what each temperature is of the one before, out of ONE
    moves="i4",  # at each temperature
    start="i4",  # of the stretch
    end="i4",
    first_candidate="i4",  # into Batch.candidates
    end_candidate="i4",
    child="i4",  # row of Batch.children
    mother="i4",  # row of Batch.parents
    father="i4",  # row of Batch.parents, or NONE
    first_crossed="i4",  # the members that start in these slots take the father's genes
    end_crossed="i4",
    afresh="i4",  # whether all members are first taken out
    fills="i4",  # whether missing members are inserted
    price_weight="i4",  # of the capacity price, while missing members are inserted
    scarcity="i4",  # a cost added to the dual price of every unit and slot, which favours short windows
    noise="i4",  # in an ant's choices, as a share of the segment's size out of ONE * ONE; 0 if it is no ant
    equal_penalties="i4",  # whether all members start at EQUAL_PENALTY, and not at that of their modes
    must_gain="i4",  # whether the child is written only if it is no worse than its mother
)
# A task's result. From the kernel `improve`, the penalty of the missing segments and the cost are the child's less its
# mother's. From `evaluate`, they are the mother's own. `insertions` counts the searches for a window.
OUTCOME = record(missing_penalty="i8", cost="i8", insertions="i8")


class Batch(NamedTuple):
    """The tasks of one generation, with the packings that they read and write."""

    tasks: Array  # TASK
    candidates: Array  # for each stretch, the segments that can lie in it: shuffled, but parents first
    sought: Array  # [segment]: if it is missing, it is a member of the stretch that holds this slot
    counted_at: Array  # [segment]: `evaluate` counts it in the stretch that holds this slot
    aversion: Array  # [segment, BY_START or BY_PLACE, option]: the cost that ants add for a lack of pheromone
    parents: Array  # [row, segment] GENE
    children: Array  # [row, segment] GENE
    positions: Array  # [child, segment]: a member's place in Workspace.members
    outcomes: Array  # [task] OUTCOME


# A member while a task works on it. If it is out, `mode` and `pool` are NONE, and the rest say where it last was.
MEMBER = record(
    start="i4", end="i4", pool="i2", is_moved="i2", host="i4", mode="i4", cost="i4", power="i4", segment="i4"
)
# A member that the move under way has taken out. The highest `priority` goes back first.
MOVED = record(position="i8", priority="i8")
# The scalar state of a task.
STATE = record(
    random="u8",
    cost="i8",  # of the members and the hosts, less that at the start
    capacity_price="i8",  # of the members, less that at the start
    delay_price="i8",  # a bias for each unit and each slot after a segment's first start; negative favours late starts
    insertions="i8",
    start="i8",  # of the stretch
    end="i8",
    mother="i8",
    child="i8",
    member_count="i8",
    missing_penalty="i8",  # the penalties of the members that are out
    moved_count="i8",  # members in the move under way
    price_weight="i8",  # of the capacity price, when a window is chosen
    host_weight="i8",  # of the cost of the hosts that a window switches on, when it is chosen
    most_starts="i8",  # the most starts that one insertion compares
    scarcity="i8",  # as in TASK
    noise="i8",  # as in TASK, while an ant builds
)


class Workspace(NamedTuple):
    """The memory that one thread needs for a task. Its slots count from the start of the stretch."""

    state: Array  # [1] STATE
    members: Array  # MEMBER
    penalties: Array  # [member]: what it counts in a move if it is missing; each failure to place it adds 1
    free: Array  # [row, slot]: what is left of Model.capacity
    host_taken: Array  # [host, slot]: out of WHOLE_HOST
    moved: Array  # [MOST_MOVED] MOVED
    before_move: Array  # [MOST_MOVED] MEMBER: those members as they were before the move
    price_from: Array  # [boundary]: for the segment being inserted, the price of all slots from there on
    reach: Array  # [slot]: until when the segment being inserted fits if it starts then

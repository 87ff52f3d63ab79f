"""The tasks of a generation of `ga` or `aco`: making one stretch of a child or an ant, and scoring one of a parent.

A *stretch* is a range of slots, and its *members* are the segments inside it. A *gene* is one segment's mode, window
and shared host. A task starts from the genes of its *mother* packing, may take some from a *father*, and writes the
result into its *child*. Its outcome is the penalties of the missing segments, and then the cost.

A missing segment has the mode NONE, and its penalty grows with its size and its job's weight. A task's *candidates* are
the segments that can overlap its stretch in any packing. The *capacity price* is the dual price of the GPUs that
windows take: no real cost, but a guide. Weights are in fixed point, out of ONE.

`work.state[0]` is the task's one record of running figures, and its `start` and `end` bound the stretch. The state's
`cost` is the change from the mother. A task with `afresh` first takes all members out, one with `fills` inserts the
missing ones, and one with `must_gain` writes nothing that is worse than its mother. Its `noise` is above 0 only for an
ant. `batch.positions` maps a segment to its index in `work.members`.
"""

from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.kernels.packing.draws import hashed, new_key
from pulseplan.solvers.kernels.packing.insertion import between_relatives, find_window, is_inside, is_member
from pulseplan.solvers.kernels.packing.layout import (
    EQUAL_PENALTY,
    FIRST_JUDGING_WEIGHT,
    MOST_STARTS,
    MOST_STARTS_BUILDING,
    NO_CROWDING,
    NO_WINDOW,
    ONE,
    ONE_BITS,
    ORDER_NOISE,
    SIZE_CLASSES,
    TAKE,
    TEMPERATURES,
    Batch,
    Model,
    Workspace,
)
from pulseplan.solvers.kernels.packing.moves import try_move
from pulseplan.solvers.kernels.packing.occupancy import claims_allow, is_overloaded, occupy, release, set_gene
from pulseplan.solvers.runtime.jit import entry_point, inlined_kernel, kernel


@entry_point
def evaluate(model: Model, batch: Batch, work: Workspace, number: int, halt: Array) -> None:
    """Score the mother of task `number`: the segments that are counted in its stretch, and the hosts that are on then.

    A segment is counted in the stretch that holds its slot in `batch.counted_at`. That slot is the same for every
    mother, so their scores cover the same segments.
    """
    task = batch.tasks[number]
    outcome = batch.outcomes[number]
    lookup_member = work.before_move[0]  # borrowed, to look up a gene's cost
    outcome.missing_penalty = 0
    outcome.cost = _load(model, batch, work, task)
    outcome.insertions = 0  # this counts the searches for a window, and scoring makes none
    for segment in batch.candidates[task.first_candidate : task.end_candidate]:
        gene = batch.parents[task.mother, segment]
        if task.start <= batch.counted_at[segment] < task.end and gene.mode == NONE:
            outcome.missing_penalty += _penalty_of(model, segment)
        elif task.start <= batch.counted_at[segment] < task.end:
            lookup_member.segment = segment
            set_gene(model, lookup_member, gene)
            outcome.cost += lookup_member.cost


@entry_point
def improve(model: Model, batch: Batch, work: Workspace, number: int, halt: Array) -> None:
    """Run one task: start from the mother, cross or clear the stretch, insert what is missing, and anneal.

    The best packing after any of these steps is written into the child. `halt[0]` cuts the task short.
    """
    task, outcome, state = batch.tasks[number], batch.outcomes[number], work.state[0]
    _load(model, batch, work, task)
    penalty_before = state.missing_penalty
    if task.must_gain:  # the outcome to beat is no change from the mother
        outcome.missing_penalty = outcome.cost = 0
    if task.afresh:
        for position in range(state.member_count):
            release(model, work, work.members[position])
    if task.father != NONE:
        _cross(model, batch, work, task)
    if task.fills:
        _fill(model, batch, work, task, halt)
    _save_unless_worse(batch, work, outcome, penalty_before)
    temperature = task.temperature
    for step in range(TEMPERATURES if state.member_count else 0):
        # The capacity price guides the early moves, and only the true cost counts in the end.
        judging_weight = FIRST_JUDGING_WEIGHT * (TEMPERATURES - 1 - step) // (TEMPERATURES - 1)
        # In the first half, each failed move to place a missing member adds 1 to its entry in `work.penalties`.
        # Such a move may leave out others whose entries add up to no more than its own.
        penalties_rise = 2 * step < TEMPERATURES
        for _ in range(task.moves):
            if halt[0]:
                break
            try_move(model, batch, work, temperature, judging_weight, penalties_rise)
        _save_unless_worse(batch, work, outcome, penalty_before)
        temperature = (temperature * task.cooling) >> ONE_BITS
    outcome.insertions = state.insertions


@inlined_kernel
def _penalty_of(model: Model, segment: int) -> int:
    """Return what a segment counts while it is missing. All its modes hold the same figure."""
    return int(model.modes[model.segments[segment].first_mode].missing_penalty)


@kernel
def _load(model: Model, batch: Batch, work: Workspace, task: Record) -> int:
    """Set the workspace to the mother's packing within the stretch, and return the cost of the hosts that are on."""
    state, slots = work.state[0], task.end - task.start
    state.random = task.seed
    state.start = task.start
    state.end = task.end
    state.mother = task.mother
    state.child = task.child
    state.most_starts = MOST_STARTS
    state.scarcity = task.scarcity  # added to the dual price of each GPU and slot, to favour short windows
    state.member_count = state.moved_count = state.noise = state.cost = state.insertions = 0
    # `free` is what is left of each pool, power cap, storage and link, with a row for each. `host_taken` sums the
    # segments' shares of each host. The slots of both count from the start of the stretch.
    for row in range(len(work.free)):
        for slot in range(slots):
            work.free[row, slot] = model.capacity[row, task.start + slot]
    for host in range(len(work.host_taken)):
        for slot in range(slots):
            work.host_taken[host, slot] = 0
    # Every candidate is loaded into the next free position and takes its capacity. Only a member keeps that position:
    # one that merely reaches into the stretch is overwritten by the next candidate.
    missing = window_cost = 0
    for segment in batch.candidates[task.first_candidate : task.end_candidate]:
        gene, member = batch.parents[task.mother, segment], work.members[state.member_count]
        member.segment, member.is_moved = segment, False
        if gene.mode == NONE:
            member.mode = member.pool = member.host = NONE
            # The slot drawn for a missing segment decides to which stretch it belongs.
            member.start = member.end = batch.sought[segment]
        else:
            set_gene(model, member, gene)
            occupy(model, work, member, TAKE)
            window_cost += member.cost
        if is_member(model, batch, state, segment):
            batch.positions[task.child, segment] = state.member_count
            work.penalties[state.member_count] = EQUAL_PENALTY if task.equal_penalties else _penalty_of(model, segment)
            missing += _penalty_of(model, segment) if gene.mode == NONE else 0
            state.member_count += 1
    # `occupy` has added both the windows' costs and those of the hosts that they turn on to `state.cost`.
    host_cost = state.cost - window_cost
    state.missing_penalty = missing
    state.cost = 0
    state.capacity_price = 0
    return int(host_cost)


@inlined_kernel
def _cross(model: Model, batch: Batch, work: Workspace, task: Record) -> None:
    """Give the members in the crossed slots their father's genes. Members that do not fit there are left missing."""
    state = work.state[0]
    for position in range(state.member_count):
        member = work.members[position]
        if task.first_crossed <= member.start < task.end_crossed:
            release(model, work, member)
    for position in range(state.member_count):
        member = work.members[position]
        gene = batch.parents[task.father, member.segment]
        if not task.first_crossed <= member.start < task.end_crossed or not is_inside(model, state, gene):
            continue
        mode, start, end = model.modes[gene.mode], gene.start - state.start, gene.end - state.start
        # The window must lie between the segments that it follows and those that follow it. A mode's *claims* are its
        # demands on storage and links, and `claims_allow` returns the slot until which they can be met.
        ready, limit = between_relatives(model, batch, work, model.segments[member.segment])
        if gene.start < ready or gene.end > limit or claims_allow(model.claims, work.free, mode, start, end) < end:
            continue
        set_gene(model, member, gene)
        occupy(model, work, member, TAKE)
        fits = member.cost != NO_WINDOW  # NO_WINDOW is the cost of a window in which the work does not fit
        for slot in range(start, end):
            fits &= not is_overloaded(work, mode, member.host, slot)
        if not fits:
            release(model, work, member)


@inlined_kernel
def _fill(model: Model, batch: Batch, work: Workspace, task: Record, halt: Array) -> None:
    """Insert the missing members greedily, largest first. In a cleared stretch the order is only roughly by size."""
    state = work.state[0]
    # `find_window` weights the capacity price by `price_weight`, and the cost of turning a host on by `host_weight`. It
    # charges `delay_price` for each GPU and slot of a later start, and compares at most `most_starts` starts.
    state.price_weight = task.price_weight
    state.host_weight = ONE
    state.delay_price = 0
    state.most_starts = MOST_STARTS_BUILDING
    state.noise = task.noise
    key = new_key(state)
    for turn in range(SIZE_CLASSES + ORDER_NOISE):
        for position in range(state.member_count if state.missing_penalty else 0):
            member = work.members[position]
            if member.mode != NONE or halt[0]:
                continue
            segment = model.segments[member.segment]
            own_turn = segment.size_class  # 0 for the largest, and 1 more for each halving
            # A segment's parents and then its children are one range of `model.relatives`.
            has_relatives = segment.end_child > segment.first_parent
            if has_relatives:
                # Segments with relatives go first, parents before children, or one might find no time between its
                # relatives.
                own_turn = 0
            elif task.afresh:
                # This adds fewer than ORDER_NOISE turns at random. The hash gives a member the same delay in every
                # turn.
                own_turn += (hashed(key, position) * ORDER_NOISE) >> ONE_BITS
            # With NO_CROWDING, the window may take only capacity that is free.
            if own_turn == turn and find_window(model, batch, work, position, state.start, state.end, NO_CROWDING):
                occupy(model, work, member, TAKE)
    state.most_starts = MOST_STARTS
    state.noise = 0


@kernel
def _save_unless_worse(batch: Batch, work: Workspace, outcome: Record, penalty_before: int) -> None:
    """Write the members into the child and their figures into `outcome`, unless it holds better ones already.

    The figures are changes from the mother, whose missing penalty was `penalty_before`. That penalty ranks before the
    cost.
    """
    state = work.state[0]
    missing = state.missing_penalty - penalty_before
    if missing > outcome.missing_penalty or (missing == outcome.missing_penalty and state.cost > outcome.cost):
        return
    outcome.missing_penalty, outcome.cost = missing, state.cost
    for member in work.members[: state.member_count]:
        gene = batch.children[state.child, member.segment]
        if member.mode == NONE:
            gene.mode, gene.host, gene.start, gene.end = NONE, NONE, 0, 0
        else:
            gene.mode, gene.host, gene.start, gene.end = member.mode, member.host, member.start, member.end

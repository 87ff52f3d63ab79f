// The tasks of a generation, as in offspring.py, which explains each step. A warp works on one stretch of slots of one
// packing, whose members are the segments inside it, and a lane is one of its threads. That is one task: it starts from
// the packing `mother`, and writes into `child`. Each warp takes one task after another until none is left.
//
// A gene is a segment's mode, window and host (a set of shared nodes). A member whose mode is NONE is missing, and then
// counts by its penalty. A task's candidates are the segments that can overlap its stretch. An outcome is the penalties
// of the missing segments, the cost, and the number of searches for a window.

DEVICE int penalty_of(const Arguments &args, int segment) {
    return args.modes[args.segments[segment].first_mode].missing_penalty;
}

// Set the workspace to the mother's packing within the stretch, and return the cost of the hosts that are on.
DEVICE i64 load(Work &work, const Task &task) {
    const Arguments &args = work.args;
    work.random = task.seed, work.start = task.start, work.end = task.end, work.kept.scarcity = task.scarcity;
    work.kept.mother = args.parents + i64(task.mother) * args.segment_count;
    work.kept.positions = args.positions + i64(task.child) * args.segment_count;
    work.kept.member_count = work.moved_count = work.noise = work.kept.insertions = 0;
    work.kept.cost = 0, work.most_starts = MOST_STARTS, work.kept.moved_priority = NOT_WAITING;
    __syncwarp();
#pragma unroll 1
    for (int row = 0; row < args.capacity_rows + args.hosts; row++)
        for (int slot = lane(); slot < task.end - task.start; slot += LANES)
            work.free(row)[slot] = row < args.capacity_rows ? args.capacity[row * args.slots + task.start + slot] : 0;
    int missing = 0;
#pragma unroll 1
    for (int group = task.first_candidate; group < task.end_candidate; group += LANES) {
        Member member{0, 0, NONE, false, NONE, NONE, 0, 0, 0};
        bool belongs = false;
        if (group + lane() < task.end_candidate) {
            member.segment = args.candidates[group + lane()];
            member.start = member.end = args.sought[member.segment];
            if (work.kept.mother[member.segment].mode != NONE) set_gene(args, member, work.kept.mother[member.segment]);
            belongs = is_member(work, member.segment);
        }
        work.kept.cost -= member.cost;  // `occupy` adds this back, so that only the hosts' cost is left
        const unsigned belonging = lanes_where(belongs);
        if (belongs) {
            // The members of this group follow the earlier ones, in the order of their lanes.
            const int position = work.kept.member_count + __popc(belonging & ((1u << lane()) - 1));
            const int penalty = penalty_of(args, member.segment);
            work.members[position] = member, work.penalties[position] = task.equal_penalties ? EQUAL_PENALTY : penalty;
            missing += member.mode == NONE ? penalty : 0;
            work.kept.positions[member.segment] = position;
        }
        work.kept.member_count += __popc(belonging);
        work.before_move[lane()] = member;  // so that all lanes can read it
        __syncwarp();
#pragma unroll 1
        for (unsigned left = lanes_where(member.mode != NONE); left; left &= left - 1)
            occupy(work, work.before_move[first_lane(left)], TAKE);
    }
    const i64 host_cost = warp_sum(work.kept.cost);
    work.kept.missing_penalty = int(warp_sum(missing)), work.kept.cost = work.kept.capacity_price = 0;
    return host_cost;
}

DEVICE void release_members(Work &work, int first_slot, int end_slot) {
#pragma unroll 1
    for (int position = 0; position < work.kept.member_count; position++) {
        Member member = work.members[position];
        if (member.start < first_slot || member.start >= end_slot) continue;
        release(work, member);
        store(work.members[position], member);
    }
}

// Give the members that start in the crossed slots the genes of the packing `father`, where those fit.
DEVICE void cross(Work &work, const Task &task) {
    release_members(work, task.first_crossed, task.end_crossed);
#pragma unroll 1
    for (int position = 0; position < work.kept.member_count; position++) {
        Member member = work.members[position];
        const Gene gene = work.args.parents[i64(task.father) * work.args.segment_count + member.segment];
        if (member.start < task.first_crossed || member.start >= task.end_crossed || !is_inside(work, gene)) continue;
        const Mode &mode = work.args.modes[gene.mode];
        const int start = gene.start - work.start, end = gene.end - work.start;
        const Between between = between_relatives(work, work.args.segments[member.segment]);
        if (gene.start < between.ready || gene.end > between.limit || claims_allow(work, mode, start, end) < end)
            continue;
        set_gene(work.args, member, gene);
        occupy(work, member, TAKE);
        bool fits = member.cost != NO_WINDOW;
#pragma unroll 1
        for (int slot = start + lane(); slot < end; slot += LANES)
            fits &= !is_overloaded(work, mode, member.host, slot);
        if (lanes_where(!fits)) release(work, member);
        store(work.members[position], member);
    }
}

// The turn in which a missing member is inserted: 0 if it has parents or children, and otherwise by size.
DEVICE int turn_to_fill(const Work &work, const Task &task, int position, int key) {
    const Segment &segment = work.args.segments[work.members[position].segment];
    if (segment.end_child > segment.first_parent) return 0;
    return segment.size_class + (task.afresh ? (hashed(key, position) * ORDER_NOISE) >> ONE_BITS : 0);
}

// Insert the missing members greedily, roughly largest first.
DEVICE void fill(Work &work, const Task &task) {
    work.kept.price_weight = task.price_weight, work.kept.host_weight = ONE, work.kept.delay_price = 0;
    work.most_starts = MOST_STARTS_BUILDING, work.noise = task.noise;
    const int key = new_key(work);
#pragma unroll 1
    for (int turn = 0; turn < SIZE_CLASSES + ORDER_NOISE && work.kept.missing_penalty; turn++) {
#pragma unroll 1
        for (int group = 0; group < work.kept.member_count; group += LANES) {
            const int own = group + lane();
            const bool is_due = own < work.kept.member_count && work.members[own].mode == NONE &&
                                turn_to_fill(work, task, own, key) == turn;
#pragma unroll 1
            for (unsigned left = lanes_where(is_due); left && !work.is_halted(); left &= left - 1)
                insert(work, group + first_lane(left), work.start, work.end, NO_CROWDING);
        }
    }
    work.most_starts = MOST_STARTS, work.noise = 0;
}

// Write the members into the child, and their change from the mother into `outcome`, unless it holds a better one.
DEVICE void save_unless_worse(const Work &work, const Task &task, Outcome &outcome, int penalty_before) {
    const i64 missing = work.kept.missing_penalty - penalty_before, cost = warp_sum(work.kept.cost);
    if (missing > outcome.missing_penalty || (missing == outcome.missing_penalty && cost > outcome.cost)) return;
    store(outcome, {missing, cost, 0});
#pragma unroll 1
    for (int position = lane(); position < work.kept.member_count; position += LANES) {
        const Member member = work.members[position];
        work.args.children[i64(task.child) * work.args.segment_count + member.segment] =
            member.mode == NONE ? Gene{NONE, NONE, 0, 0} : Gene{member.mode, member.host, member.start, member.end};
    }
}

DEVICE void improve_one(Work &work, const Task &task, Outcome &outcome) {
    load(work, task);
    const int penalty_before = work.kept.missing_penalty;
    if (task.must_gain) store(outcome, {0, 0, 0});
    if (task.afresh) release_members(work, work.start, work.end);
    if (task.father != NONE) cross(work, task);
    if (task.fills) fill(work, task);
    save_unless_worse(work, task, outcome, penalty_before);
    i64 temperature = task.temperature;
#pragma unroll 1
    for (int step = 0; step < TEMPERATURES && work.kept.member_count; step++) {
        const int judging_weight = FIRST_JUDGING_WEIGHT * (TEMPERATURES - 1 - step) / (TEMPERATURES - 1);
#pragma unroll 1
        for (int move = 0; move < task.moves && !work.is_halted(); move++)
            try_move(work, temperature, judging_weight, 2 * step < TEMPERATURES);
        save_unless_worse(work, task, outcome, penalty_before);
        temperature = (temperature * task.cooling) >> ONE_BITS;
    }
    store(outcome.insertions, i64(work.kept.insertions));
}

// Score the mother: the segments whose slot in `counted_at` is in the stretch, and the hosts that are on then.
DEVICE void evaluate_one(Work &work, const Task &task, Outcome &outcome) {
    const i64 host_cost = load(work, task);
    i64 missing = 0, cost = 0;
    for (int index = task.first_candidate + lane(); index < task.end_candidate; index += LANES) {
        Member member{};
        member.segment = work.args.candidates[index];
        const int counted_at = work.args.counted_at[member.segment];
        if (counted_at < task.start || counted_at >= task.end) continue;
        if (work.kept.mother[member.segment].mode == NONE)
            missing += penalty_of(work.args, member.segment);
        else
            set_gene(work.args, member, work.kept.mother[member.segment]);
        cost += member.cost;
    }
    store(outcome, {warp_sum(missing), host_cost + warp_sum(cost), 0});
}

template <class Run>
DEVICE void run_tasks(const Arguments &args, Run run) {
    __shared__ Member before_move[MOST_MOVED];
    __shared__ Kept kept[LANES];
    const i64 warp = blockIdx.x;
    Work work{args,
              kept[lane()],
              before_move,
              args.members + warp * args.most_members,
              args.penalties + warp * args.most_members,
              args.rows + warp * (args.capacity_rows + args.hosts) * args.most_slots};
    while (!work.is_halted()) {
        const int number = from_lane(lane() == 0 ? atomicAdd(args.next_task, 1) : 0, 0);
        if (number >= args.task_count) return;
        run(work, args.tasks[number], args.outcomes[number]);
    }
}

extern "C" __global__ void __launch_bounds__(LANES, WARPS_PER_PROCESSOR)
    evaluate(const __grid_constant__ Arguments args) {
    run_tasks(args, [](Work &work, const Task &task, Outcome &outcome) { evaluate_one(work, task, outcome); });
}

extern "C" __global__ void __launch_bounds__(LANES, WARPS_PER_PROCESSOR)
    improve(const __grid_constant__ Arguments args) {
    run_tasks(args, [](Work &work, const Task &task, Outcome &outcome) { improve_one(work, task, outcome); });
}

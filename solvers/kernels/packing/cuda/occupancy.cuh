// What the members take of the capacities, as in occupancy.py, which explains each step. A warp works on one stretch of
// slots of one packing, whose members are the segments inside it, and a lane is one of its threads. The lanes share out
// the slots. `free` is what is left of each capacity, and `host_taken` the shares taken of each set of shared nodes.
//
// A segment's starts lie `stride` slots apart from `first_start`, its windows last at least `base_strides + 1` strides,
// and none ends after `due_end`. A claim is a mode's demand on a link in the `transfer_slots` before its start or, if
// that is 0, on a site's storage while it runs.

DEVICE void set_window(const Arguments &args, Member &member, int mode_number, int host, int start_index,
                       int length_index) {
    const Segment &segment = args.segments[member.segment];
    const Mode &mode = args.modes[mode_number];
    member.mode = mode_number, member.pool = mode.pool, member.host = host;
    member.start = segment.first_start + start_index * segment.stride;
    member.end = min(member.start + (mode.base_strides + length_index + 1) * segment.stride, segment.due_end);
    member.cost = args.costs[mode.costs_at + length_index * segment.start_count + start_index];
    member.power = args.power[mode.power_at + 2 * length_index + (member.end == segment.due_end)];
}

DEVICE void set_gene(const Arguments &args, Member &member, Gene gene) {
    const Segment &segment = args.segments[member.segment];
    int start_index = (gene.start - segment.first_start) / segment.stride;
    int length_index = (gene.end - gene.start - 1) / segment.stride - args.modes[gene.mode].base_strides;
    set_window(args, member, gene.mode, gene.host, start_index, length_index);
}

// Take what a member needs if `sign` is TAKE (1), or give it back if it is RELEASE (-1), and update the task's sums.
DEVICE void occupy(Work &work, const Member &member, int sign) {
    const Mode &mode = work.args.modes[member.mode];
    const int start = member.start - work.start, slots = work.end - work.start;
    const int end = min(member.end - work.start, slots);
    __syncwarp();
#pragma unroll 1
    for (int slot = max(start, 0) + lane(); slot < end; slot += LANES) {
        bool takes_pool = true;
        if (member.host != NONE) {
            int before = work.host_taken(member.host)[slot], after = before + sign * mode.host_share;
            work.host_taken(member.host)[slot] = after;
            takes_pool = before == 0 || after == 0;
            if (takes_pool) work.kept.cost += i64(sign * mode.width) * work.host_cost(mode.pool)[slot];
        }
        if (takes_pool) work.free(mode.pool)[slot] -= sign * mode.whole_node_units;
        if (mode.power_row != NONE) work.free(mode.power_row)[slot] -= sign * member.power;
    }
#pragma unroll 1
    for (int number = mode.first_claim; number < mode.end_claim; number++) {
        const Claim claim = work.args.claims[number];
        const int claim_end = claim.transfer_slots ? min(start, slots) : end;
#pragma unroll 1
        for (int slot = max(start - claim.transfer_slots, 0) + lane(); slot < claim_end; slot += LANES)
            work.free(claim.row)[slot] -= sign * claim.amount;
    }
    if (lane() == 0) {
        const i64 *dual_price_before = work.dual_price_before(mode.pool);
        work.kept.cost += sign * member.cost;
        const i64 scarcity_price = i64(work.kept.scarcity) * (member.end - member.start);
        work.kept.capacity_price +=
            sign * mode.own_units * (dual_price_before[member.end] - dual_price_before[member.start] + scarcity_price);
    }
    work.kept.missing_penalty -= sign * mode.missing_penalty;
    __syncwarp();
}

// Take a member out, which sets its mode to NONE. Unlike the Python kernel, this changes only the caller's copy of the
// member.
DEVICE void release(Work &work, Member &member) {
    if (member.mode == NONE) return;
    occupy(work, member, RELEASE);
    member.mode = member.pool = NONE;
}

DEVICE bool is_overloaded(const Work &work, const Mode &mode, int host, int slot) {
    if (work.free(mode.pool)[slot] < 0 || (host != NONE && work.host_taken(host)[slot] > WHOLE_HOST)) return true;
    return mode.power_row != NONE && work.free(mode.power_row)[slot] < 0;
}

// The slot, at most `end`, until which a mode has its storage. It is `start` if the data cannot be sent before then.
DEVICE int claims_allow(const Work &work, const Mode &mode, int start, int end) {
#pragma unroll 1
    for (int number = mode.first_claim; number < mode.end_claim; number++) {
        const Claim claim = work.args.claims[number];
#pragma unroll 1
        for (int slot = start - claim.transfer_slots; slot < (claim.transfer_slots ? start : end); slot++) {
            if (work.free(claim.row)[slot] < claim.amount) {
                end = max(slot, start);
                break;
            }
        }
    }
    return end;
}

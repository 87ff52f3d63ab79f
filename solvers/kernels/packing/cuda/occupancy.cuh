// What a task's members take of the capacities, as in occupancy.py. The lanes share out the slots.

DEVICE void set_window(const Arguments &args, Member &member, int number, int host, int index, int length) {
    const Segment &segment = args.segments[member.segment];
    const Mode &mode = args.modes[number];
    member.mode = number, member.pool = mode.pool, member.host = host;
    member.start = segment.first_start + index * segment.stride;
    member.end = min(member.start + (mode.least + length + 1) * segment.stride, segment.due_end);
    member.cost = args.costs[mode.costs_at + length * segment.starts + index];
    member.power = args.power[mode.power_at + 2 * length + (member.end == segment.due_end)];
}

DEVICE void set_gene(const Arguments &args, Member &member, Gene gene) {
    const Segment &segment = args.segments[member.segment];
    int index = (gene.start - segment.first_start) / segment.stride;
    int length = (gene.end - gene.start - 1) / segment.stride - args.modes[gene.mode].least;
    set_window(args, member, gene.mode, gene.host, index, length);
}

DEVICE void occupy(Work &work, const Member &member, int sign) {
    const Mode &mode = work.args.modes[member.mode];
    const int start = member.start - work.start, slots = work.end - work.start;
    const int end = min(member.end - work.start, slots);
    __syncwarp();
#pragma unroll 1
    for (int slot = max(start, 0) + lane(); slot < end; slot += LANES) {
        bool takes_pool = true;
        if (member.host != NONE) {
            int before = work.taken(member.host)[slot], after = before + sign * mode.host_share;
            work.taken(member.host)[slot] = after;
            takes_pool = before == 0 || after == 0;
            if (takes_pool) work.kept.cost += i64(sign * mode.width) * work.host_cost(mode.pool)[slot];
        }
        if (takes_pool) work.free(mode.pool)[slot] -= sign * mode.pool_units;
        if (mode.power_row != NONE) work.free(mode.power_row)[slot] -= sign * member.power;
    }
#pragma unroll 1
    for (int number = mode.first_claim; number < mode.end_claim; number++) {
        const Claim claim = work.args.claims[number];
        const int claim_end = claim.slots ? min(start, slots) : end;
#pragma unroll 1
        for (int slot = max(start - claim.slots, 0) + lane(); slot < claim_end; slot += LANES)
            work.free(claim.row)[slot] -= sign * claim.amount;
    }
    if (lane() == 0) {
        const i64 *price_before = work.price_before(mode.pool);
        work.kept.cost += sign * member.cost;
        const i64 scarcity_price = i64(work.kept.scarcity) * (member.end - member.start);
        work.kept.capacity_price +=
            sign * mode.units * (price_before[member.end] - price_before[member.start] + scarcity_price);
    }
    work.kept.missing -= sign * mode.penalty;
    __syncwarp();
}

// Unlike the CPU's, this changes only the caller's copy of the member.
DEVICE void release(Work &work, Member &member) {
    if (member.mode == NONE) return;
    occupy(work, member, RELEASE);
    member.mode = member.pool = NONE;
}

DEVICE bool is_overloaded(const Work &work, const Mode &mode, int host, int slot) {
    if (work.free(mode.pool)[slot] < 0 || (host != NONE && work.taken(host)[slot] > WHOLE_HOST)) return true;
    return mode.power_row != NONE && work.free(mode.power_row)[slot] < 0;
}

DEVICE int claims_allow(const Work &work, const Mode &mode, int start, int end) {
#pragma unroll 1
    for (int number = mode.first_claim; number < mode.end_claim; number++) {
        const Claim claim = work.args.claims[number];
#pragma unroll 1
        for (int slot = start - claim.slots; slot < (claim.slots ? start : end); slot++) {
            if (work.free(claim.row)[slot] < claim.amount) {
                end = max(slot, start);
                break;
            }
        }
    }
    return end;
}

// One move of ruin and recreate, as in moves.py, which explains each step. A warp works on one stretch of slots of one
// packing, whose members are the segments inside it, and a lane is one of its threads. A move takes a few members out
// and puts them back. Lane i holds the position and priority of the move's member i, and `before_move[i]` is that
// member as it was. Member 0 is the one that the move is built around. Chances and weights are in fixed point, out of
// ONE.
//
// A member whose mode is NONE is missing, and then counts by its penalty. A move `repairs` if member 0 is missing. A
// forced member may take capacity from others at the price `crowding`, and ejects them. The capacity price is a guide
// and no real cost: the dual price of the GPUs that windows take.

DEVICE int choose_first(Work &work, bool penalties_rise) {
    int first = below(work, work.kept.member_count);
    if (work.kept.missing_penalty > 0 && chance(work, penalties_rise ? REPAIR_CHANCE : REPAIR_CHANCE_AFTERWARDS)) {
        const Group found = find_members(work, first, [](Member member) { return member.mode == NONE; });
        return from_lane(found.position, first_lane(found.lanes));
    }
    const Segment *segments = work.args.segments;
#pragma unroll 1
    for (int rivals = below(work, MOST_RIVALS); rivals > 0; rivals--) {
        const int rival = below(work, work.kept.member_count);
        if (segments[work.members[rival].segment].size > segments[work.members[first].segment].size) first = rival;
    }
    return first;
}

DEVICE void draw_biases(Work &work) {
    work.kept.price_weight = below(work, MOST_PRICE_WEIGHT);
    work.kept.host_weight = min(LEAST_HOST_WEIGHT + below(work, ONE), ONE);
    const i64 delay_price = (work.args.unit_cost * cubed_share(work)) >> (ONE_BITS + 1);
    work.kept.delay_price = chance(work, ONE / 2) ? delay_price : -delay_price;
}

// Force member 0 into its best window: anywhere, near a random start, or near its old start.
DEVICE bool force_first(Work &work, int first, bool repairs) {
    const Segment &segment = work.args.segments[work.before_move[0].segment];
    int earliest = work.start, latest = work.end;
    if (chance(work, AIMING_CHANCE)) {
        const int slots = segment.start_count * segment.stride;
        int centre = segment.first_start + below(work, slots);
        if (!repairs && chance(work, ONE / 2))
            centre = work.before_move[0].start + below(work, 2 * MOST_NUDGE + 1) - MOST_NUDGE;
        const int radius = int((i64(slots) * MOST_RADIUS * cubed_share(work)) >> (2 * ONE_BITS)) + segment.stride / 2;
        earliest = centre - radius, latest = centre + radius;
    }
    const i64 crowding = (work.args.unit_cost * MOST_CROWDING * cubed_share(work)) >> ONE_BITS;
    if (lane() == 0) work.kept.moved_priority = NOT_WAITING;
    if (!insert(work, first, earliest, latest, crowding)) return false;
    take_neighbours(work, work.members[first], skewed_up_to(work, MOST_NEW_NEIGHBOURS));
    return true;
}

// Insert the move's members by priority. Returns false once the penalties of those left out exceed `forgiven`.
DEVICE bool put_back(Work &work, int forgiven) {
    int forcings = LATER_FORCINGS;
    while (forgiven >= 0) {
        const int priority = warp_max(work.kept.moved_priority);
        if (priority == NOT_WAITING) return true;
        const int index = first_lane(lanes_where(work.kept.moved_priority == priority));
        if (lane() == index) work.kept.moved_priority = NOT_WAITING;
        const int position = from_lane(work.kept.moved_position, index);
        // Both attempts go through one call, since each call is inlined.
        i64 crowding = NO_CROWDING;
        while (!insert(work, position, work.start, work.end, crowding)) {
            if (crowding != NO_CROWDING || --forcings < 0) {
                forgiven -= work.penalties[position];
                break;
            }
            crowding = work.args.unit_cost * LATER_CROWDING;
        }
    }
    return false;
}

// End the move. Unless it is accepted, its members go back to where they were.
DEVICE void finish_move(Work &work, bool accepted) {
    bool has_changed = false;  // this lane's member
    __syncwarp();
    if (lane() < work.moved_count) {
        Member &member = work.members[work.kept.moved_position];
        const Member &old = work.before_move[lane()];
        member.is_moved = false;
        has_changed =
            member.mode != old.mode || member.host != old.host || member.start != old.start || member.end != old.end;
    }
    __syncwarp();
#pragma unroll 1
    for (unsigned left = lanes_where(has_changed && !accepted); left; left &= left - 1) {
        const int index = first_lane(left), position = from_lane(work.kept.moved_position, index);
        Member member = work.members[position], old = work.before_move[index];
        release(work, member);
        store(work.members[position], old);
        if (old.mode != NONE) occupy(work, old, TAKE);
    }
    work.moved_count = 0, work.kept.moved_priority = NOT_WAITING;
}

// Make one move. Unless it repairs, it is judged by its cost plus its capacity price times `judging_weight`.
DEVICE void try_move(Work &work, i64 temperature, int judging_weight, bool penalties_rise) {
    const i64 old_price = work.kept.cost * ONE + work.kept.capacity_price * judging_weight;
    const int first = choose_first(work, penalties_rise);
    const bool repairs = work.members[first].mode == NONE;
    draw_biases(work);
    take_out(work, first);
    take_relatives(work);
    const bool forces = repairs || chance(work, FORCING_CHANCE);
    if (!repairs) take_neighbours(work, work.before_move[0], skewed_up_to(work, MOST_NEIGHBOURS - 1) + !forces);
    bool accepted = !forces || force_first(work, first, repairs);
    accepted = accepted && put_back(work, repairs && penalties_rise ? work.penalties[first] : 0);
    if (accepted && !repairs) {
        const i64 worsening = warp_sum(work.kept.cost * ONE + work.kept.capacity_price * judging_weight - old_price);
        accepted = worsening <= temperature * work.args.quantiles[EXPONENTIAL * ONE + below(work, ONE)];
    }
    if (repairs && penalties_rise && !accepted) store(work.penalties[first], work.penalties[first] + 1);
    finish_move(work, accepted);
}

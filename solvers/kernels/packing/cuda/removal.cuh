// Taking members out of a packing, as in removal.py, which explains each step. A warp works on one stretch of slots of
// one packing, whose members are the segments inside it, and a lane is one of its threads. The lanes share out the
// members or the slots to look at. Lane i holds the position and priority of the move's member i.
//
// A host is a set of nodes that segments share, and a member's is NONE if it has nodes of its own. A member `is_moved`
// once the move has taken it out. Chances and shares are in fixed point, out of ONE.

DEVICE void take_out(Work &work, int position) {
    Member member = work.members[position];
    const int priority = below(work, work.args.segments[member.segment].urgency);
    if (lane() == work.moved_count) work.kept.moved_position = position, work.kept.moved_priority = priority;
    store(work.before_move[work.moved_count++], member);
    release(work, member);
    member.is_moved = true;
    store(work.members[position], member);
}

DEVICE void take_relatives(Work &work) {
#pragma unroll 1
    for (int index = 0; index < work.moved_count && work.moved_count < MOST_RELATIVES; index++) {
        const Segment &segment = work.args.segments[work.before_move[index].segment];
        const int first = segment.first_parent, relatives = segment.end_child - first;
#pragma unroll 1
        for (int draw = 0; draw < min(relatives, RELATIVE_DRAWS); draw++) {
            const int number = work.args.relatives[first + below(work, relatives)];
            if (!chance(work, RELATIVE_CHANCE) || !is_member(work, number)) continue;
            const int position = work.kept.positions[number];
            if (work.members[position].mode != NONE && !work.members[position].is_moved) take_out(work, position);
        }
    }
}

DEVICE bool is_in_the_way(const Member &member, int pool, int host, int slot) {
    const bool runs_then = (member.start <= slot) & (slot < member.end) & (member.pool == pool);
    return runs_then & !member.is_moved & ((host == NONE) | (member.host == host));
}

// Some of the LANES members from position `first` on, going round: those in `lanes`. This lane's is at `position`.
struct Group {
    unsigned lanes;
    int position;
};

// Go round the members from position `first`, and return the first group in which any meets the condition.
template <class Condition>
DEVICE Group find_members(const Work &work, int first, Condition condition) {
#pragma unroll 1
    for (int seen = 0; seen < work.kept.member_count; seen += LANES) {
        int position = first + seen + lane();
        if (position >= work.kept.member_count) position -= work.kept.member_count;
        const unsigned lanes = lanes_where(seen + lane() < work.kept.member_count && condition(work.members[position]));
        if (lanes) return {lanes, position};
    }
    return {0, NONE};
}

DEVICE void take_neighbours(Work &work, Member near, int count) {
    const int padding = 1 + ((MOST_PADDING * cubed_share(work)) >> ONE_BITS);
    const int start = max(near.start - padding, work.start), end = min(near.end + padding, work.end);
    const int host = near.host != NONE && chance(work, ONE / 2) ? near.host : NONE;
#pragma unroll 1
    for (int left = min(count, MOST_MOVED - work.moved_count); left > 0; left--) {
        const int slot = start + below(work, end - start);
        const Group found = find_members(work, below(work, work.kept.member_count),
                                         [&](Member member) { return is_in_the_way(member, near.pool, host, slot); });
        if (found.lanes) take_out(work, from_lane(found.position, first_lane(found.lanes)));
    }
}

// Choose a member to eject from a slot, or NONE. A member is likelier to go if it frees little more than is lacking,
// has many starts (`mobility`), and has a low penalty for being missing. A `host` of NONE allows any in the pool.
DEVICE int choose_victim(Work &work, int pool, int host, int slot) {
    const int lacking = max(-work.free(pool)[slot], 1);
    const int first = below(work, work.kept.member_count), key = new_key(work);
    const Group found =
        find_members(work, first, [&](Member member) { return is_in_the_way(member, pool, host, work.start + slot); });
    if (!found.lanes) return NONE;
    int merit = -1;
    if ((found.lanes >> lane()) & 1) {
        const Mode &mode = work.args.modes[work.members[found.position].mode];
        const int needed = lacking >= mode.whole_node_units ? ONE : int(i64(lacking) * ONE / mode.whole_node_units);
        merit = needed * mode.mobility * hashed(key, found.position) / work.penalties[found.position];
    }
    return from_lane(found.position, first_lane(lanes_where(merit == warp_max(merit))));
}

// Eject others until a member fits, going round its slots from a random one. Returns false if that fails.
DEVICE bool make_room(Work &work, const Member &member) {
    const Mode &mode = work.args.modes[member.mode];
    const int slots = member.end - member.start, offset = below(work, slots);
    int host_to_empty = NONE;  // a host frees its node only when all have left it
#pragma unroll 1
    for (int done = 0; done < slots;) {
        const int turn = offset + done + lane();
        const int own_slot = member.start - work.start + (turn < slots ? turn : turn - slots);
        const unsigned overloaded =
            lanes_where(done + lane() < slots && is_overloaded(work, mode, member.host, own_slot));
        const int fitting = overloaded ? first_lane(overloaded) : LANES;
        if (fitting) host_to_empty = NONE;
        done += fitting;
        if (!overloaded) continue;
        const int slot = from_lane(own_slot, fitting);
        const bool is_crowded = member.host != NONE && work.host_taken(member.host)[slot] > WHOLE_HOST;
        const int victim = choose_victim(work, mode.pool, is_crowded ? member.host : host_to_empty, slot);
        if (victim == NONE || work.moved_count == MOST_MOVED) return false;
        take_out(work, victim);
        const int host = work.members[victim].host;
        host_to_empty = host != NONE && work.host_taken(host)[slot] > 0 && host != member.host ? host : NONE;
    }
    return true;
}

// Put a member in a window that starts from `first` to `last`. Unless `crowding`, the price of each GPU and slot taken
// from others, is NO_CROWDING, others are ejected until it fits. Returns false if the member stays out.
DEVICE bool insert(Work &work, int position, int first, int last, i64 crowding) {
    Member member = work.members[position];
    if (!find_window(work, member, first, last, crowding)) return false;
    occupy(work, member, TAKE);
    const bool fits = crowding == NO_CROWDING || make_room(work, member);
    if (!fits) release(work, member);
    store(work.members[position], member);
    return fits;
}

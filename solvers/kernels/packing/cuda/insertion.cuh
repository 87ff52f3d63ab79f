// Finding the cheapest window for one member, as in insertion.py, which explains each step. A warp works on one stretch
// of slots of one packing, whose members are the segments inside it, and a lane is one of its threads. Each lane takes
// a pair of a host (a set of shared nodes) and a start, and walks through the slots from there. Neighbouring lanes have
// neighbouring starts, so their reads are coalesced. A price is a cost plus the search's biases, times ONE.
//
// A gene is a segment's mode, window and host in a packing, and the task starts from those of `mother`. A missing
// segment has the mode NONE, and belongs to the stretch that holds its slot in `sought`. A segment has `start_count`
// starts, `stride` slots apart from `first_start`, and ends by `due_end`. A mode has `length_count` lengths, from
// `base_strides + 1` strides up, and sends its data in the `lead_slots` before its start. `crowding` is the price of
// each GPU and slot taken from other members, or NO_CROWDING if none may be taken.

struct Starts {
    int first, step, count;
};
struct Hosts {
    int first, count;
};
struct Between {
    int ready, limit;
};
struct Length {
    i64 price;
    int number;
};

DEVICE bool is_inside(const Work &work, Gene gene) {
    if (gene.mode == NONE || gene.start < work.start || gene.end > work.end) return false;
    return gene.start - work.args.modes[gene.mode].lead_slots >= work.start;
}

DEVICE bool is_member(const Work &work, int number) {
    const Gene gene = work.kept.mother[number];
    if (gene.mode != NONE) return is_inside(work, gene);
    return work.start <= work.args.sought[number] && work.args.sought[number] < work.end;
}

// The first slot and the end slot that the stretch and a segment's placed parents and children leave it.
DEVICE Between between_relatives(const Work &work, const Segment &segment) {
    Between between{work.start, min(work.end, segment.due_end)};
    if (segment.first_parent == segment.end_child) return between;
#pragma unroll 1
    for (int relative = segment.first_parent + lane(); relative < segment.end_child; relative += LANES) {
        const int number = work.args.relatives[relative];
        Gene gene = work.kept.mother[number];
        if (is_member(work, number)) {
            const Member &member = work.members[work.kept.positions[number]];
            gene = {member.mode, member.host, member.start, member.end};
        }
        if (gene.mode != NONE && relative < segment.first_child)
            between.ready = max(between.ready, gene.end);
        else if (gene.mode != NONE)
            between.limit = min(between.limit, gene.start);
    }
    return {warp_max(between.ready), warp_min(between.limit)};
}

// The start indices from slot `earliest` to `latest` or, if they are too many, a band or a coarse grid of them.
DEVICE Starts sample_starts(Work &work, const Segment &segment, int old_start, int earliest, int latest) {
    if (latest < segment.first_start) return {0, 1, 0};
    int first = max(earliest - segment.first_start, 0), last = latest - segment.first_start;
    int old = old_start - segment.first_start;
    if (segment.stride > 1) {
        first = (first + segment.stride - 1) / segment.stride, last /= segment.stride;
        old = max(old, 0) / segment.stride;
    }
    last = min(last, segment.start_count - 1);
    const int count = last - first + 1;
    if (count <= work.most_starts) return {first, 1, count};
    old = clamp(old, first, last);
    if (work.moved_count && chance(work, BAND_CHANCE))
        return {clamp(old - below(work, work.most_starts), first, last + 1 - work.most_starts), 1, work.most_starts};
    const int step = (count + work.most_starts - 1) / work.most_starts;
    first += (old - first) % step;
    return {first, step, (last - first) / step + 1};
}

DEVICE Hosts sample_hosts(Work &work, const Mode &mode, int old_host, int starts) {
    if (mode.host_count == 0) return {NONE, 1};
    const int count = MOST_HOSTS * work.most_starts / starts;
    if (mode.host_count <= count) return {mode.first_host, mode.host_count};
    int centre = old_host - mode.first_host;
    if (chance(work, ONE / 2) || centre < 0 || centre >= mode.host_count) centre = below(work, mode.host_count);
    return {mode.first_host + clamp(centre - below(work, count), 0, mode.host_count - count), count};
}

// What one lane has met on its walk from a start.
struct Walk {
    i64 lacking = 0, host_cost = 0;
    int spare_power = NO_WINDOW;

    DEVICE void visit(const Work &work, const Mode &mode, int host, int slot) {
        int lack = max(mode.whole_node_units - work.free(mode.pool)[slot], 0);
        if (mode.host_count) {
            const int taken = work.host_taken(host)[slot];
            host_cost += taken == 0 ? work.host_cost(mode.pool)[slot] : 0;
            if (taken != 0) lack = taken + mode.host_share > WHOLE_HOST ? mode.own_units : 0;
        }
        lacking += lack;
        if (mode.power_row != NONE) spare_power = min(spare_power, work.free(mode.power_row)[slot]);
    }
};

// The best length for one start on one host. Its price is NO_PRICE if none fits.
DEVICE Length best_length(const Work &work, const Segment &segment, const Mode &mode, int host, int start_index,
                          int limit, i64 crowding) {
    const int start = segment.first_start + start_index * segment.stride - work.start;
    const int due_end = segment.due_end - work.start;
    const int longest = (mode.base_strides + mode.length_count) * segment.stride;
    const int reach = claims_allow(work, mode, start, min(limit - work.start, start + longest));
    const i64 *dual_price_before = work.dual_price_before(mode.pool) + work.start;
    const i64 price_at_start = dual_price_before[start], weight = work.kept.price_weight * i64(mode.own_units);
    const bool forces = crowding != NO_CROWDING;
    Length best{NO_PRICE, NONE};
    Walk walk;
    int slot = start, end = start + mode.base_strides * segment.stride;
#pragma unroll 1
    for (int length_index = 0; length_index < mode.length_count && end < due_end; length_index++) {
        end = min(end + segment.stride, due_end);
        if (end > reach) break;
        const int cost = work.args.costs[mode.costs_at + length_index * segment.start_count + start_index];
        const int power = work.args.power[mode.power_at + 2 * length_index + (end == due_end)];
        const i64 capacity_price =
            weight * (dual_price_before[end] - price_at_start + i64(work.kept.scarcity) * (end - start));
#pragma unroll 4
        for (; slot < end; slot++) walk.visit(work, mode, host, slot);
        if (walk.lacking && !forces) break;
        const i64 price = i64(cost) * ONE + capacity_price + work.kept.host_weight * mode.width * walk.host_cost +
                          crowding * walk.lacking;
        if (price < best.price && cost != NO_WINDOW && (forces || power <= walk.spare_power))
            best = {price, length_index};
    }
    return best;
}

// What an ant adds to a start's price: its aversion to options with little pheromone, and Gumbel noise.
DEVICE i64 ant_bias(const Work &work, int number, int place, int start_index, int key) {
    const Segment &segment = work.args.segments[number];
    const int *aversion = work.args.aversion + 2 * OPTIONS * number;
    const i64 aversion_cost = i64(aversion[BY_START * OPTIONS + start_index * OPTIONS / segment.start_count]) +
                     aversion[BY_PLACE * OPTIONS + place % OPTIONS];
    const i64 spread = (i64(segment.size) * work.noise) >> (2 * ONE_BITS);
    return aversion_cost * ONE - spread * work.args.quantiles[GUMBEL * ONE + hashed(key, start_index)];
}

// Give a member its cheapest window with a start from `first` to `last`, and return whether there is one. Unlike the
// Python kernel, this changes only the caller's copy of the member.
DEVICE bool find_window(Work &work, Member &member, int first, int last, i64 crowding) {
    const Segment &segment = work.args.segments[member.segment];
    work.kept.insertions++;
    const Between between = between_relatives(work, segment);
    i64 least_price = NO_PRICE;
    int best_mode = 0, best_host = 0, best_start_index = 0, best_length_index = 0;
#pragma unroll 1
    for (int mode_number = segment.first_mode; mode_number < segment.end_mode; mode_number++) {
        const Mode &mode = work.args.modes[mode_number];
        const int shortest = between.limit == segment.due_end ? 1 : (mode.base_strides + 1) * segment.stride;
        const int earliest = max(max(first, between.ready), work.start + mode.lead_slots);
        const Starts starts = sample_starts(work, segment, member.start, earliest, min(last, between.limit - shortest));
        if (starts.count <= 0) continue;
        const Hosts hosts = sample_hosts(work, mode, member.host, starts.count);
        const int key = work.noise ? new_key(work) : 0;
#pragma unroll 1
        for (int group = 0; group < hosts.count * starts.count; group += LANES) {
            const int pair = group + lane(), host_turn = mode.host_count ? pair / starts.count : 0;
            const int host = hosts.first + host_turn;
            const int start_index = starts.first + (pair - host_turn * starts.count) * starts.step;
            Length own{NO_PRICE, NONE};
            if (pair < hosts.count * starts.count)
                own = best_length(work, segment, mode, host, start_index, between.limit, crowding);
            if (own.number != NONE) {
                own.price += work.kept.delay_price * mode.own_units * (start_index * segment.stride);
                if (work.noise) own.price += ant_bias(work, member.segment, mode_number + host + 1, start_index, key);
            }
            if (!lanes_where(own.price < least_price)) continue;
            least_price = warp_min(own.price);
            const int winner = first_lane(lanes_where(own.price == least_price));
            best_mode = mode_number, best_host = from_lane(host, winner);
            best_start_index = from_lane(start_index, winner);
            best_length_index = from_lane(own.number, winner);
        }
    }
    if (least_price < NO_PRICE)
        set_window(work.args, member, best_mode, best_host, best_start_index, best_length_index);
    return least_price < NO_PRICE;
}

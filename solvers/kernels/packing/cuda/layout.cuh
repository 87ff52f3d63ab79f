// What a task works on. The constants and the records (Gene, Segment, Mode and so on) are generated from layout.py,
// which also describes each array.
//
// A task improves or scores one range of slots of one packing, and its members are the segments inside that range. One
// warp runs it, and a lane is one thread of the warp.

// The kernels' one argument. devices/gpu.py fills it in this order, with eight bytes for each field.
struct Arguments {
    // Model
    const Segment *segments;
    const Mode *modes;
    const int *relatives;
    const Claim *claims;
    const int *costs, *power, *capacity, *host_cost;
    const i64 *dual_price_before;
    const int *quantiles;
    i64 unit_cost;
    // Batch
    const Task *tasks;
    const int *candidates, *sought, *counted_at, *aversion;
    const Gene *parents;
    Gene *children;
    int *positions;
    Outcome *outcomes;
    // Workspace: a part for each warp
    Member *members;
    int *penalties, *rows;
    // The sizes of the arrays above
    alignas(8) int task_count, segment_count, slots, capacity_rows, hosts, most_members, most_slots;
    int *next_task;
    const volatile int *halt;  // the CPU sets it while the kernel runs
};

// The part of a task's state that inner loops do not need. Each lane has a copy in shared memory, to spare registers.
struct Kept {
    const Gene *mother;
    int *positions;
    i64 cost, capacity_price;  // each lane has a part of these sums
    i64 delay_price;
    int price_weight, host_weight, scarcity, insertions;
    int moved_position, moved_priority;  // lane i has the position and priority of the move's member i
    int missing_penalty, member_count;
};

// The rest of a task's state, and its part of the workspace.
struct Work {
    const Arguments &args;
    Kept &kept;
    Member *before_move;  // in shared memory
    Member *members;
    int *penalties;
    int *rows;  // `free` and then `host_taken`
    u64 random;
    int start, end, moved_count, most_starts, noise;

    DEVICE int *free(int row) const { return rows + row * args.most_slots; }
    DEVICE int *host_taken(int host) const { return free(int(args.capacity_rows) + host); }
    DEVICE const int *host_cost(int pool) const { return args.host_cost + pool * args.slots + start; }
    DEVICE const i64 *dual_price_before(int pool) const { return args.dual_price_before + pool * (args.slots + 1); }
    DEVICE bool is_halted() const { return lanes_where(*args.halt != 0) != 0; }
};

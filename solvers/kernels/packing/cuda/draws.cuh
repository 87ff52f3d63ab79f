// Random whole numbers, as in draws.py. Every lane draws the same ones.
//
// `work.random` is the state of a linear congruential generator, and a lane is one thread of a warp. Probabilities and
// shares are in fixed point: ONE, which is 2 to the power ONE_BITS, stands for 1.

// Draw a number from 0 to `count - 1`.
DEVICE int below(Work &work, int count) {
    work.random = work.random * 6364136223846793005ull + 1442695040888963407ull;
    return int(((work.random >> 32) * unsigned(count)) >> 32);
}

DEVICE bool chance(Work &work, int probability) { return below(work, ONE) < probability; }

DEVICE int cubed_share(Work &work) {
    int share = below(work, ONE);
    return (share * share * share) >> (2 * ONE_BITS);
}

DEVICE int skewed_up_to(Work &work, int most) { return below(work, below(work, most + 1) + 1); }

// A random number below ONE for each index, so that lanes can draw different ones from one key.
DEVICE int hashed(int key, int index) {
    unsigned bits = unsigned(key + index) * 0x2C1B3C6Du;
    bits = (bits ^ (bits >> 15)) * 0x297A2D39u;
    return bits >> (32 - ONE_BITS);
}

DEVICE int new_key(Work &work) { return below(work, 1 << 30); }

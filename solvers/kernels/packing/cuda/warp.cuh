// One warp runs one task, the work on one range of slots of one packing. All its lanes (threads) hold the same scalars
// and take the same branches. They part only to share out slots or segments, and meet again in the functions below. A
// block is one warp.

using i64 = long long;
using u64 = unsigned long long;

#define DEVICE __device__ __forceinline__

constexpr unsigned ALL_LANES = 0xffffffffu;

DEVICE int lane() { return threadIdx.x; }
DEVICE int clamp(int value, int low, int high) { return min(max(value, low), high); }

// The lanes in which a condition holds, as bits.
DEVICE unsigned lanes_where(bool condition) { return __ballot_sync(ALL_LANES, condition); }
DEVICE int first_lane(unsigned lanes) { return __ffs(lanes) - 1; }

template <class T>
DEVICE T from_lane(T value, int source) {
    return __shfl_sync(ALL_LANES, value, source);
}

template <class T>
DEVICE T warp_min(T value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

DEVICE int warp_max(int value) { return -warp_min(-value); }

DEVICE i64 warp_sum(i64 value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// Write what all lanes agree on, after each has read the old value and before any reads the new one.
template <class T>
DEVICE void store(T &target, T value) {
    __syncwarp();
    if (lane() == 0) target = value;
    __syncwarp();
}

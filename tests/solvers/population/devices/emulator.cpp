// Runs the real CUDA kernels on the host. A warp's lanes are fibres. Each runs alone up to its next collective, in an
// order that is shuffled every time, so a missing barrier changes the result. All must reach the same collective.
//
// Standard input has the kernel's number, the warps, the seed of the shuffle, and the arguments: each a size and so
// many bytes, or -1 and a number. Every buffer gets its own allocation, for the address sanitizer to guard. Standard
// output has the buffers afterwards.

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

namespace emulator {
constexpr int WIDTH = 32;
struct Fibre {
    void *resume[5];
    long long offered;
    const void *site;  // the collective at which it waits, or null once it has ended
};
Fibre fibres[WIDTH];
long long received[WIDTH];
void *scheduler[5];
struct {
    int x;
} threadIdx, blockIdx;

// Far quicker than swapcontext, which makes a system call.
[[gnu::noinline, gnu::no_sanitize("address")]] void jump(void **to) { __builtin_longjmp(to, 1); }
[[gnu::noinline, gnu::no_sanitize("address")]] void swap(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

[[gnu::noinline]] void meet(long long value) {
    Fibre &own = fibres[threadIdx.x];
    own.offered = value, own.site = __builtin_return_address(0);
    swap(own.resume, scheduler);
}
}  // namespace emulator

using emulator::blockIdx, emulator::threadIdx, std::max, std::min;

#define __device__
#define __global__
#define __grid_constant__
#define __shared__ static
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))  // so that each collective has an address of its own

__forceinline__ void __syncwarp() { emulator::meet(0); }
template <class T>
__forceinline__ T __shfl_sync(unsigned, T value, int source) {
    emulator::meet(value);
    return T(emulator::received[source]);
}
template <class T>
__forceinline__ T __shfl_xor_sync(unsigned, T value, int distance) {
    return __shfl_sync(0, value, threadIdx.x ^ distance);
}
__attribute__((noinline)) unsigned received_bits() {
    unsigned bits = 0;
    for (int lane = 0; lane < emulator::WIDTH; lane++) bits |= unsigned(emulator::received[lane]) << lane;
    return bits;
}
__forceinline__ unsigned __ballot_sync(unsigned, bool condition) {
    emulator::meet(condition);
    return received_bits();
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int atomicAdd(int *target, int amount) { return (*target += amount) - amount; }

#include "kernels.cu"

namespace emulator {
Arguments arguments;
void (*kernel)(Arguments);

void run_lane() {
    for (Fibre &own = fibres[threadIdx.x];; kernel(arguments)) {
        own.site = nullptr;
        swap(own.resume, scheduler);
    }
}

[[gnu::no_sanitize("address")]] void start_fibre(size_t stack_bytes) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(stack_bytes), 0, stack_bytes};
    makecontext(&context, run_lane, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void run_warp(std::minstd_rand &random) {
    int order[WIDTH];
    std::iota(order, order + WIDTH, 0);
    do {
        std::shuffle(order, order + WIDTH, random);
        for (int lane : order) threadIdx.x = lane, swap(scheduler, fibres[lane].resume);
        for (int lane = 0; lane < WIDTH; lane++) {
            if (fibres[lane].site != fibres[0].site)
                fputs("the lanes wait at different collectives\n", stderr), exit(1);
            received[lane] = fibres[lane].offered;
        }
    } while (fibres[0].site);
}

long long read_number() {
    long long number;
    if (fread(&number, sizeof number, 1, stdin) != 1) exit(2);
    return number;
}
}  // namespace emulator

int main() {
    using namespace emulator;
    kernel = read_number() ? improve : evaluate;
    const long long warps = read_number();
    std::minstd_rand random(read_number());
    long long words[sizeof(Arguments) / sizeof(long long)];
    std::vector<std::pair<void *, size_t>> buffers;
    for (long long &word : words) {
        const long long size = read_number();
        if (size >= 0) buffers.emplace_back(malloc(size), size);
        if (size > 0 && fread(buffers.back().first, size, 1, stdin) != 1) return 2;
        word = size < 0 ? read_number() : (long long)buffers.back().first;
    }
    if (getchar() != EOF) return 2;
    memcpy(&arguments, words, sizeof words);
    for (threadIdx.x = 0; threadIdx.x < WIDTH; threadIdx.x++) start_fibre(1 << 20);
    // The last warp goes first and takes every task, so that its part of the workspace is the one that is checked.
    for (blockIdx.x = warps - 1; blockIdx.x >= 0; blockIdx.x--) run_warp(random);
    for (auto [start, size] : buffers) fwrite(start, 1, size, stdout);
}

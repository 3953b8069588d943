// What this CPU can do at best. bench/single_kernels.py compiles it for the machine.
#include <cstdint>

#ifdef __AVX512F__
constexpr int kBytes = 64;
#else
constexpr int kBytes = 32;
#endif

using Floats = float __attribute__((vector_size(kBytes)));
using Words = uint64_t __attribute__((vector_size(kBytes), aligned(1)));

// Multiplies and adds in registers, and returns how many products that took.
extern "C" double multiply(int64_t rounds) {
    constexpr int kSums = 12;
    Floats sums[kSums] = {};
    Floats factor = {};
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
        for (Floats &sum : sums) {
            asm volatile("" : "+v"(factor), "+v"(sum));  // so that the compiler knows neither
            sum += factor * factor;
        }
    }
    return double(rounds) * kSums * (kBytes / 4);
}

// Reads memory in four streams on each thread.
extern "C" uint64_t read_all(const char *start, int64_t bytes, int threads) {
    constexpr int kStreams = 4;
    const int64_t length = bytes / threads / kStreams / kBytes;
    uint64_t total = 0;
#pragma omp parallel for num_threads(threads) reduction(^ : total)
    for (int thread = 0; thread < threads; ++thread) {
        const Words *own = reinterpret_cast<const Words *>(start) + thread * kStreams * length;
        Words joined = {};
        for (int64_t at = 0; at < length; ++at) {
#pragma GCC unroll 4
            for (int stream = 0; stream < kStreams; ++stream) joined ^= own[stream * length + at];
        }
        for (int lane = 0; lane < kBytes / 8; ++lane) total ^= joined[lane];
    }
    return total;
}

// Share a loop among OpenMP's threads.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace team {

constexpr int64_t kBytesPerThread = 32 << 10;  // less is done sooner than another thread is woken

// Calls work(thread, first, last) on equal shares of [0, count), with as many threads as `bytes` can keep busy.
template <class Work>
void share_among(int64_t count, int64_t bytes, int threads, Work work) {
    // All threads or one: a team of another size would make OpenMP end and restart threads.
    const int64_t busy = std::min<int64_t>({threads, count, bytes / kBytesPerThread});
    if (busy < 2) return work(0, 0, count);
#pragma omp parallel num_threads(threads)
    {
        const int64_t team = std::min<int64_t>(busy, omp_get_num_threads()), each = (count + team - 1) / team;
        const int64_t first = each * omp_get_thread_num();
        if (first < count) work(omp_get_thread_num(), first, std::min(first + each, count));
    }
}

// The same, for work(first, last).
template <class Work>
void share(int64_t count, int64_t bytes, int threads, Work work) {
    share_among(count, bytes, threads, [&](int, int64_t first, int64_t last) { work(first, last); });
}

}  // namespace team

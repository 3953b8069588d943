// Share a loop among OpenMP's threads.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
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

// Calls work(thread, next), where next() gives that thread its items of [0, count), and then -1.
// A thread starts with its own share, and then helps the others: cores seldom run at one speed.
template <class Work>
void share_and_help(int64_t count, int64_t bytes, int threads, Work work) {
    constexpr int kMostShares = 64;
    const int busy = int(std::max<int64_t>(std::min<int64_t>({threads, count, bytes / kBytesPerThread}), 1));
    const int shares = std::min(busy, kMostShares);
    struct alignas(64) {
        std::atomic<int64_t> next;
    } cursors[kMostShares];
    for (int share = 0; share < shares; ++share)
        cursors[share].next.store(share * count / shares, std::memory_order_relaxed);
    const auto run = [&](int thread) {
        int visited = 0;
        work(thread, [&]() -> int64_t {
            for (; visited < shares; ++visited) {
                const int share = (thread + visited) % shares;
                const int64_t item = cursors[share].next.fetch_add(1, std::memory_order_relaxed);
                if (item < (share + 1) * count / shares) return item;
            }
            return -1;
        });
    };
    if (busy < 2) return run(0);
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() < busy) run(omp_get_thread_num());
}

struct Place {
    int64_t row, column;
};

// Items go through each part of a grid's columns, then each row, then each column in that part.
inline Place locate(int64_t item, int64_t rows, int64_t columns, int64_t parts) {
    const int64_t part = ((item / rows + 1) * parts - 1) / columns;
    const int64_t first = part * columns / parts, count = (part + 1) * columns / parts - first;
    return {(item - first * rows) / count, first + (item - first * rows) % count};
}

}  // namespace team

#include "strided_copy.h"

#include <omp.h>

#include <algorithm>
#include <cstring>

namespace strided {
namespace {

constexpr int64_t kBytesPerThread = 32 << 10;

// Calls work(first, last) on equal shares of [0, count), with as many threads as `bytes` can keep busy.
template <class Work>
void share(int64_t count, int64_t bytes, int threads, Work work) {
    // All threads or one: a team of another size would make OpenMP end and restart threads.
    const int64_t busy = std::min<int64_t>({threads, count, bytes / kBytesPerThread});
    if (busy < 2) return work(0, count);
#pragma omp parallel num_threads(threads)
    {
        const int64_t team = std::min<int64_t>(busy, omp_get_num_threads()), each = (count + team - 1) / team;
        const int64_t first = each * omp_get_thread_num();
        if (first < count) work(first, std::min(first + each, count));
    }
}

// Calls body(src, dst) at every index of `axes`; each call moves `bytes`.
template <class Body>
void for_each(const Axis *axes, int rank, const char *src, char *dst, int64_t bytes, int threads, Body body) {
    int64_t count = 1;
    for (int k = 0; k < rank; ++k) count *= axes[k].size;
    share(count, count * bytes, threads, [&](int64_t first, int64_t last) {
        int64_t index[kMaxAxes], from = 0, to = 0, rest = first;
        for (int k = 0; k < rank; rest /= axes[k++].size) {
            index[k] = rest % axes[k].size;
            from += index[k] * axes[k].src;
            to += index[k] * axes[k].dst;
        }
        for (int64_t step = first; step < last; ++step) {
            body(src + from, dst + to);
            for (int k = 0; k < rank; ++k) {
                from += axes[k].src;
                to += axes[k].dst;
                if (++index[k] < axes[k].size) break;
                from -= axes[k].size * axes[k].src;
                to -= axes[k].size * axes[k].dst;
                index[k] = 0;
            }
        }
    });
}

template <int Size>
void copy_elements(const Box &box, const char *src, char *dst, int threads) {
    const Axis inner = box.axes[0];
    for_each(box.axes + 1, box.rank - 1, src, dst, inner.size * Size, threads, [inner](const char *from, char *to) {
        for (int64_t i = 0; i < inner.size; ++i) std::memcpy(to + i * inner.dst, from + i * inner.src, Size);
    });
}

}  // namespace

void simplify(Box &box) noexcept {
    Axis *axes = box.axes;
    Axis *end = std::remove_if(axes, axes + box.rank, [](const Axis &axis) { return axis.size == 1; });
    std::sort(axes, end, [](const Axis &a, const Axis &b) { return a.dst < b.dst; });
    int rank = 0;
    for (const Axis *axis = axes; axis < end; ++axis) {
        Axis *last = rank ? axes + rank - 1 : nullptr;
        if (last && axis->src == last->src * last->size && axis->dst == last->dst * last->size)
            last->size *= axis->size;
        else
            axes[rank++] = *axis;
    }
    if (!rank) axes[rank++] = {1, box.itemsize, box.itemsize};
    box.rank = rank;
}

void copy_bytes(const char *src, char *dst, int64_t size, int threads) noexcept {
    share(size, size, threads, [=](int64_t first, int64_t last) { std::memcpy(dst + first, src + first, last - first); });
}

void copy(const Box &box, const char *src, char *dst, int threads) noexcept {
    const Axis inner = box.axes[0];
    if (inner.src == box.itemsize && inner.dst == box.itemsize) {
        const int64_t run = inner.size * box.itemsize;
        if (box.rank == 1) return copy_bytes(src, dst, run, threads);
        return for_each(box.axes + 1, box.rank - 1, src, dst, run, threads,
                        [run](const char *from, char *to) { std::memcpy(to, from, run); });
    }
    if (box.itemsize == 4) return copy_elements<4>(box, src, dst, threads);
    if (box.itemsize == 2) return copy_elements<2>(box, src, dst, threads);
    copy_elements<1>(box, src, dst, threads);
}

}  // namespace strided

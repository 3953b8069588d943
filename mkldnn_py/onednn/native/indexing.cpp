// The kernels of along_axis.h that have no use for vectors.
#include <atomic>
#include <cstring>

#include "along_axis.h"
#include "team.h"

namespace along_axis {

bool gather(const Extent &extent, int64_t count, const int64_t *indices, const char *x, char *result,
            int threads) noexcept {
    const auto [outer, length, bytes] = extent;
    std::atomic<bool> in_range{true};
    team::share(outer * count, outer * count * bytes, threads,
                [&, length = length, bytes = bytes](int64_t first, int64_t last) {
                    for (int64_t item = first, slab = first / count, position = first % count; item < last; ++item) {
                        const int64_t index =
                            indices[position];  // read once: it may be the caller's array, which can change
                        if (index < -length || index >= length) return void(in_range = false);
                        const char *from = x + (slab * length + (index < 0 ? index + length : index)) * bytes;
                        if (bytes == 4)
                            std::memcpy(result + item * 4, from, 4);
                        else
                            std::memcpy(result + item * bytes, from, bytes);
                        if (++position == count) position = 0, ++slab;
                    }
                });
    return in_range;
}

void running_sum(const Extent &extent, const int64_t *x, int64_t *result) noexcept {
    const int64_t slab = extent.length * extent.inner;
    for (int64_t start = 0; start < extent.outer * slab; start += slab)
        for (int64_t i = 0; i < slab; ++i)
            result[start + i] =
                uint64_t(x[start + i]) + uint64_t(i < extent.inner ? 0 : result[start + i - extent.inner]);
}

}  // namespace along_axis

#include "../along_axis.h"
#include "../team.h"
#include "vector.h"

namespace along_axis {
namespace {

// The part of one window, along one axis, that lies in the input.
struct Window {
    int64_t first, count, divisor;

    Window(const Pooling::Axis &axis, int64_t position, bool counts_padding) {
        const int64_t start = position * axis.stride - axis.before;
        const auto taps_before = [&](int64_t end) {
            const int64_t reach = std::max<int64_t>(end - start, 0);
            return std::min(axis.dilation == 1 ? reach : divide_up(reach, axis.dilation), axis.kernel);
        };
        first = start + taps_before(0) * axis.dilation;
        count = taps_before(axis.size) - taps_before(0);
        divisor = counts_padding ? taps_before(axis.size + axis.after) : count;
    }
};

template <bool IsMax>
void pool_row(const Pooling &pooling, const Window &deep, const Window &high, const float *x, float *result) {
    constexpr int kTogether = 4;  // vectors of channels, which share the walk over a window
    const Pooling::Axis &depth = pooling.axes[0], &height = pooling.axes[1], &width = pooling.axes[2];
    const int64_t inner = pooling.inner, step = pooling.source_stride;
    for (int64_t position = 0; position < width.result; ++position, result += pooling.result_stride) {
        const Window wide(width, position, pooling.counts_padding);
        const float divisor = float(deep.divisor) * high.divisor * wide.divisor;
        const auto vectors = [&](auto together, int64_t at, int64_t lanes) {
            Vec totals[together];
            UNROLLED for (Vec &total : totals) total = splat(IsMax ? -kInfinity : 0);
            for (int64_t d = 0; d < deep.count; ++d)
                for (int64_t h = 0; h < high.count; ++h) {
                    const int64_t row =
                        (deep.first + d * depth.dilation) * height.size + high.first + h * height.dilation;
                    Vec lines[together] = {};  // summed apart, so that a large window does not drift
                    for (int64_t w = 0; w < wide.count; ++w) {
                        const float *from = x + (row * width.size + wide.first + w * width.dilation) * step + at;
                        UNROLLED for (int k = 0; k < together.value; ++k) {
                            const Vec value = load(from + k * kLanes, together > 1 ? kLanes : lanes);
                            if (IsMax) totals[k] = larger(totals[k], value);
                            if (!IsMax) lines[k] += value;
                        }
                    }
                    UNROLLED for (int k = 0; !IsMax && k < together.value; ++k) totals[k] += lines[k];
                }
            UNROLLED for (int k = 0; k < together.value; ++k)
                store(result + at + k * kLanes, IsMax ? totals[k] : totals[k] / divisor, together > 1 ? kLanes : lanes);
        };
        int64_t at = 0;
        for (; at + kTogether * kLanes <= inner; at += kTogether * kLanes)
            vectors(std::integral_constant<int, kTogether>(), at, kLanes);
        for (; at < inner; at += kLanes) vectors(std::integral_constant<int, 1>(), at, inner - at);
    }
}

void pool_row_of_bytes(const Pooling &pooling, const Window &deep, const Window &high, const uint8_t *x,
                       uint8_t *result) {
    const Pooling::Axis depth = pooling.axes[0], height = pooling.axes[1], width = pooling.axes[2];
    const int64_t inner = pooling.inner, step = pooling.source_stride;
    for (int64_t position = 0; position < width.result; ++position, result += pooling.result_stride) {
        const Window wide(width, position, false);
        const auto over_window = [&](auto largest, int64_t at) {
            for (int64_t d = 0; d < deep.count; ++d)
                for (int64_t h = 0; h < high.count; ++h) {
                    const int64_t row =
                        (deep.first + d * depth.dilation) * height.size + high.first + h * height.dilation;
                    for (int64_t w = 0; w < wide.count; ++w) {
                        decltype(largest) value;
                        std::memcpy(&value, x + (row * width.size + wide.first + w * width.dilation) * step + at,
                                    sizeof value);
                        largest = value > largest ? value : largest;
                    }
                }
            std::memcpy(result + at, &largest, sizeof largest);
        };
        using Bytes = uint8_t __attribute__((vector_size(kLanes > 4 ? 32 : 16)));
        int64_t at = 0;
        for (; at + int64_t(sizeof(Bytes)) <= inner; at += sizeof(Bytes)) over_window(Bytes{}, at);
        for (; at < inner; ++at) over_window(uint8_t(), at);
    }
}

template <class T, class PoolRow>
void all_rows(const Pooling &pooling, const T *x, T *result, int threads, PoolRow pool_one) {
    const Pooling::Axis &depth = pooling.axes[0], &height = pooling.axes[1], &width = pooling.axes[2];
    const int64_t slab = depth.size * height.size * width.size * pooling.source_stride,
                  rows = depth.result * height.result;
    team::share(pooling.outer * rows, pooling.outer * slab * 4, threads, [&](int64_t first, int64_t last) {
        for (int64_t row = first; row < last; ++row) {
            const Window deep(depth, row % rows / height.result, pooling.counts_padding);
            const Window high(height, row % height.result, pooling.counts_padding);
            pool_one(pooling, deep, high, x + row / rows * slab, result + row * width.result * pooling.result_stride);
        }
    });
}

}  // namespace

template <int Lanes>
void pool(const Pooling &pooling, const void *x, void *result, int threads) noexcept {
    if (pooling.is_of_bytes)
        all_rows(pooling, static_cast<const uint8_t *>(x), static_cast<uint8_t *>(result), threads, pool_row_of_bytes);
    else
        all_rows(pooling, static_cast<const float *>(x), static_cast<float *>(result), threads,
                 pooling.is_max ? pool_row<true> : pool_row<false>);
}

template void pool<LANES>(const Pooling &, const void *, void *, int) noexcept;

}  // namespace along_axis

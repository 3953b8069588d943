// Kernels that work along the middle axis of a dense (outer, length, inner) array, and pooling. No size is 0.
#pragma once

#include <cstdint>

#include "cpu.h"

namespace along_axis {

struct Extent {
    int64_t outer, length, inner;
};

enum Statistic { kSum, kMean, kMeanSquare, kMax, kMin };

struct Pooling {  // of (outer, depth, height, width, inner)
    struct Axis {
        int64_t size, result, kernel, stride, dilation, before, after;
    };
    int64_t outer, inner;
    int64_t source_stride, result_stride;  // between positions
    Axis axes[3];
    bool is_max, counts_padding, is_of_bytes;  // bytes are for the maximum only
};

template <int Lanes>
void softmax(const Extent &extent, const float *x, float *result, int threads) noexcept;
// Normalises rows, so `inner` is 1. Without `centres` it is RMS normalization.
template <int Lanes>
void normalize(const Extent &extent, float epsilon, bool centres, const float *x, const float *scale,
               const float *shift, float *result, int threads) noexcept;
template <int Lanes>
void reduce(const Extent &extent, Statistic statistic, const float *x, float *result, int threads) noexcept;
// Gives `count` new positions, each a weighted sum of `taps` old ones.
template <int Lanes>
void interpolate(const Extent &extent, int64_t count, int64_t taps, const int64_t *positions, const float *weights,
                 const float *x, float *result, int threads) noexcept;
template <int Lanes>
void pool(const Pooling &pooling, const void *x, void *result, int threads) noexcept;

// Here `inner` counts bytes. A negative index counts from the end. Returns false if an index is out of range.
bool gather(const Extent &extent, int64_t count, const int64_t *indices, const char *x, char *result,
            int threads) noexcept;
void running_sum(const Extent &extent, const int64_t *x, int64_t *result) noexcept;

}  // namespace along_axis

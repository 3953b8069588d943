// What the kernels on blocked weights share.
#pragma once

#include "vector.h"

BEGIN_KERNELS

// Returns a vector of the scales, or of the zero points, of a block. `v` counts on through the panels.
ALWAYS_INLINE Vec of_block(const BlockedWeights &weights, const char *numbers, int64_t block, int v) {
    const int64_t index = (v / kVectorsPerPanel * weights.blocks + block) * kPanel + v % kVectorsPerPanel * kLanes;
    if (weights.scale_bytes == 2) return load_half_floats(reinterpret_cast<const uint16_t *>(numbers) + index);
    return load(reinterpret_cast<const float *>(numbers) + index);
}

// Takes the integer sums of one span, with their offsets, into the float ones.
template <bool MayHaveZeros>
class SpanScaler {
public:
    SpanScaler() = default;
    ALWAYS_INLINE SpanScaler(const BlockedWeights &weights, int64_t block, int v)
        : scales_(of_block(weights, weights.scales, block, v)) {
        if constexpr (MayHaveZeros) {
            const float by_middle = weights.bits == 4 ? 0x1p-3f : 0x1p-7f;
            shifts_ = weights.zeros ? of_block(weights, weights.zeros, block, v) * by_middle - 1 : Vec{};
        }
    }

    ALWAYS_INLINE void add(float *sums, Words products, const RoundedRows::Span &span) const {
        Vec centred = __builtin_convertvector(Ints(products), Vec);
        if constexpr (MayHaveZeros) centred += shifts_ * float(span.offset);
        store(sums, centred * (scales_ * span.scale) + load(sums));
    }

private:
    Vec scales_, shifts_;
};

END_KERNELS

// A vector of LANES floats, in the compiler's own notation, and what that notation lacks.
#pragma once

#if LANES > 4
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

namespace {

constexpr int kLanes = LANES;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kRounder = 12582912;  // adding 1.5 * 2**23 leaves the nearest integer in the low bits

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Bits = int32_t __attribute__((vector_size(4 * kLanes)));
using UnalignedVec = float __attribute__((vector_size(4 * kLanes), aligned(1), may_alias));

ALWAYS_INLINE Vec splat(float value) { return value - Vec{}; }
ALWAYS_INLINE Vec load(const float *from) { return *reinterpret_cast<const UnalignedVec *>(from); }
ALWAYS_INLINE void store(float *to, Vec value) { *reinterpret_cast<UnalignedVec *>(to) = value; }

#if LANES == 8
ALWAYS_INLINE __m256i first_lanes(int64_t count) { return __m256i(Bits{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)); }
#endif

// These touch only the first `count` floats, or a whole vector if there are more. `count` must not be negative.
ALWAYS_INLINE Vec load(const float *from, int64_t count, float rest = 0) {
    if (count >= kLanes) return load(from);
#if LANES == 16
    return _mm512_mask_loadu_ps(splat(rest), __mmask16((1 << count) - 1), from);
#elif LANES == 8
    return _mm256_blendv_ps(splat(rest), _mm256_maskload_ps(from, first_lanes(count)), __m256(first_lanes(count)));
#else
    Vec value = splat(rest);
    for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
    return value;
#endif
}

ALWAYS_INLINE void store(float *to, Vec value, int64_t count) {
    if (count >= kLanes) return store(to, value);
#if LANES == 16
    _mm512_mask_storeu_ps(to, __mmask16((1 << count) - 1), value);
#elif LANES == 8
    _mm256_maskstore_ps(to, first_lanes(count), value);
#else
    for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

// The same, for many loads and stores with one count.
struct FirstLanes {
#if LANES == 16
    __mmask16 mask;
    explicit FirstLanes(int64_t count) : mask(count >= kLanes ? 0xffff : (1 << count) - 1) {}
    ALWAYS_INLINE Vec load(const float *from) const { return _mm512_maskz_loadu_ps(mask, from); }
    ALWAYS_INLINE void store(float *to, Vec value) const { _mm512_mask_storeu_ps(to, mask, value); }
#else
    int64_t count;
    explicit FirstLanes(int64_t count) : count(count) {}
    ALWAYS_INLINE Vec load(const float *from) const { return ::load(from, count); }
    ALWAYS_INLINE void store(float *to, Vec value) const { ::store(to, value, count); }
#endif
};

// Calls body(start, count) for each vector of a row. In the main loop the compiler knows that `count` is a whole one.
template <class Body>
ALWAYS_INLINE void each_vector(int64_t length, Body body) {
    int64_t start = 0;
    for (; start + kLanes <= length; start += kLanes) body(start, kLanes);
    if (start < length) body(start, length - start);
}

// A NaN in `value` stays.
ALWAYS_INLINE Vec at_least(Vec value, Vec bound) {
#if LANES == 16
    return _mm512_max_ps(bound, value);
#elif LANES == 8
    return _mm256_max_ps(bound, value);
#else
    return bound > value ? bound : value;
#endif
}

ALWAYS_INLINE Vec at_most(Vec value, Vec bound) {
#if LANES == 16
    return _mm512_min_ps(bound, value);
#elif LANES == 8
    return _mm256_min_ps(bound, value);
#else
    return bound < value ? bound : value;
#endif
}

// A NaN on either side stays.
ALWAYS_INLINE Vec larger(Vec a, Vec b) { return b != b ? b : at_least(a, b); }
ALWAYS_INLINE Vec smaller(Vec a, Vec b) { return b != b ? b : at_most(a, b); }
ALWAYS_INLINE Vec absolute(Vec value) { return Vec(Bits(value) & 0x7fffffff); }

// Returns the vector with lane k and lane k ^ Distance exchanged.
template <int Distance>
ALWAYS_INLINE Vec exchanged(Vec value) {
    Vec result = value;
    UNROLLED for (int lane = 0; lane < kLanes; ++lane) result[lane] = value[lane ^ Distance];
    return result;
}

template <int Distance = kLanes / 2, class Join>
ALWAYS_INLINE float across_lanes(Vec value, Join join) {
    value = join(value, exchanged<Distance>(value));
    if constexpr (Distance > 1) return across_lanes<Distance / 2>(value, join);
    return value[0];
}

ALWAYS_INLINE float sum_of_lanes(Vec value) {
    return across_lanes(value, [](Vec a, Vec b) { return a + b; });
}

constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

}  // namespace

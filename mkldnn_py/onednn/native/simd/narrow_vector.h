// Vectors of floats from and to bytes and bfloat16. As in vector.h, only the first `count` lanes touch memory.
#pragma once

#include "vector.h"

namespace {

using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));
using LaneHalves = uint16_t __attribute__((vector_size(2 * kLanes)));

template <class Narrow, class Element>
ALWAYS_INLINE Narrow load_narrow(const Element *from, int64_t count) {
    Narrow values = {};
    if (count >= kLanes) return std::memcpy(&values, from, sizeof values), values;
#if LANES == 16
    if constexpr (sizeof(Element) == 1)
        return Narrow(_mm_maskz_loadu_epi8(FirstLanes(count).mask, from));
    else
        return Narrow(_mm256_maskz_loadu_epi16(FirstLanes(count).mask, from));
#else
    return std::memcpy(&values, from, count * sizeof(Element)), values;
#endif
}

template <class Narrow, class Element>
ALWAYS_INLINE void store_narrow(Element *to, Narrow values, int64_t count) {
    if (count >= kLanes) return void(std::memcpy(to, &values, sizeof values));
#if LANES == 16
    if constexpr (sizeof(Element) == 1)
        _mm_mask_storeu_epi8(to, FirstLanes(count).mask, __m128i(values));
    else
        _mm256_mask_storeu_epi16(to, FirstLanes(count).mask, __m256i(values));
#else
    std::memcpy(to, &values, count * sizeof(Element));
#endif
}

ALWAYS_INLINE Vec load(const uint8_t *from, int64_t count) {
    const LaneBytes bytes = load_narrow<LaneBytes>(from, count);
#if LANES == 16
    const Bits wide = Bits(_mm512_cvtepu8_epi32(__m128i(bytes)));
#elif LANES == 8
    const Bits wide =
        Bits(_mm256_cvtepu8_epi32(count >= kLanes ? _mm_loadl_epi64(reinterpret_cast<const __m128i *>(from))
                                                  : _mm_cvtsi64_si128(int64_t(bytes))));
#else
    const Bits wide = __builtin_convertvector(bytes, Bits);
#endif
    return __builtin_convertvector(wide, Vec);
}

ALWAYS_INLINE Vec load(const uint16_t *from, int64_t count) {
    const LaneHalves halves = load_narrow<LaneHalves>(from, count);
#if LANES == 16
    return Vec(Words(_mm512_cvtepu16_epi32(__m256i(halves))) << 16);
#elif LANES == 8
    return Vec(Words(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
    return Vec(__builtin_convertvector(halves, Words) << 16);
#endif
}

// Stores `value`, rounded, plus `zero`. That must be a byte.
ALWAYS_INLINE void store(uint8_t *to, Vec value, uint32_t zero, int64_t count) {
    const Words wide = Words(value + kRounder) + zero;
#if LANES == 8
    const __m256i in_halves = _mm256_shuffle_epi8(__m256i(wide), _mm256_set1_epi32(0x0c080400));
    const __m128i joined =
        _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(in_halves, _mm256_set1_epi64x(4LL << 32)));
    if (count >= kLanes) return _mm_storel_epi64(reinterpret_cast<__m128i *>(to), joined);
    store_narrow(to, LaneBytes(_mm_cvtsi128_si64(joined)), count);
#else
    store_narrow(to, __builtin_convertvector(wide, LaneBytes), count);
#endif
}

ALWAYS_INLINE void store(uint16_t *to, Vec value, int64_t count) {
    const Words bits = Words(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
    store_narrow(to, __builtin_convertvector((value == value ? rounded : bits | 1 << 22) >> 16, LaneHalves), count);
}

inline uint32_t sum_of_bytes(const void *start, int64_t count) {
    uint32_t total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t k = 0; k < count; ++k) total += static_cast<const uint8_t *>(start)[k];
    return total;
}

}  // namespace

// AVX2 with FMA, and with VNNI where the CPU has it.
#pragma once

#include <immintrin.h>

#define BEGIN_TARGET PUSH_TARGET("avx2,fma,f16c,prfchw")
#define END_TARGET POP_TARGET

namespace engine::avx2 {
constexpr int kLanes = 8;
constexpr int kTileRows = 6;
constexpr int kTileColumns = kPanel;
}  // namespace engine::avx2

#include "defaults.h"
#include "x86.h"

BEGIN_KERNELS

ALWAYS_INLINE __m256i first_lanes(int64_t count) { return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)); }

ALWAYS_INLINE Vec load_first(const float *from, int64_t count, float rest) {
    return _mm256_blendv_ps(splat(rest), _mm256_maskload_ps(from, first_lanes(count)), __m256(first_lanes(count)));
}

ALWAYS_INLINE void store_first(float *to, Vec value, int64_t count) {
    _mm256_maskstore_ps(to, first_lanes(count), value);
}

ALWAYS_INLINE Vec at_least(Vec value, Vec bound) { return _mm256_max_ps(bound, value); }
ALWAYS_INLINE Vec at_most(Vec value, Vec bound) { return _mm256_min_ps(bound, value); }

ALWAYS_INLINE Words load_widened(const uint8_t *from, int64_t count) {
    if (count >= kLanes) return Words(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i *>(from))));
    return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read_vector<int64_t>(from, count))));
}

ALWAYS_INLINE Words load_widened(const uint16_t *from, int64_t count) {
    return Words(_mm256_cvtepu16_epi32(read_vector<__m128i>(from, count)));
}

ALWAYS_INLINE Vec load_half_floats(const uint16_t *from) { return _mm256_cvtph_ps(read_vector<__m128i>(from)); }
ALWAYS_INLINE void store_half_floats(uint16_t *to, Vec value) { write_vector(to, _mm256_cvtps_ph(value, 0)); }
ALWAYS_INLINE Words sum_of_halves(Words pairs) {
    return Words(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
}

ALWAYS_INLINE void store_narrowed(uint8_t *to, Words values, int64_t count) {
    const __m256i in_halves = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi32(0x0c080400));
    const __m256i joined = _mm256_permutevar8x32_epi32(in_halves, _mm256_set1_epi64x(4LL << 32));
    write_vector(to, _mm_cvtsi128_si64(_mm256_castsi256_si128(joined)), count);
}

ALWAYS_INLINE void store_four_as_bytes(uint8_t *to, const Vec (&values)[4], int zero) {
    __m256i shorts[2];
    UNROLLED for (int half = 0; half < 2; ++half) {
        const __m256i low = _mm256_cvtps_epi32(values[2 * half]);
        const __m256i high = _mm256_cvtps_epi32(values[2 * half + 1]);
        shorts[half] = _mm256_add_epi16(_mm256_packs_epi32(low, high), _mm256_set1_epi16(int16_t(zero)));
    }
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    write_vector(to, _mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts[0], shorts[1]), order));
}

ALWAYS_INLINE void add_vnni_products(Words &sums, Words x, Words w) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(x), "x"(w));
}

END_KERNELS

// AVX-512, with VNNI and bfloat16 where the CPU has them.
#pragma once

#include <immintrin.h>

#define BEGIN_TARGET PUSH_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c,prfchw")
#define END_TARGET POP_TARGET

namespace engine::avx512 {
constexpr int kLanes = 16;
constexpr int kTileRows = 6;
constexpr int kTileColumns = 4 * kPanel;
}  // namespace engine::avx512

#include "defaults.h"
#include "x86.h"

BEGIN_KERNELS

ALWAYS_INLINE __mmask16 first_lanes(int64_t count) { return __mmask16((1 << count) - 1); }

ALWAYS_INLINE Vec load_first(const float *from, int64_t count, float rest) {
    return _mm512_mask_loadu_ps(splat(rest), first_lanes(count), from);
}

ALWAYS_INLINE void store_first(float *to, Vec value, int64_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), value);
}

ALWAYS_INLINE Vec at_least(Vec value, Vec bound) { return _mm512_max_ps(bound, value); }
ALWAYS_INLINE Vec at_most(Vec value, Vec bound) { return _mm512_min_ps(bound, value); }

ALWAYS_INLINE Vec reciprocal(Vec x) {
    const Vec rough = _mm512_rcp14_ps(x);
    return rough + rough * (1 - x * rough);
}

ALWAYS_INLINE Vec fraction_of(Vec x) { return _mm512_reduce_ps(x, 0); }
ALWAYS_INLINE Vec times_power_of_two(Vec value, Vec x) { return _mm512_scalef_ps(value, x - fraction_of(x)); }

ALWAYS_INLINE Words load_widened(const uint8_t *from, int64_t count) {
    const __m128i bytes = count >= kLanes ? read_vector<__m128i>(from) : _mm_maskz_loadu_epi8(first_lanes(count), from);
    return Words(_mm512_cvtepu8_epi32(bytes));
}

ALWAYS_INLINE Words load_widened(const uint16_t *from, int64_t count) {
    if (count >= kLanes) return Words(_mm512_cvtepu16_epi32(read_vector<__m256i>(from)));
    return Words(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from)));
}

ALWAYS_INLINE Vec load_half_floats(const uint16_t *from) { return _mm512_cvtph_ps(read_vector<__m256i>(from)); }
ALWAYS_INLINE void store_half_floats(uint16_t *to, Vec value) { write_vector(to, _mm512_cvtps_ph(value, 0)); }
ALWAYS_INLINE Words sum_of_halves(Words pairs) {
    return Words(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi16(1)));
}

ALWAYS_INLINE void store_narrowed(uint8_t *to, Words values, int64_t count) {
    const __m128i bytes = _mm512_cvtepi32_epi8(__m512i(values));
    if (count >= kLanes) return write_vector(to, bytes);
    _mm_mask_storeu_epi8(to, first_lanes(count), bytes);
}

ALWAYS_INLINE void store_halves(uint16_t *to, __m256i halves, int64_t count) {
    if (count >= kLanes) return write_vector(to, halves);
    _mm256_mask_storeu_epi16(to, first_lanes(count), halves);
}

ALWAYS_INLINE void store_narrowed(uint16_t *to, Words values, int64_t count) {
    store_halves(to, _mm512_cvtepi32_epi16(__m512i(values)), count);
}

ALWAYS_INLINE void store_four_as_bytes(uint8_t *to, const Vec (&values)[4], int zero) {
    __m512i shorts[2];
    UNROLLED for (int half = 0; half < 2; ++half) {
        const __m512i low = _mm512_cvtps_epi32(values[2 * half]);
        const __m512i high = _mm512_cvtps_epi32(values[2 * half + 1]);
        shorts[half] = _mm512_add_epi16(_mm512_packs_epi32(low, high), _mm512_set1_epi16(int16_t(zero)));
    }
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    write_vector(to, _mm512_permutexvar_epi32(order, _mm512_packus_epi16(shorts[0], shorts[1])));
}

ALWAYS_INLINE void add_vnni_products(Words &sums, Words x, Words w) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
}

ALWAYS_INLINE void add_bfloat_products(Words &sums, Words x, Words w) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
}

// It takes subnormal numbers for 0, as the instructions that multiply bfloat16 do.
ALWAYS_INLINE void store_by_bfloat_instruction(uint16_t *to, Vec value, int64_t count) {
    __m256i halves;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value));
    store_halves(to, halves, count);
}

END_KERNELS

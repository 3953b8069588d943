// What AVX2 and AVX-512 share.
#pragma once

BEGIN_KERNELS

// Written out, as a compiler that reorders these runs out of registers.
ALWAYS_INLINE void add_byte_products(Words &sums, Words x, Words w) {
    alignas(64) static constexpr int32_t kOnes[16] = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001,
                                                      0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001,
                                                      0x10001, 0x10001, 0x10001, 0x10001};
    Words pairs;
    asm volatile(
        "vpmaddubsw %[w], %[x], %[pairs]; vpmaddwd %[ones], %[pairs], %[pairs]; vpaddd %[pairs], %[sums], %[sums]"
        : [sums] "+v"(sums), [pairs] "=&v"(pairs)
        : [x] "v"(x), [w] "v"(w), [ones] "m"(kOnes));
}

ALWAYS_INLINE void add_products_in_halves(Words &sums, Words x, Words w) {
    Words pairs;
    asm volatile("vpmaddubsw %[w], %[x], %[pairs]; vpaddw %[pairs], %[sums], %[sums]"
                 : [sums] "+v"(sums), [pairs] "=&v"(pairs)
                 : [x] "v"(x), [w] "v"(w));
}

ALWAYS_INLINE EightFloats load_two_fours(const char *low, const char *high) {
    return _mm256_loadu2_m128(reinterpret_cast<const float *>(high), reinterpret_cast<const float *>(low));
}

ALWAYS_INLINE void store_past_caches(float *to, EightFloats values) { _mm256_stream_ps(to, values); }
ALWAYS_INLINE void fence_stores() { _mm_sfence(); }

END_KERNELS

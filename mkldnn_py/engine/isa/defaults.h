// The vector types, and each operation that an instruction set may do in a way of its own.
// They are templates, so that a plain function of the same name is preferred.
#pragma once

BEGIN_KERNELS

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using UnsignedShorts = uint16_t __attribute__((vector_size(4 * kLanes)));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));
using LaneHalves = uint16_t __attribute__((vector_size(2 * kLanes)));
using FourFloats = float __attribute__((vector_size(16)));
using EightFloats = float __attribute__((vector_size(32)));

#define DEFAULT             \
    template <class = void> \
    ALWAYS_INLINE

constexpr float kRounder = 12582912;  // adding 1.5 * 2**23 leaves the nearest integer in the low bits

ALWAYS_INLINE Vec splat(float value) { return value - Vec{}; }

// These two touch the first `count` elements, or a whole vector if there are more.
template <class Vector, class Element>
ALWAYS_INLINE Vector read_vector(const Element *from, int64_t count = sizeof(Vector)) {
    Vector values = {};
    if (count * sizeof(Element) >= sizeof(Vector)) {
        std::memcpy(&values, from, sizeof values);
    } else {
        std::memcpy(&values, from, count * sizeof(Element));
    }
    return values;
}

template <class Vector, class Element>
ALWAYS_INLINE void write_vector(Element *to, Vector values, int64_t count = sizeof(Vector)) {
    if (count * sizeof(Element) >= sizeof(Vector)) {
        std::memcpy(to, &values, sizeof values);
    } else {
        std::memcpy(to, &values, count * sizeof(Element));
    }
}

using UnalignedVec = float __attribute__((vector_size(4 * kLanes), aligned(1), may_alias));

ALWAYS_INLINE Vec load(const float *from) { return *reinterpret_cast<const UnalignedVec *>(from); }
ALWAYS_INLINE void store(float *to, Vec value) { *reinterpret_cast<UnalignedVec *>(to) = value; }

// For fewer floats than a vector has. The other lanes are `rest`.
DEFAULT Vec load_first(const float *from, int64_t count, float rest) {
    Vec value = splat(rest);
    for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
    return value;
}

DEFAULT void store_first(float *to, Vec value, int64_t count) {
    for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

// A NaN in `value` stays.
DEFAULT Vec at_least(Vec value, Vec bound) { return bound > value ? bound : value; }
DEFAULT Vec at_most(Vec value, Vec bound) { return bound < value ? bound : value; }

// For a finite x of 1 or more.
DEFAULT Vec reciprocal(Vec x) { return 1 / x; }

// Returns x less the nearest integer.
DEFAULT Vec fraction_of(Vec x) { return x - (x + kRounder - kRounder); }

// Multiplies by 2 to the power of the integer nearest to x, which is from -126 to 127.
DEFAULT Vec times_power_of_two(Vec value, Vec x) { return value * Vec((Words(x + kRounder) + 127u) << 23); }

// One narrow element for each of the first `count` lanes. Storing keeps the low bits.
DEFAULT Words load_widened(const uint8_t *from, int64_t count) {
    return __builtin_convertvector(read_vector<LaneBytes>(from, count), Words);
}

DEFAULT Words load_widened(const uint16_t *from, int64_t count) {
    return __builtin_convertvector(read_vector<LaneHalves>(from, count), Words);
}

DEFAULT void store_narrowed(uint8_t *to, Words values, int64_t count) {
    write_vector(to, __builtin_convertvector(values, LaneBytes), count);
}

DEFAULT void store_narrowed(uint16_t *to, Words values, int64_t count) {
    write_vector(to, __builtin_convertvector(values, LaneHalves), count);
}

// Stores four vectors, rounded, plus `zero`. Each of those sums must be a byte.
DEFAULT void store_four_as_bytes(uint8_t *to, const Vec (&values)[4], int zero) {
    UNROLLED for (int v = 0; v < 4; ++v) store_narrowed(to + v * kLanes, Words(values[v] + kRounder) + zero, kLanes);
}

// Widens a vector of float16.
DEFAULT void store_half_floats(uint16_t *to, Vec value) {
    const Words bits = Words(value), size = bits & 0x7fffffff;
    const Words normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const Words tiny = Words(Vec(size) + 0.5f) - 0x3f000000;  // whose last bit then counts 2**-24
    const Words huge = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
    const Words halves = (size < 113 << 23 ? tiny : size < 143 << 23 ? normal : huge) | (bits ^ size) >> 16;
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = uint16_t(halves[lane]);
}

DEFAULT Vec load_half_floats(const uint16_t *from) {
    const Words bits = __builtin_convertvector(read_vector<LaneHalves>(from), Words), size = bits & 0x7fff;
    const Vec small = __builtin_convertvector(Ints(size), Vec) * 0x1p-24f;
    const Words large = (size << 13) + (size < 0x7c00 ? Words{} + (112 << 23) : Words{} + (224 << 23));
    return Vec((size < 0x400 ? Words(small) : large) | (bits & 0x8000) << 16);
}

DEFAULT Words sum_of_halves(Words pairs) { return Words((Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16)); }

ALWAYS_INLINE Words even_products(Words x, Words w) {
    return Words(Shorts(UnsignedShorts(x) & 255) * (Shorts(UnsignedShorts(w) << 8) >> 8));
}

ALWAYS_INLINE Words odd_products(Words x, Words w) { return Words(Shorts(UnsignedShorts(x) >> 8) * (Shorts(w) >> 8)); }

// Adds the four products of each word's u8 and s8. An overload may saturate where two of them pass 16 bits.
DEFAULT void add_byte_products(Words &sums, Words x, Words w) {
    sums += sum_of_halves(even_products(x, w)) + sum_of_halves(odd_products(x, w));
}

// Adds two of those to each half of the word.
DEFAULT void add_products_in_halves(Words &sums, Words x, Words w) {
    sums = Words(UnsignedShorts(sums) + UnsignedShorts(even_products(x, w)) + UnsignedShorts(odd_products(x, w)));
}

// These three are called only on a CPU with VNNI or with bfloat16, whose header has them.
DEFAULT void add_vnni_products(Words &, Words, Words) { assert(false); }
DEFAULT void add_bfloat_products(Words &, Words, Words) { assert(false); }
DEFAULT void store_by_bfloat_instruction(uint16_t *, Vec, int64_t) { assert(false); }

DEFAULT EightFloats load_two_fours(const char *low, const char *high) {
    return __builtin_shufflevector(read_vector<FourFloats>(low), read_vector<FourFloats>(high), 0, 1, 2, 3, 4, 5, 6, 7);
}

DEFAULT void store_past_caches(float *to, EightFloats values) { write_vector(to, values); }
DEFAULT void fence_stores() {}

END_KERNELS

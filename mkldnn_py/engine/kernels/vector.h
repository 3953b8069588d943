// What all kernels build on the operations of an instruction set.
#pragma once

#include "../isa/current.h"

BEGIN_KERNELS

// Each file enters its kernels in the table.
void add_along_axis(Kernels &), add_blocked(Kernels &), add_depthwise(Kernels &), add_finish(Kernels &),
    add_loops(Kernels &), add_matrices(Kernels &), add_narrow_tiles(Kernels &), add_queries(Kernels &),
    add_thin(Kernels &), add_tiles(Kernels &), add_transposes(Kernels &), add_windows(Kernels &),
    add_winograd(Kernels &);

constexpr int kVectorsPerPanel = kPanel / kLanes;

// These touch only the first `count` elements, or a whole vector if there are more. uint16_t stands for bfloat16.
ALWAYS_INLINE Vec load(const float *from, int64_t count, float rest = 0) {
    return count >= kLanes ? load(from) : load_first(from, count, rest);
}

ALWAYS_INLINE Vec load(const uint8_t *from, int64_t count) {
    return __builtin_convertvector(Ints(load_widened(from, count)), Vec);
}

ALWAYS_INLINE Vec load(const uint16_t *from, int64_t count) { return Vec(load_widened(from, count) << 16); }

ALWAYS_INLINE void store(float *to, Vec value, int64_t count) {
    if (count >= kLanes) return store(to, value);
    store_first(to, value, count);
}

// Stores `value`, rounded, plus `zero`. That must be a byte.
ALWAYS_INLINE void store(uint8_t *to, Vec value, uint32_t zero, int64_t count) {
    store_narrowed(to, Words(value + kRounder) + zero, count);
}

ALWAYS_INLINE void store(uint16_t *to, Vec value, int64_t count) {
    const Words bits = Words(value);
    const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
    const Words quiet_nan = bits | 1 << 22;
    store_narrowed(to, (value == value ? rounded : quiet_nan) >> 16, count);
}

// Asks for the line that lies so many bytes on, which need not be in any array.
ALWAYS_INLINE void fetch(const void *start, int64_t bytes) {
    __builtin_prefetch(reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(start) + bytes));
}

// Calls body(start, count) for each vector of a row. In the main loop the compiler knows that `count` is a whole one.
template <class Body>
ALWAYS_INLINE void each_vector(int64_t length, Body body) {
    int64_t start = 0;
    for (; start + kLanes <= length; start += kLanes) body(start, kLanes);
    if (start < length) body(start, length - start);
}

ALWAYS_INLINE Vec clamped(Vec value, float low, float high) {
    return at_most(at_least(value, splat(low)), splat(high));
}
ALWAYS_INLINE Vec absolute(Vec value) { return Vec(Ints(value) & 0x7fffffff); }

// Ways to join two vectors. A NaN on either side stays, but for `Above`, which ignores one in the second.
struct Plus {
    ALWAYS_INLINE Vec operator()(Vec a, Vec b) const { return a + b; }
};
struct Larger {
    ALWAYS_INLINE Vec operator()(Vec a, Vec b) const { return b != b ? b : at_least(a, b); }
};
struct Smaller {
    ALWAYS_INLINE Vec operator()(Vec a, Vec b) const { return b != b ? b : at_most(a, b); }
};
struct Above {
    ALWAYS_INLINE Vec operator()(Vec a, Vec b) const { return at_least(a, b); }
};

template <class Join, int Distance = kLanes / 2>
ALWAYS_INLINE float across_lanes(Vec value) {
    Vec exchanged = value;
    UNROLLED for (int lane = 0; lane < kLanes; ++lane) exchanged[lane] = value[lane ^ Distance];
    value = Join()(value, exchanged);
    if constexpr (Distance > 1) return across_lanes<Join, Distance / 2>(value);
    return value[0];
}

// Finishes the vector of sums that lies `row` rows and `column` columns from where `epilogue` stands.
ALWAYS_INLINE Vec finished(const FloatEpilogue &epilogue, Vec sum, int64_t row, int64_t column, int64_t count) {
    if (epilogue.scale) sum *= epilogue.scale_stride ? load(epilogue.scale + column, count) : splat(*epilogue.scale);
    if (epilogue.shift) sum += load(epilogue.shift + column, count);
    if (epilogue.residual) sum += load(epilogue.residual + row * epilogue.residual_stride + column, count);
    return epilogue.clamps ? clamped(sum, epilogue.low, epilogue.high) : sum;
}

END_KERNELS

// The innermost loop of a narrow layer: a tile of tile.h whose pointers, depths and strides are those of words.
#pragma once

#include <array>
#include <utility>

#include "../cpu.h"
#include "narrow_vector.h"
#include "tile.h"

namespace narrow {
namespace {

using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using UnsignedShorts = uint16_t __attribute__((vector_size(4 * kLanes)));

// Each way to multiply adds to `sum` the products of the words `x` and `w`. It may need two passes over a word, in each
// of which `of_weight` and `of_source` give what takes part.
struct OnePass {
    static ALWAYS_INLINE bool needs_two(const uint8_t *) { return false; }
    static ALWAYS_INLINE Words of_weight(Words w, int) { return w; }
    static ALWAYS_INLINE Words of_source(Words x, int) { return x; }
};

#if LANES == 4
struct BytePairs : OnePass {  // one product fits in 16 bits
    static ALWAYS_INLINE void add(Words &sum, Words x, Words w) {
        const Shorts even = Shorts(UnsignedShorts(x) & 255) * (Shorts(UnsignedShorts(w) << 8) >> 8);
        const Shorts odd = Shorts(UnsignedShorts(x) >> 8) * (Shorts(w) >> 8);
        sum += Words((Bits(Words(even) << 16) >> 16) + (Bits(even) >> 16) + (Bits(Words(odd) << 16) >> 16) +
                     (Bits(odd) >> 16));
    }
};
#else
// vpmaddubsw adds two products in 16 bits, and saturates. Where the survey says that it could, each gets a pass.
struct BytePairs : OnePass {
    static ALWAYS_INLINE bool needs_two(const uint8_t *flag) { return __builtin_expect(*flag, 0); }
    static ALWAYS_INLINE Words of_weight(Words w, int pass) {
        return Words(pass ? UnsignedShorts(w) >> 8 << 8 : UnsignedShorts(w) & 255);
    }
    static ALWAYS_INLINE void add(Words &sum, Words x, Words w) {
        static const Shorts ones = Shorts{} + 1;
        Words pairs;
        // Written out, as a compiler that reorders these runs out of registers.
        asm("vpmaddubsw %[w], %[x], %[pairs]; vpmaddwd %[ones], %[pairs], %[pairs]; vpaddd %[pairs], %[sum], %[sum]"
            : [sum] "+v"(sum), [pairs] "=&v"(pairs)
            : [x] "v"(x), [w] "v"(w), [ones] "m"(ones));
    }
};
#endif

struct WidenedBfloats {
    static ALWAYS_INLINE bool needs_two(const uint8_t *) { return true; }
    static ALWAYS_INLINE Words of_weight(Words w, int pass) { return pass ? w & 0xffff0000 : w << 16; }
    static ALWAYS_INLINE Words of_source(Words x, int pass) { return of_weight(x, pass); }
    static ALWAYS_INLINE void add(Words &sum, Words x, Words w) { sum = Words(Vec(sum) + Vec(x) * Vec(w)); }
};

#if LANES == 8
struct Vnni : OnePass {
    static ALWAYS_INLINE void add(Words &sum, Words x, Words w) {
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
    }
};
#elif LANES == 16
struct Vnni : OnePass {
    static ALWAYS_INLINE void add(Words &sum, Words x, Words w) {
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    }
};

struct NativeBfloats : OnePass {
    static ALWAYS_INLINE void add(Words &sum, Words x, Words w) {
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    }
};
#endif

constexpr int kVectorsPerPanel = tile::kPanel / kLanes, kMostPanels = tile::kColumns / tile::kPanel;

#define EACH_SUM UNROLLED for (int row = 0; row < Rows; ++row) UNROLLED for (int v = 0; v < kVectors; ++v)

// It fills whole panels of its result, whose rows are kColumns apart.
template <class Product, int Rows, int Panels>
void multiply(const tile::Tile &tile, const uint8_t *flags) {
    constexpr int kVectors = Panels * kVectorsPerPanel;
    Words sums[Rows][kVectors];
    EACH_SUM sums[row][v] = Words(load(tile.start + row * tile.start_stride + v * kLanes));

    const float *panels = tile.panels;
    const int64_t panel_stride = tile.panel_stride, end = tile.left_offset + tile.depth;
    const uintptr_t ahead_step = tile.ahead_step;
    uintptr_t ahead = tile.ahead ? tile.ahead : reinterpret_cast<uintptr_t>(panels);
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
        const float *left[Rows];
        UNROLLED for (int row = 0; row < Rows; ++row) left[row] = tile.left[segment * tile::kRows + row];
        int64_t k = tile.left_offset;
        const auto one_pass = [&](int pass) __attribute__((always_inline)) {  // -1 if it is the only one
            asm volatile("" ::: "memory");  // so that each pass loads its words again, and keeps none in registers
            Words right[kVectors];
            UNROLLED for (int v = 0; v < kVectors; ++v) {
                right[v] = Words(load(panels + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kLanes));
                if (pass >= 0) right[v] = Product::of_weight(right[v], pass);
            }
            UNROLLED for (int row = 0; row < Rows; ++row) {
                uint32_t word;
                std::memcpy(&word, reinterpret_cast<const char *>(left[row]) + 4 * k, 4);
                const Words x = Product::of_source(word + Words{}, pass);
                UNROLLED for (int v = 0; v < kVectors; ++v) Product::add(sums[row][v], x, right[v]);
            }
        };
        do {
            if constexpr (kLanes == 16)
                UNROLLED for (int v = 0; v < kVectors; ++v) __builtin_prefetch(panels + v * panel_stride + 128);
            if (Product::needs_two(flags++))
                one_pass(0), one_pass(1);
            else
                one_pass(-1);
            __builtin_prefetch(reinterpret_cast<const void *>(ahead), 0, 2);
            panels += tile::kPanel, ahead += ahead_step;
        } while (++k != end);
    }
    float *const result = tile.result;
    EACH_SUM store(result + row * tile::kColumns + v * kLanes, Vec(sums[row][v]));
}

#undef EACH_SUM

using Multiply = void (*)(const tile::Tile &, const uint8_t *flags);

template <class Product, int... Index>
constexpr std::array<Multiply, sizeof...(Index)> all_sizes(std::integer_sequence<int, Index...>) {
    return {multiply<Product, Index % tile::kRows + 1, Index / tile::kRows + 1>...};
}

template <class Product>
constexpr auto kBySize = all_sizes<Product>(std::make_integer_sequence<int, tile::kRows * kMostPanels>());

// Returns this CPU's tiles of so many panels, for 1 to kRows rows.
inline const Multiply *tiles_for(bool is_bfloat, int64_t panels) {
    const int64_t first = (panels - 1) * tile::kRows;
#if LANES == 16
    if (is_bfloat && cpu::has_bfloat()) return &kBySize<NativeBfloats>[first];
#endif
#if LANES >= 8
    if (!is_bfloat && cpu::has_vnni()) return &kBySize<Vnni>[first];
#endif
    return &(is_bfloat ? kBySize<WidenedBfloats> : kBySize<BytePairs>)[first];
}

}  // namespace
}  // namespace narrow

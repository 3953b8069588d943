// The innermost loop of a narrow layer: a tile whose pointers, depths and strides count words.
#include "tiles.h"

BEGIN_KERNELS
namespace {

// Each way to multiply adds the products of the words `x` and `w` to `sums`. It may need two passes over a word, in
// each of which `of_weight` and `of_source` give what takes part.
struct OnePass {
    static ALWAYS_INLINE bool needs_two(const uint8_t *) { return false; }
    static ALWAYS_INLINE Words of_weight(Words w, int) { return w; }
    static ALWAYS_INLINE Words of_source(Words x, int) { return x; }
};

struct VnniProduct : OnePass {
    static ALWAYS_INLINE void add(Words &sums, Words x, Words w) { add_vnni_products(sums, x, w); }
};

// Where the flag says that two products could saturate, each gets a pass.
struct BytePairs : OnePass {
    static ALWAYS_INLINE bool needs_two(const uint8_t *flag) { return __builtin_expect(*flag, 0); }
    static ALWAYS_INLINE Words of_weight(Words w, int pass) {
        return Words(pass ? UnsignedShorts(w) >> 8 << 8 : UnsignedShorts(w) & 255);
    }
    static ALWAYS_INLINE void add(Words &sums, Words x, Words w) { add_byte_products(sums, x, w); }
};

struct BfloatProduct : OnePass {
    static ALWAYS_INLINE void add(Words &sums, Words x, Words w) { add_bfloat_products(sums, x, w); }
};

struct WidenedBfloats {
    static ALWAYS_INLINE bool needs_two(const uint8_t *) { return true; }
    static ALWAYS_INLINE Words of_weight(Words w, int pass) { return pass ? w & 0xffff0000 : w << 16; }
    static ALWAYS_INLINE Words of_source(Words x, int pass) { return of_weight(x, pass); }
    static ALWAYS_INLINE void add(Words &sums, Words x, Words w) { sums = Words(Vec(sums) + Vec(x) * Vec(w)); }
};

template <class Product, int Rows, int Vectors>
void multiply_sized(const Tile &tile, const uint8_t *flags) {
    constexpr int kOnlyPass = -1;
    Words sums[Rows][Vectors];
    EACH_SUM sums[row][v] = Words(load(tile.start + row * tile.start_stride + v * kLanes));
    along_depth<Rows, Vectors>(tile, [&](const float *const *left, int64_t k, auto load_right) INLINED {
        const auto add_pass = [&](int pass) INLINED {
            asm volatile("" ::: "memory");  // so that each pass loads its words again, and keeps none in registers
            Words right[Vectors];
            UNROLLED for (int v = 0; v < Vectors; ++v) {
                right[v] = Words(load_right(v));
                if (pass != kOnlyPass) right[v] = Product::of_weight(right[v], pass);
            }
            UNROLLED for (int row = 0; row < Rows; ++row) {
                const uint32_t word = read_vector<uint32_t>(reinterpret_cast<const char *>(left[row]) + 4 * k);
                const Words x = Product::of_source(word + Words{}, pass);
                UNROLLED for (int v = 0; v < Vectors; ++v) Product::add(sums[row][v], x, right[v]);
            }
        };
        if (!Product::needs_two(flags++)) return add_pass(kOnlyPass);
        add_pass(0);
        add_pass(1);
    });
    float *const result = tile.result;
    EACH_SUM store(result + row * kTileColumns + v * kLanes, Vec(sums[row][v]));
}

template <class Product, int... Index>
constexpr auto all_sizes(std::integer_sequence<int, Index...>) {
    return std::array{multiply_sized<Product, Index % kTileRows + 1, (Index / kTileRows + 1) * kVectorsPerPanel>...};
}

template <class Product>
void multiply(const Tile &tile, const uint8_t *flags) {
    static constexpr auto kBySize =
        all_sizes<Product>(std::make_integer_sequence<int, kTileRows * kTileColumns / kPanel>());
    assert(tile.result_stride == kTileColumns && tile.columns <= kTileColumns && tile.rows <= kTileRows);
    kBySize[unsigned(tile.columns - 1) / kPanel * kTileRows + tile.rows - 1](tile, flags);
}

void summarize_panel(const int8_t *panel, int64_t words, int32_t *sums, uint8_t *flags) {
    Words totals[kVectorsPerPanel] = {};
    for (int64_t word = 0; word < words; ++word) {
        Shorts overflows = {};
        UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
            const Shorts both = read_vector<Shorts>(panel + 4 * (word * kPanel + v * kLanes));
            const Shorts pairs = (Shorts(UnsignedShorts(both) << 8) >> 8) + (both >> 8);
            overflows |= (pairs > 128) | (pairs < -128);  // 128 times 255 still fits
            totals[v] += Words((Ints(Words(pairs) << 16) >> 16) + (Ints(pairs) >> 16));
        }
        flags[word] = across_lanes<Above>(Ints(overflows) ? splat(1) : Vec{}) != 0;
    }
    std::memcpy(sums, totals, sizeof totals);
}

uint32_t sum_of_bytes(const void *start, int64_t count) {
    uint32_t total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t k = 0; k < count; ++k) total += static_cast<const uint8_t *>(start)[k];
    return total;
}

}  // namespace

void add_narrow_tiles(Kernels &kernels) {
    kernels.multiply_bytes = kernels.has_vnni ? multiply<VnniProduct> : multiply<BytePairs>;
    kernels.multiply_bfloats = kernels.has_bfloat ? multiply<BfloatProduct> : multiply<WidenedBfloats>;
    kernels.summarize_panel = summarize_panel;
    kernels.sum_of_bytes = sum_of_bytes;
}

END_KERNELS

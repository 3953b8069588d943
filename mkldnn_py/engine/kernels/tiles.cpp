// The innermost loop of every product of floats.
#include "tiles.h"

BEGIN_KERNELS
namespace {

template <int Rows, int Vectors, bool IsWhole>
ALWAYS_INLINE void start_sums(const Tile &tile, Vec (&sums)[Rows][Vectors]) {
    const int64_t last = IsWhole ? kLanes : tile.columns - (Vectors - 1) * kLanes;
    EACH_SUM sums[row][v] = load(tile.start + row * tile.start_stride + v * kLanes, v < Vectors - 1 ? kLanes : last);
}

template <int Rows, int Vectors, bool IsWhole>
ALWAYS_INLINE void store_sums(const Tile &tile, Vec (&sums)[Rows][Vectors]) {
    const int64_t last = IsWhole ? kLanes : tile.columns - (Vectors - 1) * kLanes;
    const auto read = [&](const float *row, int v)
                          INLINED { return load(row + v * kLanes, v < Vectors - 1 ? kLanes : last); };
    const FloatEpilogue &epilogue = tile.epilogue;
    if (epilogue.scale && epilogue.scale_stride) EACH_SUM sums[row][v] *= read(epilogue.scale, v);
    if (epilogue.scale && !epilogue.scale_stride) EACH_SUM sums[row][v] *= *epilogue.scale;
    if (epilogue.shift) EACH_SUM sums[row][v] += read(epilogue.shift, v);
    if (epilogue.residual) EACH_SUM sums[row][v] += read(epilogue.residual + row * epilogue.residual_stride, v);
    if (epilogue.clamps) EACH_SUM sums[row][v] = clamped(sums[row][v], epilogue.low, epilogue.high);
    float *const result = tile.result;
    const int64_t stride = tile.result_stride;
    EACH_SUM store(result + row * stride + v * kLanes, sums[row][v], v < Vectors - 1 ? kLanes : last);
}

// `IsWhole` tells that its last vector is full.
template <int Rows, int Vectors, bool IsWhole, Storage Stored = Storage::kFloat>
void multiply_sized(const Tile &tile) {
    Vec sums[Rows][Vectors];
    EACH_SUM sums[row][v] = Vec{};
    if (tile.start) start_sums<Rows, Vectors, IsWhole>(tile, sums);

    // These lines arrive while the sums are made.
    const float *const residual = tile.epilogue.residual;
    EACH_SUM {
        if (v % kVectorsPerPanel) continue;
        __builtin_prefetch(tile.result + row * tile.result_stride + v * kLanes, 1, 3);
        if (residual) __builtin_prefetch(residual + row * tile.epilogue.residual_stride + v * kLanes, 0, 3);
    }

    along_depth<Rows, Vectors, Stored>(tile, [&](const float *const *left, int64_t k, auto load_right) INLINED {
        Vec right[Vectors];
        UNROLLED for (int v = 0; v < Vectors; ++v) right[v] = load_right(v);
        EACH_SUM sums[row][v] += left[row][k] * right[v];
    });
    store_sums<Rows, Vectors, IsWhole>(tile, sums);
}

constexpr int kMostVectors = kTileColumns / kLanes, kMostInOneRow = kMostTileColumns / kLanes;

// One row of each width comes first, and then more rows.
template <bool IsWhole, Storage Stored, int... Width, int... Index>
constexpr auto all_sizes(std::integer_sequence<int, Width...>, std::integer_sequence<int, Index...>) {
    return std::array{multiply_sized<1, Width + 1, IsWhole, Stored>...,
                      multiply_sized<Index / kMostVectors + 2, Index % kMostVectors + 1, IsWhole, Stored>...};
}

template <bool IsWhole, Storage Stored>
ALWAYS_INLINE void multiply_by_size(const Tile &tile) {
    static constexpr auto kBySize =
        all_sizes<IsWhole, Stored>(std::make_integer_sequence<int, kMostInOneRow>(),
                                   std::make_integer_sequence<int, (kTileRows - 1) * kMostVectors>());
    assert(tile.rows >= 1 && tile.rows <= kTileRows && tile.columns >= 1);
    assert(tile.columns <= (tile.rows == 1 ? kMostTileColumns : kTileColumns));
    const int first = tile.rows == 1 ? 0 : kMostInOneRow + (tile.rows - 2) * kMostVectors;
    kBySize[first + unsigned(tile.columns - 1) / kLanes](tile);
}

void multiply(const Tile &tile) {
    if (tile.columns % kLanes) return multiply_by_size<false, Storage::kFloat>(tile);
    multiply_by_size<true, Storage::kFloat>(tile);
}

void multiply_widening(const Tile &tile, Storage storage) {
    if (storage == Storage::kHalf) return multiply_by_size<false, Storage::kHalf>(tile);
    multiply_by_size<false, Storage::kBfloat>(tile);
}

}  // namespace

void add_tiles(Kernels &kernels) {
    kernels.multiply = multiply;
    kernels.multiply_widening = multiply_widening;
}

END_KERNELS

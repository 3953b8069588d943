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

template <int Vectors, bool HasResidual, bool Clamps>
void multiply_many_sized(const Tile &given, int64_t count) {
    constexpr int Rows = kTileRows;
    static constexpr float kZeros[kTileColumns] = {};
    const Tile tile = given;  // a copy, which the stores cannot alias
    const float *const start = tile.start ? tile.start : kZeros, *const *pointers = tile.left;
    const float *residual = tile.epilogue.residual;
    float *result = tile.result;
    uintptr_t ahead = tile.ahead;
    for (; count; --count) {
        Vec sums[Rows][Vectors];
        EACH_SUM sums[row][v] = load(start + v * kLanes);
        const float *weights = tile.panels;
        for (int64_t segment = 0; segment < tile.segments; ++segment, pointers += kMostTileRows) {
            const float *left[Rows];
            UNROLLED for (int row = 0; row < Rows; ++row) left[row] = pointers[row] + tile.left_offset + tile.depth;
            int64_t k = -tile.depth;
            do {
                Vec right[Vectors];
                UNROLLED for (int v = 0; v < Vectors; ++v) right[v] =
                    load(weights + v / kVectorsPerPanel * tile.panel_stride + v % kVectorsPerPanel * kLanes);
                EACH_SUM sums[row][v] += left[row][k] * right[v];
                weights += kPanel;
            } while (++k);
        }
        for (const uintptr_t end = ahead + tile.ahead_step; ahead < end; ahead += kLineBytes)
            __builtin_prefetch(reinterpret_cast<const void *>(ahead), 0, 2);
        UNROLLED for (int row = 0; row < Rows; ++row, result += tile.result_stride) {
            UNROLLED for (int v = 0; v < Vectors; ++v) {
                const Vec sum = HasResidual ? sums[row][v] + load(residual + v * kLanes) : sums[row][v];
                store(result + v * kLanes, Clamps ? clamped(sum, tile.epilogue.low, tile.epilogue.high) : sum);
            }
            if constexpr (HasResidual) residual += tile.epilogue.residual_stride;
        }
    }
}

template <int... Index>
constexpr auto all_kinds(std::integer_sequence<int, Index...>) {
    return std::array{multiply_many_sized<Index / 4 + 1, bool(Index & 2), bool(Index & 1)>...};
}

void multiply_many(const Tile &tile, int64_t count) {
    static constexpr auto kByKind = all_kinds(std::make_integer_sequence<int, 4 * kMostVectors>());
    assert(tile.columns % kLanes == 0 && tile.columns <= kTileColumns && !tile.epilogue.scale && !tile.epilogue.shift);
    kByKind[4 * (tile.columns / kLanes - 1) + 2 * bool(tile.epilogue.residual) + tile.epilogue.clamps](tile, count);
}

void multiply_widening(const Tile &tile, Storage storage) {
    if (storage == Storage::kHalf) return multiply_by_size<false, Storage::kHalf>(tile);
    multiply_by_size<false, Storage::kBfloat>(tile);
}

}  // namespace

void add_tiles(Kernels &kernels) {
    kernels.multiply = multiply;
    kernels.multiply_many = multiply_many;
    kernels.multiply_widening = multiply_widening;
}

END_KERNELS

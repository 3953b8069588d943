#include "tile.h"

#include <array>
#include <utility>

#include "vector.h"

namespace tile {
namespace {

constexpr int kVectorsPerPanel = kPanel / kLanes, kMostVectors = kColumns / kLanes;

#define EACH_SUM UNROLLED for (int row = 0; row < Rows; ++row) UNROLLED for (int v = 0; v < Vectors; ++v)

template <int Rows, int Vectors>
void multiply_sized(const Tile &tile) {
    const FirstLanes last(tile.columns - (Vectors - 1) * kLanes);
    const auto read = [&](const float *row, int v) {
        return v < Vectors - 1 ? load(row + v * kLanes) : last.load(row + v * kLanes);
    };
    Vec sums[Rows][Vectors];
    if (tile.start)
        EACH_SUM sums[row][v] = read(tile.start + row * tile.start_stride, v);
    else
        EACH_SUM sums[row][v] = Vec{};

    // These lines arrive while the sums are made.
    UNROLLED for (int row = 0; row < Rows; ++row) UNROLLED for (int v = 0; v < Vectors; v += kVectorsPerPanel) {
        __builtin_prefetch(tile.result + row * tile.result_stride + v * kLanes, 1, 3);
        if (tile.finish.residual)
            __builtin_prefetch(tile.finish.residual + row * tile.finish.residual_stride + v * kLanes, 0, 3);
    }

    const float *panels = tile.panels;
    const int64_t panel_stride = tile.panel_stride, end = tile.left_offset + tile.depth;
    const uintptr_t ahead_step = tile.ahead_step;
    uintptr_t ahead = tile.ahead ? tile.ahead : reinterpret_cast<uintptr_t>(panels);
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
        const float *left[Rows];
        UNROLLED for (int row = 0; row < Rows; ++row) left[row] = tile.left[segment * kRows + row];
        int64_t k = tile.left_offset;
        do {
            if constexpr (kLanes == 16)  // four panels of some depth outgrow the first cache
                UNROLLED for (int v = 0; v < Vectors; ++v) __builtin_prefetch(panels + v * panel_stride + 8 * kPanel);
            Vec right[Vectors];
            UNROLLED for (int v = 0; v < Vectors; ++v) right[v] =
                load(panels + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kLanes);
            EACH_SUM sums[row][v] += left[row][k] * right[v];
            __builtin_prefetch(reinterpret_cast<const void *>(ahead), 0, 2);
            panels += kPanel, ahead += ahead_step;
        } while (++k != end);
    }

    const Finish &finish = tile.finish;
    if (finish.scale) EACH_SUM sums[row][v] *= read(finish.scale, v);
    if (finish.shift) EACH_SUM sums[row][v] += read(finish.shift, v);
    if (finish.residual) EACH_SUM sums[row][v] += read(finish.residual + row * finish.residual_stride, v);
    if (finish.clamps) EACH_SUM sums[row][v] = at_most(at_least(sums[row][v], splat(finish.low)), splat(finish.high));
    float *const result = tile.result;
    const int64_t result_stride = tile.result_stride;
    EACH_SUM {
        float *to = result + row * result_stride + v * kLanes;
        v < Vectors - 1 ? store(to, sums[row][v]) : last.store(to, sums[row][v]);
    }
}

template <int... Index>
constexpr auto all_sizes(std::integer_sequence<int, Index...>) {
    return std::array{multiply_sized<Index / kMostVectors + 1, Index % kMostVectors + 1>...};
}

constexpr auto kBySize = all_sizes(std::make_integer_sequence<int, kRows * kMostVectors>());

}  // namespace

template <int Lanes>
void multiply(const Tile &tile) noexcept {
    kBySize[(tile.rows - 1) * kMostVectors + (tile.columns - 1) / kLanes](tile);
}

template void multiply<LANES>(const Tile &) noexcept;

}  // namespace tile

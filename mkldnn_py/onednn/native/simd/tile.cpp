#include "tile.h"

#include <array>
#include <utility>

#include "vector.h"

namespace tile {
namespace {

constexpr int kVectorsPerPanel = kPanel / kLanes, kMostPanels = kColumns / kPanel;

template <int Rows, int Panels>
void multiply_sized(const Tile &tile) {
    constexpr int kVectors = Panels * kVectorsPerPanel;
    // Only the last panel can be partly filled.
    const auto lanes = [&](int vector) {
        return vector < kVectors - kVectorsPerPanel ? kLanes : std::max(tile.columns - vector * kLanes, 0);
    };
    Vec sums[Rows][kVectors];
    UNROLLED for (int row = 0; row < Rows; ++row)
        UNROLLED for (int v = 0; v < kVectors; ++v)
            sums[row][v] = tile.start ? load(tile.start + row * tile.start_stride + v * kLanes, lanes(v)) : Vec{};

    const float *panels = tile.panels;
    const int64_t panel_stride = tile.panel_stride, depth = tile.depth;
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
        const float *left[Rows];
        UNROLLED for (int row = 0; row < Rows; ++row) left[row] = tile.left[segment * kRows + row];
        int64_t k = 0;
        do {
            Vec right[kVectors];
            UNROLLED for (int v = 0; v < kVectors; ++v)
                right[v] = load(panels + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kLanes);
            UNROLLED for (int row = 0; row < Rows; ++row)
                UNROLLED for (int v = 0; v < kVectors; ++v) sums[row][v] += left[row][k] * right[v];
            panels += kPanel;
        } while (++k < depth);
    }

    float *const result = tile.result;
    const int64_t result_stride = tile.result_stride;
    UNROLLED for (int row = 0; row < Rows; ++row)
        UNROLLED for (int v = 0; v < kVectors; ++v) store(result + row * result_stride + v * kLanes, sums[row][v], lanes(v));
}

template <int... Index>
constexpr auto all_sizes(std::integer_sequence<int, Index...>) {
    return std::array{multiply_sized<Index / kMostPanels + 1, Index % kMostPanels + 1>...};
}

constexpr auto kBySize = all_sizes(std::make_integer_sequence<int, kRows * kMostPanels>());

}  // namespace

template <int Lanes>
void multiply(const Tile &tile) noexcept {
    kBySize[(tile.rows - 1) * kMostPanels + (tile.columns - 1) / kPanel](tile);
}

template void multiply<LANES>(const Tile &) noexcept;

}  // namespace tile

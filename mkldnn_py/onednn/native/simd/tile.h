// The innermost loop of every matrix product: a tile of the result that stays in registers.
//
// The right-hand matrix is packed in panels of 16 columns, each (depth, 16). That is the same on every CPU.
#pragma once

#include <cstdint>

namespace tile {

constexpr int kPanel = 16;
constexpr int kRows = LANES == 4 ? 3 : 6;
constexpr int kColumns = LANES == 16 ? 4 * kPanel : kPanel;

// What happens to the sums before they are stored, in this order. Any pointer may be null.
struct Finish {
    const float *scale, *shift, *residual;
    int64_t residual_stride;
    bool clamps;
    float low, high;
};

struct Tile {
    int rows, columns;
    // The left-hand matrix comes in segments of `depth` floats, with kRows pointers for each segment.
    const float *const *left;
    int64_t left_offset = 0, segments = 1, depth;
    const float *panels;
    int64_t panel_stride;
    float *result;
    int64_t result_stride;
    // What the sums start from, if not 0: a bias has the stride 0.
    const float *start = nullptr;
    int64_t start_stride = 0;
    Finish finish = {};
    // Weights that will be needed next are fetched meanwhile, so many bytes for each step of the depth.
    uintptr_t ahead = 0, ahead_step = 0;
};

template <int Lanes>
void multiply(const Tile &tile) noexcept;

// Returns how many rows the next tile takes of those that are `left`, so that the last is not a sliver.
inline constexpr int next_rows(int64_t left, int most) {
    return int(left <= most ? left : left < 2 * most ? (left + 1) / 2 : most);
}

}  // namespace tile

// Hides the time that weights take to come from memory.
#pragma once

#include "tile.h"
#include "vector.h"

namespace tile {
namespace {

// Fetches the panels that come next into the second cache, a share with each of the tiles that use the present ones.
class Lookahead {
public:
    Lookahead(const float *panels, int64_t panel_stride, int64_t columns, int64_t rows)
        : start_(reinterpret_cast<uintptr_t>(panels)),
          stride_(4 * panel_stride),
          panels_(int(divide_up(columns, kPanel))) {
        const int rounds = std::max(int(divide_up(rows, kRows)) / panels_, 1);
        step_ = (4 * kPanel + rounds - 1) / rounds, left_ = panels ? rounds * panels_ : 0;
    }

    void assign(Tile &tile) {
        const bool is_active = left_-- > 0;
        tile.ahead = is_active ? start_ + panel_ * stride_ : 0, tile.ahead_step = is_active ? step_ : 0;
        if (++panel_ == panels_) panel_ = 0, start_ += step_ * tile.segments * tile.depth;
    }

private:
    uintptr_t start_, stride_;
    int panels_, panel_ = 0, step_, left_;
};

}  // namespace
}  // namespace tile

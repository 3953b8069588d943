// Two aids of the operators that multiply tiles of floats.
#pragma once

#include "../kernels/kernels.h"

namespace engine {

// A sum of floats drifts as it grows long. So a long one moves into a double now and then, and starts again from 0.
class LongSums {
public:
    static constexpr int64_t kMostTerms = 4096;  // that are added up in floats

    // `totals` has room for all of the `sums`, which are `stride` apart from row to row.
    LongSums(float *sums, int64_t stride, int64_t rows, int64_t columns, double *totals)
        : sums_(sums), stride_(stride), rows_(rows), columns_(columns), totals_(totals) {}

    // Call this before each run of `terms` is added to the sums.
    void prepare_for(int64_t terms, bool is_last) {
        if (is_last ? has_totals_ : terms_ >= kMostTerms) move(is_last);
        terms_ += terms;
    }

private:
    void move(bool back_to_floats) {
        for (int64_t row = 0; row < rows_; ++row) {
            for (int64_t column = 0; column < columns_; ++column) {
                float &sum = sums_[row * stride_ + column];
                double &total = totals_[row * columns_ + column];
                total = (has_totals_ ? total : 0) + sum;
                sum = back_to_floats ? float(total) : 0;
            }
        }
        has_totals_ = true;
        terms_ = 0;
    }

    float *sums_;
    int64_t stride_, rows_, columns_;
    double *totals_;
    int64_t terms_ = 0;
    bool has_totals_ = false;
};

// Fetches the panels that come next into the second cache, a share with each of the tiles that use the present ones.
class Lookahead {
public:
    Lookahead(const void *panels, const Tile &like, int64_t tiles, int itemsize = 4)
        : start_(reinterpret_cast<uintptr_t>(panels)),
          stride_(itemsize * like.panel_stride),
          panels_(int(divide_up(like.columns, kPanel))) {
        const int rounds = std::max(int(tiles) / panels_, 1);
        step_ = (itemsize * kPanel + rounds - 1) / rounds;
        left_ = panels ? rounds * panels_ : 0;
    }

    void assign(Tile &tile) {
        const bool is_active = left_-- > 0;
        tile.ahead = is_active ? start_ + panel_ * stride_ : 0;
        tile.ahead_step = is_active ? step_ : 0;
        if (++panel_ < panels_) return;
        panel_ = 0;
        start_ += step_ * tile.segments * tile.depth;
    }

    // For `multiply_many`, which counts the bytes for each tile. The panels must have just this depth.
    void assign_all(Tile &tile, int64_t count) {
        tile.ahead = start_;
        tile.ahead_step = left_ > 0 ? round_up(divide_up(panels_ * stride_, count), kLineBytes) : 0;
        left_ = 0;
    }

private:
    uintptr_t start_, stride_;
    int panels_, panel_ = 0, step_, left_;
};

}  // namespace engine

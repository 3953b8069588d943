// What the products of matrices that both change from call to call share: a batched matmul, and attention.
#pragma once

#include "tiling.h"
#include "walk.h"

namespace engine {

// The columns of the result, of the left matrix and of a mask lie side by side.
class Product : public Operator {
protected:
    enum Array { kResult, kLeft, kRight, kValues, kMask };
    using At = Cursor<kMostLoopArrays>;

    static constexpr int64_t kMostRows = 48;  // of an item

    explicit Product(const Kernels &kernels) : kernels_(kernels) {}

    struct Form {
        int64_t rows, columns;
    };

    // Reads the strides within each matrix, and then the batch.
    void read_matrices(Sizes &sizes, Needs &needs, const Form *forms, int count) {
        int64_t spans[kMostLoopArrays];
        for (int array = 0; array < count; ++array) {
            row_strides_[array] = sizes.next(0, kMostBytes);
            column_strides_[array] = array == kRight || array == kValues ? sizes.next(0, kMostBytes) : 1;
            spans[array] = product({forms[array].rows - 1, row_strides_[array]}) +
                           product({forms[array].columns - 1, column_strides_[array]}) + 1;
        }
        itemsizes_.assign(count, 4);
        batch_.read(sizes, itemsizes_, needs, spans);
        matrices_ = batch_.count();
        rows_ = forms[kResult].rows;
        require(matrices_ && product({matrices_, rows_, forms[kResult].columns, 4}) <= needs.arguments[kResult].bytes,
                "a result that has room for each element");
        totals_at_ = needs.own(kMostRows * kernels_.tile_columns * sizeof(double));
    }

    // Cuts the rows of each matrix into blocks, which make `enough` with those of `others`.
    void cut_rows(int64_t most_rows, int64_t others, int threads) {
        const int64_t enough = threads == 1 ? 1 : 2 * threads;
        tiles_ = divide_up(rows_, kMostTileRows);
        row_blocks_ = std::clamp(divide_up(enough, others), divide_up(tiles_, most_rows / kMostTileRows), tiles_);
    }

    Range rows_of(int64_t block) const {
        const Range tiles = part_of(tiles_, block, row_blocks_);
        return {tiles.first * kMostTileRows, std::min(tiles.end * kMostTileRows, rows_)};
    }

    Matrix matrix_of(const Task &task, const At &at, Array array, int64_t row = 0, int64_t column = 0) const {
        const auto *start = reinterpret_cast<const float *>(task.arguments[array] + at.offsets[array]);
        return {start + row * row_strides_[array] + column * column_strides_[array], row_strides_[array],
                column_strides_[array]};
    }

    float *result_of(const Task &task, const At &at, int64_t row, int64_t column = 0) const {
        return const_cast<float *>(matrix_of(task, at, kResult, row, column).start);
    }

    struct Panels {
        const float *start;
        int64_t depth;  // of each, of which a product may use a part
    };

    void multiply(const Task &task, const Matrix &left, Panels panels, Form form, int64_t depth, float *result,
                  int64_t stride) const {
        const int64_t width = kernels_.tile_columns;
        const int64_t each_depth = even_part(depth, 6144 / width);  // so much of the panels stays in the first cache
        const float *rows[kMostTileRows];
        Tile tile;
        tile.left = rows;
        tile.panel_stride = panels.depth * kPanel;
        tile.result_stride = tile.start_stride = stride;
        for (int64_t column = 0; column < form.columns; column += width) {
            tile.columns = int(std::min(width, form.columns - column));
            LongSums long_sums(result + column, stride, form.rows, tile.columns, task.own<double>(totals_at_));
            for (int64_t k = 0; k < depth; k += each_depth) {
                tile.depth = std::min(each_depth, depth - k);
                tile.panels = panels.start + column * panels.depth + k * kPanel;
                long_sums.prepare_for(tile.depth, k + tile.depth == depth);
                for (int64_t first = 0; first < form.rows; first += tile.rows) {
                    tile.rows = next_rows(form.rows - first, kernels_.tile_rows);
                    for (int row = 0; row < tile.rows; ++row)
                        rows[row] = left.start + (first + row) * left.row_stride + k;
                    tile.result = result + first * stride + column;
                    tile.start = k ? tile.result : nullptr;
                    kernels_.multiply(tile);
                }
            }
        }
    }

    const Kernels &kernels_;
    Walk batch_;
    std::vector<int> itemsizes_;
    int64_t row_strides_[kMostLoopArrays], column_strides_[kMostLoopArrays];
    int64_t matrices_, rows_, depth_, columns_, tiles_, row_blocks_, totals_at_;
};

}  // namespace engine

// A batch of products of matrices.
#include "product.h"

namespace engine {
namespace {

// An item packs only the part of the right matrix that it needs. For a few rows, or one column, nothing is packed.
class MatMul final : public Product {
public:
    MatMul(const Kernels &kernels, Settings &) : Product(kernels) {}

    void resize(Sizes &sizes, Needs &needs) override {
        constexpr int64_t kPartBytes = 256 << 10;
        const int64_t rows = sizes.next();
        depth_ = sizes.next();
        columns_ = sizes.next();
        const Form forms[] = {{rows, columns_}, {rows, depth_}, {depth_, columns_}};
        read_matrices(sizes, needs, forms, 3);
        const double cost = double(matrices_) * (rows + 8) * depth_ * columns_ / 4;
        const bool has_keys = row_strides_[kRight] == 1;
        way_ = has_keys && columns_ == 1                      ? kRowsByColumn
               : rows > kMostFew                              ? kInTiles
               : has_keys                                     ? kRowsByColumns
               : column_strides_[kRight] == 1 && columns_ > 1 ? kWeighedRows
                                                              : kInTiles;
        if (way_ != kInTiles) {
            parts_ = divide_up(way_ == kRowsByColumn ? rows : columns_, kPart);
            return needs.add_ranges(matrices_ * parts_, cost);
        }
        const int threads = needs.threads_for(cost);
        const int64_t wanted = std::min(kPartBytes / (4 * depth_), divide_up(columns_, divide_up(threads, matrices_)));
        width_ = std::min(round_up(std::max<int64_t>(wanted, 1), kMostTileColumns), round_up(columns_, kPanel));
        parts_ = divide_up(columns_, width_);
        cut_rows(kMostRows, matrices_ * parts_, threads);
        panels_at_ = needs.own(product({4, depth_, width_}));
        needs.add_items(matrices_ * parts_ * row_blocks_, cost);
    }

    void run(Task &task) const override {
        for (Range items; way_ != kInTiles && task.take(items);) {
            for (int64_t item = items.first; item < items.end; ++item) multiply_in_place(task, item);
        }
        Matrix packed{};
        for (int64_t item, packed_columns = 0; task.take(item);) {
            const At at(batch_, 0, item / row_blocks_ / parts_);
            const int64_t column = item / row_blocks_ % parts_ * width_, columns = std::min(width_, columns_ - column);
            const Range rows = rows_of(item % row_blocks_);
            const Matrix right = matrix_of(task, at, kRight, 0, column);
            if (right.start != packed.start || columns != packed_columns)
                kernels_.pack(right, depth_, columns, task.own(panels_at_));
            packed = right;
            packed_columns = columns;
            multiply(task, matrix_of(task, at, kLeft, rows.first), {task.own(panels_at_), depth_},
                     {rows.size(), columns}, depth_, result_of(task, at, rows.first, column), row_strides_[kResult]);
        }
    }

private:
    static constexpr int64_t kMostFew = 4, kPart = 256;

    // Makes a part of a few rows, or of the one column.
    void multiply_in_place(const Task &task, int64_t item) const {
        const At at(batch_, 0, item / parts_);
        const bool is_column = way_ == kRowsByColumn;
        const int64_t first = item % parts_ * kPart, count = std::min(kPart, (is_column ? rows_ : columns_) - first);
        const int64_t few = is_column ? 1 : rows_;
        const Matrix left = matrix_of(task, at, kLeft, is_column ? first : 0);
        const Matrix right = matrix_of(task, at, kRight, 0, is_column ? 0 : first);
        float sums[kMostFew][kPart];
        double totals[kMostFew][kPart];
        for (int64_t k = 0; k < depth_; k += LongSums::kMostTerms) {
            const int64_t depth = std::min(LongSums::kMostTerms, depth_ - k);
            const float *queries[kMostFew] = {right.start + k};
            for (int64_t row = 0; !is_column && row < few; ++row) queries[row] = left.start + row * left.row_stride + k;
            if (way_ == kWeighedRows) {
                const RowsInPlace values{right.start + k * right.row_stride, right.row_stride, depth, count};
                kernels_.weigh_rows(values, {left.start + k, left.row_stride, 1}, few, *sums, kPart);
            } else {
                const RowsInPlace keys{(is_column ? left : right).start + k,
                                       is_column ? left.row_stride : right.column_stride, count, depth};
                kernels_.dot_rows(keys, queries, few, *sums, kPart);
            }
            for (int64_t row = 0; depth < depth_ && row < few; ++row) {
                for (int64_t j = 0; j < count; ++j)
                    sums[row][j] = float(totals[row][j] = sums[row][j] + (k ? totals[row][j] : 0));
            }
        }
        for (int64_t j = 0; is_column && j < count; ++j) *result_of(task, at, first + j) = sums[0][j];
        for (int64_t row = 0; !is_column && row < few; ++row)
            std::copy_n(sums[row], count, result_of(task, at, row, first));
    }

    enum Way { kInTiles, kRowsByColumn, kRowsByColumns, kWeighedRows } way_;
    int64_t width_, parts_, panels_at_;
};

const Registration matmul("matmul", make<MatMul>);

}  // namespace
}  // namespace engine

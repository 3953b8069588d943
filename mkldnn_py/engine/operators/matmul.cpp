// A batch of products of matrices.
#include "product.h"

namespace engine {
namespace {

// An item packs only the part of the right matrix that it needs.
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
        const int threads = needs.threads_for(cost);
        const int64_t wanted = std::min(kPartBytes / (4 * depth_), divide_up(columns_, divide_up(threads, matrices_)));
        width_ = std::min(round_up(std::max<int64_t>(wanted, 1), kMostTileColumns), round_up(columns_, kPanel));
        parts_ = divide_up(columns_, width_);
        cut_rows(kMostRows, matrices_ * parts_, threads);
        panels_at_ = needs.own(product({4, depth_, width_}));
        needs.add_items(matrices_ * parts_ * row_blocks_, cost);
    }

    void run(Task &task) const override {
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
    int64_t width_, parts_, panels_at_;
};

const Registration matmul("matmul", make<MatMul>);

}  // namespace
}  // namespace engine

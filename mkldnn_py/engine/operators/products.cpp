// Products of matrices that both change from call to call: a batched matmul, and attention.
#include <utility>

#include "tiling.h"
#include "walk.h"

namespace engine {
namespace {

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

// softmax(scale * left @ right + mask) @ values, where each row sees only a band of the columns.
class Attention final : public Product {
public:
    Attention(const Kernels &kernels, Settings &settings)
        : Product(kernels),
          options_{settings.number(), settings.flag(), settings.flag(), settings.flag()},
          has_mask_(settings.flag()),
          spreads_masked_rows_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const int64_t rows = sizes.next();
        depth_ = sizes.next();
        columns_ = sizes.next();
        width_ = sizes.next();
        band_.first = sizes.next(-kMostBytes, kMostBytes);
        band_.end = sizes.next(band_.first, kMostBytes);
        const Form forms[] = {{rows, width_}, {rows, depth_}, {depth_, columns_}, {columns_, width_}, {rows, columns_}};
        read_matrices(sizes, needs, forms, has_mask_ ? 5 : 4);
        const double cost = double(matrices_) * (rows + 8) * columns_ * (depth_ + width_) / 2;
        const int threads = needs.threads_for(cost);
        const int64_t most_rows = columns_ > 512 ? kMostRows / 2 : kMostRows;
        cut_rows(most_rows, matrices_, threads);
        keys_bytes_ = product({4, depth_, round_up(columns_, kPanel)});
        packed_bytes_ = keys_bytes_ + product({4, columns_, round_up(width_, kPanel)});
        // With a matrix for each thread, each packs its own. Else they pack all first.
        shares_panels_ = matrices_ < threads && row_blocks_ > 1;
        packed_at_ = shares_panels_ ? needs.shared(product({matrices_, packed_bytes_})) : needs.own(packed_bytes_);
        scores_stride_ = round_up(columns_ + kPanel, kPanel) | kPanel;  // a band's last vector may reach further
        scores_at_ = needs.own(product({4, most_rows, scores_stride_}));
        if (shares_panels_) needs.add_items(2 * matrices_, 2.0 * matrices_ * packed_bytes_);
        needs.add_items(matrices_ * row_blocks_, cost);
    }

    void run(Task &task) const override {
        for (int64_t item; shares_panels_ && task.phase == 0 && task.take(item);) {
            pack(task, At(batch_, 0, item / 2), item % 2 ? kValues : kRight,
                 task.shared(packed_at_ + item / 2 * packed_bytes_));
        }
        int64_t packed[kMostLoopArrays] = {-1, -1, -1, -1};
        for (int64_t item; task.take(item);) {
            const int64_t matrix = item / row_blocks_;
            const At at(batch_, 0, matrix);
            float *panels = shares_panels_ ? task.shared(packed_at_ + matrix * packed_bytes_) : task.own(packed_at_);
            for (const Array array : {kRight, kValues}) {
                const bool is_new = std::exchange(packed[array], at.offsets[array]) != at.offsets[array];
                if (is_new && !shares_panels_) pack(task, at, array, panels);
            }
            attend(task, at, rows_of(item % row_blocks_), panels);
        }
    }

private:
    void pack(const Task &task, const At &at, Array array, float *panels) const {
        if (array == kRight) return kernels_.pack(matrix_of(task, at, kRight), depth_, columns_, panels);
        kernels_.pack(matrix_of(task, at, kValues), columns_, width_, panels + keys_bytes_ / 4);
    }

    Range seen_by(int64_t row) const {
        return {std::clamp<int64_t>(row + band_.first, 0, columns_), std::clamp<int64_t>(row + band_.end, 0, columns_)};
    }

    bool is_spread_row(const Task &task, const At &at, int64_t row) const {
        if (!spreads_masked_rows_ || !has_mask_) return false;
        const Range seen = seen_by(row);
        const float *mask = matrix_of(task, at, kMask, row).start;
        return std::find(mask + seen.first, mask + seen.end, 0.f) == mask + seen.end;
    }

    void attend(const Task &task, const At &at, Range rows, const float *panels) const {
        float *const scores = task.own(scores_at_);
        float *const result = result_of(task, at, rows.first);
        bool is_spread[kMostRows];
        for (int64_t row = 0; row < rows.size(); ++row) is_spread[row] = is_spread_row(task, at, rows.first + row);
        const bool needs_all = std::count(is_spread, is_spread + rows.size(), true);
        // The columns that any of the rows sees, from the start of a panel on. There is at least one.
        const int64_t first = needs_all ? 0 : std::min(seen_by(rows.first).first, columns_ - 1) / kPanel * kPanel;
        const int64_t count = needs_all ? columns_ : std::max<int64_t>(seen_by(rows.end - 1).end - first, 1);
        float factors[kMostRows];
        multiply(task, matrix_of(task, at, kLeft, rows.first), {panels + first * depth_, depth_}, {rows.size(), count},
                 depth_, scores, scores_stride_);
        for (int64_t row = 0; row < rows.size(); ++row) {
            const Range seen = seen_by(rows.first + row);
            const float *mask = has_mask_ ? matrix_of(task, at, kMask, rows.first + row, seen.first).start : nullptr;
            float *const own = scores + row * scores_stride_;
            if (is_spread[row]) {
                std::fill(own, own + count, 1.f);
                factors[row] = 1.f / float(count);
                continue;
            }
            const int64_t start = seen.size() ? seen.first - first : 0;
            factors[row] = seen.size() ? kernels_.to_probabilities(options_, own + start, seen.size(), mask) : 0;
            std::fill(own, own + start, 0.f);
            std::fill(own + start + seen.size(), own + count, 0.f);
            if (factors[row] == 0) task.dropped_nan = true;
        }
        multiply(task, {scores, scores_stride_, 1}, {panels + keys_bytes_ / 4 + first * kPanel, columns_},
                 {rows.size(), width_}, count, result, row_strides_[kResult]);
        for (int64_t row = 0; row < rows.size(); ++row)
            kernels_.scale_row(result + row * row_strides_[kResult], width_, factors[row]);
    }

    const AttentionOptions options_;
    const bool has_mask_, spreads_masked_rows_;
    bool shares_panels_;
    Range band_;     // the columns that the first row sees; it moves along by one for each row
    int64_t width_;  // of the values
    int64_t keys_bytes_, packed_bytes_, packed_at_, scores_stride_, scores_at_;
};

const Registration matmul("matmul", make<MatMul>), attention("attention", make<Attention>);

}  // namespace
}  // namespace engine

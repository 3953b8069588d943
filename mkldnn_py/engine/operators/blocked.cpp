// Linear layers on weights of 4 or 8 bits in blocks. They take the scales and the zero points last.
#include "blocked.h"

#include <numeric>

#include "../kernels/amx.h"
#include "blocks.h"
#include "layer.h"

namespace engine {
namespace {

class BlockedLayer : protected BlockedForm, public Layer {
protected:
    BlockedLayer(const Kernels &kernels, Settings &settings) : BlockedForm(settings), Layer(kernels, settings) {
        require_floats();
    }

    const BlockedForm &form() const { return *this; }

    void declare(Sizes &sizes, Needs &needs) {
        geometry_ = read_geometry(sizes);
        const bool is_plain = geometry_.groups == 1 && geometry_.taps() == 1 && geometry_.rows() == geometry_.batch;
        require(is_plain, "the sizes of a linear layer");
        BlockedForm::resize(sizes, geometry_.outputs, geometry_.inputs);
        needs.reads(source_bytes(geometry_, 4));
        needs.reads(value_bytes(), 1);
        declare_output(needs);
        declare_scales(needs);
    }

    void cut(int64_t row_unit, int64_t most_rows, int64_t width, double cost_of_row, Needs &needs) {
        const int64_t rows = geometry_.rows();
        const Blocks::Shape shape{rows, row_unit_ = row_unit, divide_up(most_rows, row_unit), width_ = width,
                                  rows < geometry_.outputs};
        blocks_.cut(geometry_, shape, value_bytes() + cost_of_row * rows * geometry_.inputs * geometry_.outputs, needs);
        sums_at_ = needs.own(blocks_.most_rows() * width_ * sizeof(float));
    }

    // Calls add(block, weights, sums) for each block that this thread gets, between its bias and its epilogue.
    template <class Add>
    void each_block(Task &task, Add add) const {
        const BlockedWeights weights = of(task, kWeights, argument_count_);
        float *const sums = task.own(sums_at_);
        for (int64_t index; task.take(index);) {
            const BlockItem item = blocks_.at(index);
            const Block &block = item.block;
            std::fill_n(sums, round_up(block.columns, kPanel), 0.f);
            if (has_bias_) std::copy_n(bias_of(task) + block.column, block.columns, sums);
            for (int64_t row = 1; row < block.rows; ++row) {
                std::copy_n(sums, round_up(block.columns, kPanel), sums + row * width_);
            }
            const int64_t unit = row_unit_ > 1 ? row_unit_ : 4;
            for (int64_t row = 0, end = 0; row < block.rows; row = end + unit) {
                end = skips_rows_ ? row : block.rows;
                while (end < block.rows && are_needed(task, block.row + end, std::min(unit, block.rows - end)))
                    end += unit;
                const Block run{block.row + row, std::min(end, block.rows) - row, block.column, block.columns};
                if (run.rows) add(run, weights.from_panel(item.panel), sums + row * width_);
            }
            kernels_.finish(output_of(task), {sums, width_, false}, block);
        }
    }

    const float *source_row(const Task &task, int64_t row) const {
        return task.argument(kSource) + row * geometry_.source_stride;
    }

    int64_t width_;

private:
    Blocks blocks_;
    int64_t row_unit_, sums_at_;
};

// Rounds its source to bytes, and multiplies integers.
class RoundingLayer final : public BlockedLayer {
public:
    RoundingLayer(const Kernels &kernels, Settings &settings) : BlockedLayer(kernels, settings) {}

    void resize(Sizes &sizes, Needs &needs) override {
        declare(sizes, needs);
        const int64_t rows = geometry_.rows(), block = form()->block, depth = block * form()->blocks;
        span_ = form()->bits == 8 || block < kNibbleSpan ? block : std::gcd(block, kNibbleSpan);
        pitch_ = (divide_up(depth, kLineBytes) | 1) * kLineBytes;
        uses_amx_ = kernels_.amx && form()->bits == 8 && span_ % 64 == 0 && rows >= 5;
        each_rounds_ = rows <= 2;
        const int64_t bytes = product({uses_amx_ ? round_up(rows, kAmxSide) : rows, pitch_});
        const int64_t span_bytes = product({rows, depth / span_, sizeof(RoundedRows::Span)});
        values_at_ = each_rounds_ ? needs.own(bytes) : needs.shared(bytes);
        spans_at_ = each_rounds_ ? needs.own(span_bytes) : needs.shared(span_bytes);
        unpacked_at_ = needs.own(form()->bits == 4 ? kPanel * depth : 0);
        if (!each_rounds_) needs.add_ranges(rows, 8.0 * rows * depth);
        cut(uses_amx_ ? kAmxSide : 1, 128, rows == 1 ? 1024 : rows == 2 ? 256 : kMostTileColumns, 1. / 16, needs);
    }

    void run(Task &task) const override {
        char *const scratch = each_rounds_ ? task.own_scratch : task.shared_scratch;
        const RoundedRows left{reinterpret_cast<int8_t *>(scratch + values_at_),
                               reinterpret_cast<RoundedRows::Span *>(scratch + spans_at_), pitch_, span_,
                               form()->blocks * form()->block / span_};
        const auto round = [&](Range rows) {
            for (int64_t row = rows.first; row < rows.end; ++row) {
                kernels_.round_row(source_row(task, row), geometry_.inputs, form()->bits, left.from_row(row));
            }
        };
        if (each_rounds_) {
            round({0, geometry_.rows()});
        } else if (task.phase == 0) {
            for (Range rows; task.take(rows);) round(rows);
            return;
        }
        const auto multiply = uses_amx_ ? kernels_.amx->multiply_blocked : kernels_.multiply_blocked;
        each_block(task, [&](const Block &block, const BlockedWeights &right, float *sums) {
            multiply({left.from_row(block.row), right, block.rows, divide_up(block.columns, kPanel), sums, width_,
                      task.own<uint8_t>(unpacked_at_)});
        });
    }

    const char *variant() const override { return skips_rows_ ? ":no padding" : uses_amx_ ? ":amx" : ""; }

private:
    static constexpr int64_t kNibbleSpan = 32;

    int64_t span_, pitch_, values_at_, spans_at_, unpacked_at_;
    bool uses_amx_;
    bool each_rounds_;  // each thread rounds the few rows for itself, which is sooner done than waiting for another
};

// Widens a part of its weights at a time, in the cache, and multiplies floats.
class WideningLayer final : public BlockedLayer {
public:
    WideningLayer(const Kernels &kernels, Settings &settings) : BlockedLayer(kernels, settings) {}

    void resize(Sizes &sizes, Needs &needs) override {
        declare(sizes, needs);
        const int64_t rows = geometry_.rows();
        each_depth_ = rows <= kernels_.tile_rows ? 64 : 256;
        cut(kernels_.tile_rows, 192, kernels_.columns_for(rows), 1. / 4, needs);
        widened_at_ = needs.own(each_depth_ * width_ * sizeof(float));
    }

    void run(Task &task) const override {
        float *const widened = task.own(widened_at_);
        each_block(task, [&](const Block &block, const BlockedWeights &weights, float *sums) {
            const float *left[kMostTileRows];
            Tile tile;
            tile.columns = int(round_up(block.columns, kPanel));
            tile.left = left;
            tile.panels = widened;
            tile.panel_stride = each_depth_ * kPanel;
            tile.result_stride = tile.epilogue.residual_stride = width_;
            for (int64_t k = 0; k < geometry_.inputs; k += each_depth_) {
                tile.left_offset = k;
                tile.depth = std::min(each_depth_, geometry_.inputs - k);
                for (int64_t panel = 0; panel < tile.columns / kPanel; ++panel) {
                    float *const to = widened + panel * tile.panel_stride;
                    kernels_.widen_blocked(weights.from_panel(panel), {k, k + tile.depth}, to);
                }
                for (int64_t row = 0; row < block.rows; row += tile.rows) {
                    tile.rows = next_rows(block.rows - row, kernels_.tile_rows);
                    for (int own = 0; own < tile.rows; ++own) left[own] = source_row(task, block.row + row + own);
                    tile.epilogue.residual = tile.result = sums + row * width_;
                    kernels_.multiply(tile);
                }
            }
        });
    }

private:
    int64_t each_depth_, widened_at_;
};

const Registration rounding("blocked, rounding", make<RoundingLayer>);
const Registration widening("blocked, widening", make<WideningLayer>);

}  // namespace
}  // namespace engine

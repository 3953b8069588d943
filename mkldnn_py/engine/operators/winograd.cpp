// A 3x3 convolution by Winograd's method: patches of the source are transformed, multiplied by weights that were
// transformed beforehand, and transformed back. An uneven patch is summed directly.
//
// The `kernel` of both axes is that of the transformed weights, 4 or 6, which lie as (kernel, kernel, panels, inputs,
// 16).
#include <utility>

#include "layer.h"
#include "tiling.h"

namespace engine {
namespace {

class Winograd final : public Layer {
public:
    Winograd(const Kernels &kernels, Settings &settings) : Layer(kernels, settings) { require_floats(); }

    void resize(Sizes &sizes, Needs &needs) override {
        const Geometry &geometry = geometry_ = read_geometry(sizes);
        const int64_t span = geometry.width.kernel;
        const auto is_plain = [&](const Axis &axis) { return axis.kernel == span && axis.stride * axis.dilation == 1; };
        const Axis &depth = geometry.depth;
        require((span == 4 || span == 6) && is_plain(geometry.width) && is_plain(geometry.height) &&
                    depth.size * depth.result * depth.kernel * geometry.groups == 1,
                "4x4 or 6x6 weights, and no stride, dilation or groups");
        side_ = int(span - 2);
        points_ = int(span * span);
        transforms_ = side_ == 2 ? &kernels_.winograd2 : &kernels_.winograd4;
        point_stride_ = product({round_up(geometry.outputs, kPanel), geometry.inputs});
        declare_floats(product({points_, point_stride_}), needs);
        declare_output(needs);
        cut(needs);
    }

    void run(Task &task) const override {
        if (shares_inputs_ && task.phase == 0) return transform_shared(task);
        for (int64_t item, transformed = -1; task.take(item);) {
            const int64_t run = item / column_blocks_;
            const Transformed inputs = transformed_run(task, run);
            if (!shares_inputs_ && std::exchange(transformed, run) != run) transform(task, inputs, inputs.patches);
            convolve_block(task, inputs, item % column_blocks_);
        }
    }

private:
    // A run of patches. Each point of the transform is a matrix with a row for each patch.
    struct Transformed {
        Range patches;
        float *points;
        bool *are_even;
    };

    // Cuts the work into runs of patches, and blocks of output channels.
    void cut(Needs &needs) {
        constexpr int64_t kCachedWeightBytes = 640 << 10, kShortRun = 18, kLongRun = 60;
        const Geometry &geometry = geometry_;
        squares_ = {1, divide_up(geometry.height.result, side_), divide_up(geometry.width.result, side_)};
        patches_ = geometry.batch * squares_.height * squares_.width;
        const int64_t tiles = divide_up(patches_, kernels_.tile_rows);
        const double cost = double(patches_ + 8) * points_ * point_stride_ / 4;
        const int threads = needs.threads_for(cost);
        // Weights that fit the second cache leave room for a short run. Others are fetched for each, so it is long.
        const bool weights_stay = 4 * points_ * point_stride_ <= kCachedWeightBytes;
        runs_ = divide_up(tiles, (weights_stay ? kShortRun : kLongRun) / kernels_.tile_rows);
        for (int64_t width = kMostTileColumns;; width /= 2) {
            block_width_ = round_up(even_part(geometry.outputs, width), kPanel);
            column_blocks_ = divide_up(geometry.outputs, block_width_);
            if (width == kPanel || tiles * column_blocks_ >= 2 * (threads - 1)) break;
        }
        // With a run for each thread, each transforms its own. Else they transform all together, and share the weights.
        shares_inputs_ = runs_ < threads && column_blocks_ > 1;
        runs_ = shares_inputs_ ? std::max(runs_, divide_up(threads, column_blocks_)) : round_up(runs_, threads);
        runs_ = std::min(runs_, tiles);
        // Runs have whole tiles, unless those are too few to be shared out evenly.
        unit_ = tiles >= Needs::kItemsForAThread * threads ? kernels_.tile_rows : 1;
        units_ = divide_up(patches_, unit_);

        const int64_t longest = divide_up(units_, runs_) * unit_;
        pitch_ = round_up(geometry.inputs, kPanel);
        input_stride_ = (longest * pitch_) | kPanel;  // an odd number of cache lines
        output_stride_ = (longest * block_width_) | kPanel;
        run_bytes_ = product({4, points_, input_stride_}) + round_up(longest, kLineBytes);
        inputs_at_ = shares_inputs_ ? needs.shared(product({runs_, run_bytes_})) : needs.own(run_bytes_);
        outputs_at_ = needs.own(4 * points_ * output_stride_);
        filters_at_ = needs.own(4 * 9 * geometry.inputs * kPanel);
        zeros_at_ = needs.own(4 * geometry.inputs);
        if (shares_inputs_) needs.add_ranges(patches_, 8.0 * patches_ * points_ * pitch_);
        needs.add_items(runs_ * column_blocks_, cost);
    }

    Patch patch_at(int64_t index) const {
        const Position at = squares_.at(index);
        return {at.sample, at.y * side_, at.x * side_};
    }

    Transformed transformed_run(const Task &task, int64_t run) const {
        const Range units = part_of(units_, run, runs_);
        float *points = shares_inputs_ ? task.shared(inputs_at_ + run * run_bytes_) : task.own(inputs_at_);
        return {{units.first * unit_, std::min(units.end * unit_, patches_)},
                points,
                reinterpret_cast<bool *>(points + points_ * input_stride_)};
    }

    // Transforms those of some `patches` that lie in the run.
    void transform(const Task &task, const Transformed &run, Range patches) const {
        const int64_t end = std::min(patches.end, run.patches.end);
        for (int64_t index = std::max(patches.first, run.patches.first); index < end; ++index) {
            const int64_t row = index - run.patches.first;
            run.are_even[row] = transforms_->transform(geometry_, task.argument(kSource), patch_at(index),
                                                       run.points + row * pitch_, input_stride_);
        }
    }

    void transform_shared(Task &task) const {
        for (Range patches; task.take(patches);) {
            for (int64_t run = 0; run < runs_; ++run) transform(task, transformed_run(task, run), patches);
        }
    }

    void convolve_block(const Task &task, const Transformed &run, int64_t block) const {
        const Range columns{block * block_width_, std::min((block + 1) * block_width_, geometry_.outputs)};
        const int64_t count = run.patches.size();
        const int64_t even = std::count(run.are_even, run.are_even + count, true);
        if (even) multiply_points(task, run, block, round_up(columns.size(), kPanel));
        for (int64_t row = 0; row < count; ++row) {
            if (!run.are_even[row]) continue;
            transforms_->restore(geometry_, output_of(task), bias_of(task), patch_at(run.patches.first + row), columns,
                                 task.own(outputs_at_) + row * block_width_, output_stride_);
        }
        for (int64_t column = columns.first; even < count && column < columns.end; column += kPanel) {
            std::fill_n(task.own(zeros_at_), geometry_.inputs, 0.f);
            const float *panel = task.argument(kWeights) + column * geometry_.inputs;
            transforms_->restore_filters(panel, point_stride_, geometry_.inputs, task.own(filters_at_));
            for (int64_t row = 0; row < count; ++row) {
                if (!run.are_even[row]) sum_directly(task, patch_at(run.patches.first + row), column);
            }
        }
    }

    // Multiplies each point of the transformed patches by its weights for one block of columns.
    void multiply_points(const Task &task, const Transformed &run, int64_t block, int64_t columns) const {
        const int64_t inputs = geometry_.inputs, count = run.patches.size(), width = kernels_.tile_columns;
        const int64_t tiles = divide_up(count, kernels_.tile_rows);
        const float *weights = task.argument(kWeights) + block * block_width_ * inputs;
        const float *next_block = task.argument(kWeights) + (block + 1) % column_blocks_ * block_width_ * inputs;
        const float *rows[kMostTileRows];
        Tile tile;
        tile.left = rows;
        tile.depth = inputs;
        tile.panel_stride = inputs * kPanel;
        tile.result_stride = block_width_;
        for (int point = 0; point < points_; ++point, weights += point_stride_) {
            const float *next_point = point + 1 < points_ ? weights + point_stride_ : next_block;
            for (int64_t column = 0; column < columns; column += width) {
                tile.columns = int(std::min(width, columns - column));
                tile.panels = weights + column * inputs;
                Lookahead lookahead(column + width < columns ? tile.panels + width * inputs : next_point, tile, tiles);
                for (int64_t first = 0; first < count; first += tile.rows) {
                    tile.rows = next_rows(count - first, kernels_.tile_rows);
                    for (int row = 0; row < tile.rows; ++row)
                        rows[row] = run.points + point * input_stride_ + (first + row) * pitch_;
                    tile.result = task.own(outputs_at_) + point * output_stride_ + first * block_width_ + column;
                    lookahead.assign(tile);
                    kernels_.multiply(tile);
                }
            }
        }
    }

    // Computes one panel of a patch's results, from `column` on.
    void sum_directly(const Task &task, const Patch &patch, int64_t column) const {
        const Output output = output_of(task);
        const int64_t lines = std::min<int64_t>(side_, geometry_.height.result - patch.y);
        const int64_t positions = std::min<int64_t>(side_, geometry_.width.result - patch.x);
        const float *pixels[9][kMostTileRows];
        Tile tile;
        tile.columns = int(std::min<int64_t>(kPanel, geometry_.outputs - column));
        tile.left = pixels[0];
        tile.segments = 9;
        tile.depth = geometry_.inputs;
        tile.panels = task.own(filters_at_);
        tile.panel_stride = 0;
        tile.start = has_bias_ ? bias_of(task) + column : nullptr;
        tile.result_stride = output.stride;
        for (int64_t y = 0; y < lines; ++y) {
            for (int64_t x = 0; x < positions; x += tile.rows) {
                tile.rows = next_rows(positions - x, kernels_.tile_rows);
                for (int tap = 0; tap < 9; ++tap) {
                    for (int row = 0; row < tile.rows; ++row) {
                        pixels[tap][row] = patch.pixel(geometry_, task.argument(kSource), y + tap / 3,
                                                       x + row + tap % 3, task.own(zeros_at_));
                    }
                }
                const int64_t first = geometry_.result_grid().index_of({patch.sample, 0, patch.y + y, patch.x + x});
                tile.result = output.at(first, column);
                tile.epilogue = output.in_registers(first, column);
                kernels_.multiply(tile);
                output.run_steps({first, tile.rows, column, tile.columns});
            }
        }
    }

    const WinogradKernels *transforms_;
    int side_, points_;
    Grid squares_;
    int64_t patches_, unit_, units_, runs_, column_blocks_, block_width_;
    bool shares_inputs_;
    int64_t pitch_;                                        // between the transformed channels of two patches
    int64_t point_stride_, input_stride_, output_stride_;  // between two points: of weights, inputs and outputs
    int64_t run_bytes_, inputs_at_, outputs_at_, filters_at_, zeros_at_;
};

const Registration winograd("winograd", make<Winograd>);

}  // namespace
}  // namespace engine

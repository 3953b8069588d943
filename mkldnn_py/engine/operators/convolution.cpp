// A convolution or a linear layer of floats.
#include <utility>

#include "blocks.h"
#include "small_groups.h"
#include "tiling.h"

namespace engine {
namespace {

class Convolution final : public Layer {
public:
    Convolution(const Kernels &kernels, Settings &settings, Storage storage)
        : Layer(kernels, settings), storage_(storage), itemsize_(storage == Storage::kFloat ? 4 : 2) {
        require_floats();
    }

    void resize(Sizes &sizes, Needs &needs) override {
        const Geometry &geometry = geometry_ = read_geometry(sizes);
        panel_stride_ = product({geometry.taps(), geometry.inputs, kPanel});
        const int64_t weights = product({geometry.groups, divide_up(geometry.outputs, kPanel), panel_stride_});
        declare_floats(weights, needs, itemsize_);
        declare_output(needs);
        has_small_groups_ = !skips_rows_ && SmallGroups::suits(geometry, kernels_);
        if (has_small_groups_) return small_groups_.cut(geometry, kernels_, storage_, needs);

        width_ = kernels_.columns_for(geometry.rows());
        const int64_t most_tiles = pointers_.plan(geometry, kernels_.tile_rows);
        const double activations = double(geometry.rows()) * geometry.groups * (geometry.inputs + geometry.outputs);
        const Blocks::Shape shape{geometry.rows(), kernels_.tile_rows, most_tiles, width_, weights > 2 * activations};
        blocks_.cut(geometry, shape, double(geometry.rows() + 2 * itemsize_) * weights / 4, needs);
        pointers_.reserve(geometry, most_tiles, needs);
        each_depth_ = even_part(pointers_.depth, kMostDepth);
        each_segments_ = even_part(pointers_.segments, std::max<int64_t>(kMostDepth / pointers_.depth, 1));
        const bool is_scaled = epilogue_.scale.argument != kNoArgument || epilogue_.shift.argument != kNoArgument;
        is_shallow_ =
            geometry.taps() * geometry.inputs <= kShallow && storage_ == Storage::kFloat && !is_scaled && !skips_rows_;
        partial_at_ = needs.own(blocks_.most_rows() * width_ * sizeof(float));
        widened_at_ = needs.own(itemsize_ < 4 ? kMostDepth * width_ * sizeof(float) : 0);
        totals_at_ = needs.own(blocks_.most_rows() * width_ * sizeof(double));
    }

    const char *variant() const override {
        return skips_rows_ ? ":no padding" : has_small_groups_ ? ":small groups" : "";
    }

    void run(Task &task) const override {
        if (has_small_groups_) return small_groups_.run(task, kernels_, geometry_, bias_of(task), output_of(task));
        const float *padding = pointers_.prepare(task, 0);
        const float **table = nullptr;
        for (int64_t index, listed = -1; task.take(index);) {
            const BlockItem item = blocks_.at(index);
            if (std::exchange(listed, item.row_block) != item.row_block) {
                table = pointers_.list(geometry_, task, padding, item.block);
            }
            multiply_block(task, item, table, padding);
        }
    }

private:
    static constexpr int64_t kMostDepth = 640;  // of the panels that are used at a time
    static constexpr int64_t kShallow = 200;    // up to this depth, starting and ending a tile costs much of its time

    // Goes through the depth in parts, so that their panels stay in the cache for all rows of the block.
    void multiply_block(const Task &task, const BlockItem &item, const float **table, const float *padding) const {
        const int64_t segments = pointers_.segments, depth = pointers_.depth;
        const auto weights_at = [&](int64_t index) {
            return reinterpret_cast<const float *>(task.arguments[kWeights] + index * itemsize_);
        };
        const float *const next_panels =
            item.next_panel == item.panel ? nullptr : weights_at(item.next_panel * panel_stride_);
        const int64_t tiles = divide_up(item.block.rows, kernels_.tile_rows);
        LongSums long_sums(task.own(partial_at_), width_, item.block.rows, item.block.columns,
                           task.own<double>(totals_at_));
        Tile tile;
        tile.columns = int(item.block.columns);
        for (int64_t segment = 0; segment < segments; segment += each_segments_) {
            for (int64_t k = 0; k < depth; k += each_depth_) {
                tile.segments = std::min(each_segments_, segments - segment);
                tile.depth = std::min(each_depth_, depth - k);
                tile.left = table + segment * kMostTileRows;
                tile.left_offset = item.group * geometry_.inputs + k;
                const int64_t first = item.panel * panel_stride_ + (segment * depth + k) * kPanel;
                tile.panels = weights_at(first);
                tile.panel_stride = panel_stride_;
                const bool is_last = segment + tile.segments == segments && k + tile.depth == depth;
                const float *coming = is_last ? next_panels : weights_at(first + tile.segments * tile.depth * kPanel);
                long_sums.prepare_for(tile.segments * tile.depth, is_last);
                multiply_rows(task, item.block, tile, Lookahead(coming, tile, tiles, itemsize_), padding,
                              !segment && !k, is_last);
            }
        }
    }

    void multiply_rows(const Task &task, const Block &block, Tile &tile, Lookahead lookahead, const float *padding,
                       bool is_first, bool is_last) const {
        const Output output = output_of(task);
        const int64_t width = width_;
        const float *const bias = has_bias_ ? bias_of(task) + block.column : nullptr;
        tile.start_stride = is_first ? 0 : width;
        tile.result_stride = is_last ? output.stride : width;
        int64_t row = is_shallow_ && block.columns % kernels_.lanes == 0
                          ? multiply_many(output, block, tile, bias, lookahead)
                          : 0;
        for (bool are_floats = storage_ == Storage::kFloat; row < block.rows;
             row += tile.rows, tile.left += pointers_.segments * kMostTileRows) {
            float *const partial = task.own(partial_at_) + row * width;
            tile.rows = next_rows(block.rows - row, kernels_.tile_rows);
            tile.start = is_first ? bias : partial;
            tile.result = is_last ? output.at(block.row + row, block.column) : partial;
            if (!are_needed(task, block.row + row, tile.rows)) {
                for (int own = 0; own < tile.rows; ++own)
                    std::fill_n(tile.result + own * tile.result_stride, tile.columns, 0.f);
                continue;
            }
            if (is_last) tile.epilogue = output.in_registers(block.row + row, block.column);
            lookahead.assign(tile);
            if (std::exchange(are_floats, true)) {
                multiply_inside(tile, padding);
            } else {
                multiply_widening(tile, tile.rows < block.rows ? task.own(widened_at_) : nullptr);
            }
            if (is_last) output.run_steps({block.row + row, tile.rows, block.column, block.columns});
        }
    }

    // Makes all but the last few rows, and returns how many those are.
    int64_t multiply_many(const Output &output, const Block &block, Tile &tile, const float *bias,
                          Lookahead &lookahead) const {
        const int64_t count = block.rows / kernels_.tile_rows - (block.rows % kernels_.tile_rows != 0);
        if (count <= 0) return 0;
        tile.start = bias;
        tile.result = output.at(block.row, block.column);
        tile.epilogue = output.in_registers(block.row, block.column);
        lookahead.assign_all(tile, count);
        kernels_.multiply_many(tile, count);
        output.run_steps({block.row, count * kernels_.tile_rows, block.column, block.columns});
        tile.left += count * pointers_.segments * kMostTileRows;
        return count * kernels_.tile_rows;
    }

    // The first tile of a block reads weights of 16 bits, and leaves them as floats for any others.
    void multiply_widening(Tile &tile, float *widened) const {
        tile.widened = widened;
        kernels_.multiply_widening(tile, storage_);
        tile.panels = widened;
        tile.panel_stride = tile.segments * tile.depth * kPanel;
    }

    // Leaves out the segments at either end in which every row reads padding.
    void multiply_inside(const Tile &tile, const float *padding) const {
        const auto is_padding = [&](int64_t segment) {
            const float *const *rows = tile.left + segment * kMostTileRows;
            return std::all_of(rows, rows + tile.rows, [&](const float *row) { return row == padding; });
        };
        Range inside{0, tile.segments};
        while (padding && inside.size() && is_padding(inside.first)) ++inside.first;
        while (padding && inside.size() && is_padding(inside.end - 1)) --inside.end;
        if (inside.size() == tile.segments) return kernels_.multiply(tile);
        Tile part = tile;
        part.left += inside.first * kMostTileRows;
        part.panels += inside.first * tile.depth * kPanel;
        part.segments = inside.size();
        kernels_.multiply(part);
    }

    const Storage storage_;
    const int itemsize_;
    bool is_shallow_, has_small_groups_ = false;
    SmallGroups small_groups_;
    Blocks blocks_;
    RowPointers pointers_;
    int64_t width_, panel_stride_, each_depth_, each_segments_, partial_at_, widened_at_, totals_at_;
};

template <Storage Stored>
std::unique_ptr<Operator> make_with(const Kernels &kernels, Settings &settings) {
    return std::make_unique<Convolution>(kernels, settings, Stored);
}

const Registration convolution("convolution", make_with<Storage::kFloat>);
const Registration from_bfloats("convolution from bfloat16", make_with<Storage::kBfloat>);
const Registration from_halves("convolution from float16", make_with<Storage::kHalf>);

}  // namespace
}  // namespace engine

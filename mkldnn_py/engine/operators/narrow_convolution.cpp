// A convolution or a linear layer of bytes or of bfloat16. Its inputs and the stride of its source count words.
#include <cstring>
#include <utility>

#include "../kernels/amx.h"
#include "blocks.h"
#include "tiling.h"

namespace engine {
namespace {

// How many rows further a tap of the kernel reads in the shifted source.
int64_t shift_of(const Geometry &geometry, const Grid &grid, int64_t tap) {
    const Position at = Grid{geometry.depth.kernel, geometry.height.kernel, geometry.width.kernel}.at(tap);
    return grid.index_of(
        {0, at.z * geometry.depth.dilation, at.y * geometry.height.dilation, at.x * geometry.width.dilation});
}

AmxWindows windows_for(const Geometry &geometry, int64_t most_rows) {
    bool can_shift = geometry.inputs % kAmxSide == 0, is_padded = false;
    const auto padded_size = [&](const Axis &axis) {
        const int64_t after = axis.result + axis.span() - 1 - axis.size - axis.before;
        can_shift &= axis.stride == 1;
        is_padded |= axis.before || after;
        // The padding before one line is also that after the line before.
        return std::max(axis.size + std::max(axis.before, after), axis.result);
    };
    const Grid padded{padded_size(geometry.depth), padded_size(geometry.height), padded_size(geometry.width)};
    const double positions = double(geometry.batch) * padded.depth * padded.height * padded.width;
    const int64_t taps = geometry.taps();

    AmxWindows windows{AmxWindows::kSpread, geometry.result_grid(), 0, 1};
    // Shifting must not multiply much padding, nor copy more for a block of rows than spreading would.
    if (can_shift && positions < 1.5 * geometry.rows() && shift_of(geometry, padded, taps - 1) / taps < most_rows) {
        const bool is_in_place = taps == 1 && !is_padded && geometry.rows() >= kAmxStrip;
        windows = {is_in_place ? AmxWindows::kInPlace : AmxWindows::kShifted, padded, 0, taps};
        windows.reach = shift_of(geometry, padded, taps - 1);
    }
    windows.rows = windows.grid.index_of(geometry.result_grid().at(geometry.rows() - 1)) + 1;
    windows.depth = taps * geometry.inputs / windows.segments;
    // An odd number of lines spreads the rows over the sets of the caches.
    const int64_t lines = divide_up(windows.depth, kAmxSide) | 1;
    windows.pitch = windows.way == AmxWindows::kInPlace ? 4 * geometry.source_stride : lines * kLineBytes;
    return windows;
}

// In place of a bias, bytes take the summary of their panels: the sums of all, and then the flags of all.
// The zero points of the source and of the weights follow the operands.
class NarrowConvolution final : public Layer {
public:
    NarrowConvolution(const Kernels &kernels, Settings &settings, bool is_bfloat, bool has_weight_zeros)
        : Layer(kernels, settings), is_bfloat_(is_bfloat), has_weight_zeros_(has_weight_zeros) {
        require(!has_bias_ && !(is_bfloat && has_weight_zeros), "no bias, and zero points only for bytes");
    }

    void resize(Sizes &sizes, Needs &needs) override {
        const Geometry &geometry = geometry_ = read_geometry(sizes);
        words_ = product({geometry.taps(), geometry.inputs});
        panels_ = geometry.groups * divide_up(geometry.outputs, kPanel);
        needs.reads(source_bytes(geometry, 4), 1);
        needs.reads(product({panels_, words_, 4 * kPanel}), 1);
        needs.reads(is_bfloat_ ? 0 : panels_ * (4 * kPanel + words_), 1);
        declare_output(needs);
        needs.reads(!is_bfloat_, 1);
        needs.reads(has_weight_zeros_ ? geometry.channels() : 0, 1);
        // With fewer rows or words, most of each matrix would be padding.
        uses_amx_ = kernels_.amx && geometry.rows() >= 4 && words_ >= 4;
        if (uses_amx_) return cut_for_amx(needs);
        cut_for_vectors(needs);
    }

    const char *variant() const override { return uses_amx_ ? ":amx" : ""; }
    void run(Task &task) const override { uses_amx_ ? run_on_amx(task) : run_on_vectors(task); }

private:
    static constexpr int kSummary = kBias;
    static constexpr int64_t kFinishedTiles = 8;  // at a time, while their sums are in the first cache
    static constexpr int64_t kMostStrips = 8;     // that are gathered together for AMX
    static constexpr int64_t kStripSums = kAmxStrip * kMostTileColumns;

    using Starts = uint32_t[kMostTileColumns];

    uint32_t source_zero(const Task &task) const { return is_bfloat_ ? 0 : *task.argument<uint8_t>(argument_count_); }
    const int8_t *weight_zeros(const Task &task) const { return task.argument<int8_t>(argument_count_ + 1); }

    // Each column's sum starts by taking off what the source's zero point adds to it.
    void find_starts(const Task &task, const BlockItem &item, Starts &starts) const {
        std::memset(starts, 0, sizeof starts);
        if (is_bfloat_) return;
        const uint32_t zero = source_zero(task);
        std::memcpy(starts, task.argument<int32_t>(kSummary) + item.panel * kPanel,
                    4 * round_up(item.block.columns, kPanel));
        for (uint32_t &start : starts) start *= -zero;
    }

    // Returns the sum of a row's bytes, less their zero point. `segment` gives where each of its segments lies.
    template <class Segment>
    uint32_t total_of_row(const Task &task, int64_t segments, Segment segment) const {
        uint32_t total = -source_zero(task) * uint32_t(4 * words_);
        for (int64_t each = 0; each < segments; ++each)
            total += kernels_.sum_of_bytes(segment(each), 4 * words_ / segments);
        return total;
    }

    void cut_for_vectors(Needs &needs) {
        const Geometry &geometry = geometry_;
        const int64_t most_tiles = pointers_.plan(geometry, kernels_.tile_rows);
        const double weights = double(panels_) * words_ * kPanel;
        const double activations = double(geometry.rows()) * geometry.groups * (geometry.inputs + geometry.outputs);
        const Blocks::Shape shape{geometry.rows(), kernels_.tile_rows, most_tiles, kernels_.tile_columns,
                                  weights > 2 * activations};
        blocks_.cut(geometry, shape, (geometry.rows() + 8) * weights / 2, needs);
        pointers_.reserve(geometry, most_tiles, needs);
        sums_at_ = needs.own(4 * (kFinishedTiles + 1) * kernels_.tile_rows * kernels_.tile_columns);
        flags_at_ = needs.own(words_);
    }

    void run_on_vectors(Task &task) const {
        const float *padding = pointers_.prepare(task, uint8_t(source_zero(task)));
        const float **table = nullptr;
        for (int64_t index, listed = -1; task.take(index);) {
            const BlockItem item = blocks_.at(index);
            if (std::exchange(listed, item.row_block) != item.row_block) {
                table = pointers_.list(geometry_, task, padding, item.block);
            }
            multiply_block(task, item, table);
        }
    }

    // Returns the flags of a block's panels as one row.
    const uint8_t *flags_of(const Task &task, const BlockItem &item) const {
        uint8_t *const joined = task.own<uint8_t>(flags_at_);
        if (is_bfloat_ || kernels_.has_vnni) return joined;  // which is then not read
        const uint8_t *flags = task.argument<uint8_t>(kSummary) + 4 * kPanel * panels_ + item.panel * words_;
        if (item.block.columns <= kPanel) return flags;
        std::memcpy(joined, flags, words_);
        for (int64_t panel = 1, words = words_; panel * kPanel < item.block.columns; ++panel) {
#pragma omp simd
            for (int64_t word = 0; word < words; ++word) joined[word] |= flags[panel * words + word];
        }
        return joined;
    }

    // Each tile goes through the whole depth.
    void multiply_block(const Task &task, const BlockItem &item, const float **table) const {
        const Block &block = item.block;
        const Output output = output_of(task);
        const Sums sums{task.own(sums_at_), kernels_.tile_columns, !is_bfloat_};
        const auto multiply = is_bfloat_ ? kernels_.multiply_bfloats : kernels_.multiply_bytes;
        const uint8_t *flags = flags_of(task, item);
        Starts starts;
        find_starts(task, item, starts);

        Tile tile;
        tile.columns = int(block.columns);
        tile.left = table;
        tile.left_offset = item.group * geometry_.inputs;
        tile.segments = pointers_.segments;
        tile.depth = pointers_.depth;
        tile.panel_stride = words_ * kPanel;
        tile.panels = task.argument(kWeights) + item.panel * tile.panel_stride;
        tile.result_stride = sums.stride;
        const float *coming = task.argument(kWeights) + item.next_panel * tile.panel_stride;
        Lookahead lookahead(coming == tile.panels ? nullptr : coming, tile, divide_up(block.rows, kernels_.tile_rows));
        for (int64_t row = 0, done = 0; row < block.rows; tile.left += tile.segments * kMostTileRows) {
            tile.rows = next_rows(block.rows - row, kernels_.tile_rows);
            tile.result = sums.start + (row - done) * sums.stride;
            tile.start = reinterpret_cast<const float *>(starts);
            if (has_weight_zeros_) start_with_weight_zeros(task, block.column, starts, tile);
            lookahead.assign(tile);
            fetch_output(output, {block.row + row, tile.rows, block.column, block.columns});
            multiply(tile, flags);
            row += tile.rows;
            if (row < block.rows && row - done < kFinishedTiles * kernels_.tile_rows) continue;
            kernels_.finish(output, sums, {block.row + done, row - done, block.column, block.columns});
            done = row;
        }
    }

    // Starts each row of a tile less the weights' zero points times the total of that row.
    void start_with_weight_zeros(const Task &task, int64_t first_column, const Starts &starts, Tile &tile) const {
        const int8_t *zeros = weight_zeros(task) + first_column;
        for (int row = 0; row < tile.rows; ++row) {
            const uint32_t total = total_of_row(task, tile.segments, [&](int64_t segment) {
                return tile.left[segment * kMostTileRows + row] + tile.left_offset;
            });
            Starts own = {};
#pragma omp simd
            for (int column = 0; column < tile.columns; ++column) own[column] = starts[column] - zeros[column] * total;
            std::memcpy(tile.result + row * tile.result_stride, own, 4 * tile.result_stride);
        }
        tile.start = tile.result;
        tile.start_stride = tile.result_stride;
    }

    // Asks for the lines that finishing a block will touch, which then arrive while its sums are made.
    void fetch_output(const Output &output, const Block &block) const {
        const auto fetch = [&](const char *start, int64_t stride, int size) {
            start += (block.row * stride + block.column) * size;
            for (int64_t row = 0; row < block.rows; ++row, start += stride * size) {
                for (int64_t at = 0; at < block.columns * size; at += kLineBytes) __builtin_prefetch(start + at);
            }
        };
        fetch(output.result, output.stride, size_of(epilogue_.result_type));
        if (const char *residual = output.operand_at<char>(epilogue_.residual, 0, 0)) {
            fetch(residual, epilogue_.residual.row_stride, size_of(epilogue_.residual_type));
        }
    }

    void cut_for_amx(Needs &needs) {
        constexpr int64_t kWindowBytes = 768 << 10;  // of a block of rows
        windows_ = windows_for(geometry_, kMostStrips * kAmxStrip);
        const int64_t strips = std::clamp<int64_t>(kWindowBytes / (kAmxStrip * 4 * windows_.depth), 1, kMostStrips);
        const bool splits_weights = double(geometry_.outputs) * geometry_.taps() > 4.0 * windows_.rows;
        const double cost = double(geometry_.rows() + kAmxStrip) * words_ * panels_;
        blocks_.cut(geometry_, {windows_.rows, kAmxStrip, strips, kMostTileColumns, splits_weights}, cost, needs);
        sums_at_ = needs.own(2 * 4 * kStripSums);
        last_words_at_ = needs.own(kMostTileColumns / kPanel * kAmxMatrixBytes);
        shifts_at_ = needs.own(8 * windows_.segments);
        totals_at_ = needs.own(4 * blocks_.most_rows());
        const bool is_copied = windows_.way != AmxWindows::kInPlace;
        windows_at_ = needs.own(is_copied ? product({blocks_.most_rows() + windows_.reach, windows_.pitch}) : 0);
    }

    void run_on_amx(Task &task) const {
        const Output output = output_of(task);
        int64_t *const shifts = task.own<int64_t>(shifts_at_);
        for (int64_t tap = 0; tap < windows_.segments; ++tap)
            shifts[tap] = shift_of(geometry_, windows_.grid, tap) * windows_.pitch;
        float *const sums = task.own(sums_at_);
        AmxWork work{geometry_, windows_,         kernels_, output, is_bfloat_, shifts, task.own<char>(last_words_at_),
                     sums,      sums + kStripSums};
        alignas(kLineBytes) Starts starts;
        work.start = starts;
        kernels_.amx->begin();
        for (int64_t index, gathered = -1; task.take(index);) {
            const BlockItem item = blocks_.at(index);
            const int64_t wanted = item.row_block * geometry_.groups + item.group;
            if (std::exchange(gathered, wanted) != wanted) gather(task, item, work);
            find_starts(task, item, starts);
            work.panels = task.argument<char>(kWeights) + item.panel * words_ * kLineBytes;
            work.weight_zeros = has_weight_zeros_ ? weight_zeros(task) + item.block.column : nullptr;
            kernels_.amx->multiply(work, item.block);
        }
        kernels_.amx->end(work);
    }

    void gather(const Task &task, const BlockItem &item, AmxWork &work) const {
        const float *source = task.argument(kSource) + item.group * geometry_.inputs;
        const Range rows{item.block.row, item.block.row + item.block.rows};
        if (windows_.way == AmxWindows::kInPlace) {
            work.rows = reinterpret_cast<const char *>(source) + rows.first * windows_.pitch;
        } else {
            work.rows = task.own<char>(windows_at_);
            kernels_.amx->gather(geometry_, windows_, source, source_zero(task) * 0x01010101, rows,
                                 task.own<char>(windows_at_));
        }
        uint32_t *const totals = task.own<uint32_t>(totals_at_);
        for (int64_t row = 0; has_weight_zeros_ && row < rows.size(); ++row) {
            const char *window = work.rows + row * windows_.pitch;
            totals[row] = total_of_row(task, windows_.segments, [&](int64_t tap) { return window + work.shifts[tap]; });
        }
        work.totals = totals;
    }

    const bool is_bfloat_, has_weight_zeros_;
    bool uses_amx_ = false;
    int64_t words_, panels_;  // of one panel's depth, and of all groups
    Blocks blocks_;
    RowPointers pointers_;
    AmxWindows windows_;
    int64_t sums_at_, flags_at_, last_words_at_, shifts_at_, totals_at_, windows_at_;
};

class Summary final : public Operator {
public:
    Summary(const Kernels &kernels, Settings &) : kernels_(kernels) {}

    void resize(Sizes &sizes, Needs &needs) override {
        panels_ = sizes.next();
        words_ = sizes.next();
        const int64_t bytes = product({panels_, words_, 4 * kPanel});
        needs.reads(bytes, 1);
        needs.writes(panels_ * (4 * kPanel + words_), 1);
        needs.add_ranges(panels_, double(bytes));
    }

    void run(Task &task) const override {
        uint8_t *const flags = task.argument<uint8_t>(1) + 4 * kPanel * panels_;
        for (Range panels; task.take(panels);) {
            for (int64_t panel = panels.first; panel < panels.end; ++panel) {
                kernels_.summarize_panel(task.argument<int8_t>(0) + panel * words_ * 4 * kPanel, words_,
                                         task.argument<int32_t>(1) + panel * kPanel, flags + panel * words_);
            }
        }
    }

private:
    const Kernels &kernels_;
    int64_t panels_, words_;
};

std::unique_ptr<Operator> make_narrow(const Kernels &kernels, Settings &settings) {
    const bool is_bfloat = settings.flag();
    const bool has_weight_zeros = settings.flag();
    return std::make_unique<NarrowConvolution>(kernels, settings, is_bfloat, has_weight_zeros);
}

const Registration narrow("narrow convolution", make_narrow), summary("summary", make<Summary>);

}  // namespace
}  // namespace engine

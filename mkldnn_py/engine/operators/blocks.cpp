#include "blocks.h"

#include <cstring>

namespace engine {

void Blocks::cut(const Geometry &geometry, const Shape &shape, double cost, Needs &needs) {
    const int threads = needs.threads_for(cost);
    const int64_t enough = threads == 1 ? 1 : Needs::kItemsForAThread * threads;
    rows_ = shape.rows;
    outputs_ = geometry.outputs;
    row_unit_ = shape.row_unit;
    units_ = divide_up(rows_, row_unit_);
    // Fewer rows cost less than fewer columns do, so those come last.
    for (int64_t width = shape.width;; width /= 2) {
        width_ = round_up(even_part(outputs_, width), kPanel);
        blocks_in_group_ = divide_up(outputs_, width_);
        column_blocks_ = geometry.groups * blocks_in_group_;
        const int64_t wanted = std::min(divide_up(enough, column_blocks_), divide_up(rows_, 2 * kMostTileRows));
        row_blocks_ = std::clamp(wanted, divide_up(units_, shape.most_units), units_);
        if (width == kPanel || Needs::share_out_evenly(row_blocks_ * column_blocks_, threads)) break;
    }
    column_parts_ = shape.splits_weights ? std::min<int64_t>(threads, column_blocks_) : 1;
    needs.add_items(row_blocks_ * column_blocks_, cost);
}

// Items go through each part of the columns, then each block of rows, then each block of columns in that part.
Blocks::Place Blocks::locate(int64_t item) const {
    const int64_t part = ((item / row_blocks_ + 1) * column_parts_ - 1) / column_blocks_;
    const int64_t first = part * column_blocks_ / column_parts_;
    const int64_t count = (part + 1) * column_blocks_ / column_parts_ - first;
    const int64_t within = item - first * row_blocks_;
    return {within / count, first + within % count};
}

int64_t Blocks::first_panel(int64_t column_block) const {
    const int64_t group = column_block / blocks_in_group_;
    return group * divide_up(outputs_, kPanel) + column_block % blocks_in_group_ * width_ / kPanel;
}

BlockItem Blocks::at(int64_t item) const {
    const Place place = locate(item);
    const Place next = locate(std::min(item + 1, row_blocks_ * column_blocks_ - 1));
    const Range units = part_of(units_, place.row_block, row_blocks_);
    const int64_t row = units.first * row_unit_;
    const int64_t group = place.column_block / blocks_in_group_;
    const int64_t within = place.column_block % blocks_in_group_ * width_;
    const Block block{row, std::min(units.end * row_unit_, rows_) - row, group * outputs_ + within,
                      std::min(width_, outputs_ - within)};
    return {block, place.row_block, group, first_panel(place.column_block), first_panel(next.column_block)};
}

namespace {

bool reads_padding(const Axis &axis) { return axis.before || axis.origin(axis.result - 1) + axis.span() > axis.size; }

}  // namespace

int64_t RowPointers::plan(const Geometry &geometry, int tile_rows) {
    constexpr int64_t kInputBytes = 256 << 10;  // of a block of rows, which stays in the second cache
    constexpr int64_t kMostTiles = 32, kMostEntries = 4096;
    const Axis &width = geometry.width;
    const bool taps_adjoin = !reads_padding(width) && width.dilation == 1 && geometry.source_stride == geometry.inputs;
    tile_rows_ = tile_rows;
    merged_taps_ = taps_adjoin ? width.kernel : 1;
    segments = geometry.taps() / merged_taps_;
    depth = geometry.inputs * merged_taps_;
    keeps_positions_ = keeps_positions(geometry.depth) && keeps_positions(geometry.height) && keeps_positions(width);
    const int64_t tiles = std::clamp<int64_t>(kInputBytes / (4 * tile_rows * geometry.inputs), 8, kMostTiles);
    return std::clamp<int64_t>(kMostEntries / segments, 1, tiles);
}

void RowPointers::reserve(const Geometry &geometry, int64_t tiles, Needs &needs) {
    const bool is_padded =
        reads_padding(geometry.depth) || reads_padding(geometry.height) || reads_padding(geometry.width);
    padding_bytes_ = is_padded ? 4 * (geometry.groups * geometry.inputs + depth) : 0;
    padding_at_ = needs.own(padding_bytes_);
    table_at_ = needs.own(product({tiles, segments, kMostTileRows, sizeof(float *)}));
}

const float *RowPointers::prepare(const Task &task, uint8_t filler) const {
    return padding_bytes_ ? static_cast<float *>(std::memset(task.own(padding_at_), filler, padding_bytes_)) : nullptr;
}

inline void RowPointers::list_row(const Geometry &geometry, const float *source, const float *padding,
                                  const Position &at, const float **entry) const {
    const Axis &deep = geometry.depth, &high = geometry.height, &wide = geometry.width;
    for (int64_t d = 0; d < deep.kernel; ++d) {
        for (int64_t h = 0; h < high.kernel; ++h) {
            const Position line{at.sample, deep.origin(at.z) + d * deep.dilation, high.origin(at.y) + h * high.dilation,
                                0};
            const bool has_line = is_within(line.z, deep.size) && is_within(line.y, high.size);
            const int64_t start = has_line ? geometry.source_grid().index_of(line) : 0;
            for (int64_t w = 0; w < wide.kernel; w += merged_taps_, entry += kMostTileRows) {
                const int64_t x = wide.origin(at.x) + w * wide.dilation;
                *entry = has_line && is_within(x, wide.size) ? source + (start + x) * geometry.source_stride : padding;
            }
        }
    }
}

const float **RowPointers::list(const Geometry &given, const Task &task, const float *padding,
                                const Block &block) const {
    const Geometry geometry = given;  // a copy, which the stores cannot alias
    const Axis &width = geometry.width;
    const float *const source = task.argument(0);
    const int64_t entries = segments * kMostTileRows;
    const float **const whole = task.own<const float *>(table_at_);
    const float **table = whole;
    Position at = geometry.result_grid().at(block.row);
    for (int64_t done = 0, count; done < block.rows; done += count, table += entries) {
        count = next_rows(block.rows - done, tile_rows_);
        if (keeps_positions_) {
            for (int row = 0; row < count; ++row)
                table[row] = source + (block.row + done + row) * geometry.source_stride;
            continue;
        }
        // Along a line, and clear of its ends, each row reads one stride further than the one before.
        const bool is_regular = width.origin(at.x) >= 0 && at.x + count <= width.result &&
                                width.origin(at.x + count - 1) + width.span() <= width.size;
        for (int row = 0; row < (is_regular ? 1 : count); ++row) {
            list_row(geometry, source, padding, at, table + row);
            geometry.result_grid().advance(at, is_regular ? count : 1);
        }
        for (const float **entry = table; is_regular && entry < table + entries; entry += kMostTileRows) {
            const float *const first = entry[0];
            const int64_t step = first == padding ? 0 : width.stride * geometry.source_stride;
#pragma GCC unroll 8
            for (int64_t row = 1; row < kMostTileRows; ++row) entry[row] = first + std::min(row, count - 1) * step;
        }
    }
    return whole;
}

}  // namespace engine

// How a convolution is cut into tiles, and where each row of a tile finds its input.
#pragma once

#include "../panels.h"
#include "../team.h"
#include "tile.h"
#include "vector.h"

namespace panels {
namespace {

using tile::kColumns;
using tile::kPanel;
using tile::kRows;

constexpr int64_t kInputBytes = 256 << 10;  // of a block of rows, which stays in the second cache
constexpr int64_t kMostTiles = 32;

// How the work is cut up.
struct Blocking {
    int64_t merged_taps;  // along the last axis, where they lie side by side in the source
    int64_t segments, depth;
    int64_t row_blocks, tiles;  // the tiles in all, which the blocks share evenly
    int64_t blocks_in_group, column_blocks, block_width;
    int64_t column_parts;  // 1, or one for each thread where the weights are much larger than the activations
    int64_t most_tiles, zeros_bytes, table_bytes, sums_bytes, thread_bytes;

    Blocking(const Layer &layer, int threads) {
        const Axis &width = layer.axes[2];
        const bool is_padded = width.before || (width.result - 1) * width.stride + width.kernel > width.size;
        merged_taps = !is_padded && width.dilation == 1 && layer.source_stride == layer.inputs ? width.kernel : 1;
        segments = layer.taps() / merged_taps, depth = layer.inputs * merged_taps;
        blocks_in_group = divide_up(layer.outputs, kColumns), column_blocks = layer.groups * blocks_in_group;
        block_width = round_up(divide_up(layer.outputs, blocks_in_group), kPanel);
        tiles = divide_up(layer.rows(), kRows);
        most_tiles = std::clamp<int64_t>(kInputBytes / (4 * kRows * layer.inputs), 8, kMostTiles);
        most_tiles = std::max<int64_t>(std::min(most_tiles, 4096 / segments), 1);
        row_blocks = divide_up(tiles, most_tiles);
        const int64_t enough = 4 * threads;  // items, so that threads finish together
        if (row_blocks * column_blocks < enough)
            row_blocks = std::max(row_blocks, std::min(divide_up(enough, column_blocks), tiles / 2));
        const double weights = double(layer.taps()) * layer.inputs * layer.outputs;
        const bool splits_weights = weights > 2.0 * layer.rows() * (layer.inputs + layer.outputs);
        column_parts = splits_weights ? std::min<int64_t>(threads, column_blocks) : 1;
        zeros_bytes = round_up(4 * (layer.groups * layer.inputs + depth), 64);
        table_bytes = round_up(most_tiles * segments * kRows * 8, 64);
        sums_bytes = most_tiles * kRows * kColumns * 4;
        thread_bytes = table_bytes + 3 * sums_bytes;  // as floats, and as doubles
    }

    team::Place locate(int64_t item) const { return team::locate(item, row_blocks, column_blocks, column_parts); }

    int64_t first_row(int64_t row_block) const { return row_block * tiles / row_blocks * kRows; }
};

// Lists, for each tile of some rows and each segment, where each row reads. Padding reads `zeros`.
inline void list_pointers(const Layer &layer, const Blocking &blocking, const float *source, const float *zeros,
                          int64_t first, int64_t rows, const float **table) {
    const auto [depth, height, width] = layer.axes;
    const auto keeps_positions = [](const Axis &axis) {
        return axis.kernel == 1 && axis.size == axis.result && axis.stride == 1 && !axis.before;
    };
    if (std::all_of(layer.axes, layer.axes + 3, keeps_positions)) {
        source += first * layer.source_stride;
        for (int count; rows; rows -= count, table += kRows) {
            count = tile::next_rows(rows, kRows);
            for (int row = 0; row < count; ++row, source += layer.source_stride) table[row] = source;
        }
        return;
    }
    int64_t x = first % width.result, y = first / width.result % height.result;
    int64_t z = first / width.result / height.result % depth.result,
            n = first / width.result / height.result / depth.result;
    for (int count; rows; rows -= count, table += blocking.segments * kRows) {
        count = tile::next_rows(rows, kRows);
        // Along a line, and clear of its ends, each row reads one stride further than the one before.
        const int64_t start = x * width.stride - width.before, step = width.stride * layer.source_stride;
        const bool is_regular = start >= 0 && x + count < width.result &&
                                start + (count - 1) * width.stride + (width.kernel - 1) * width.dilation < width.size;
        for (int row = 0; row < (is_regular ? 1 : count); ++row) {
            const float **entry = table + row;
            for (int64_t d = 0, at_z = z * depth.stride - depth.before; d < depth.kernel; ++d, at_z += depth.dilation)
                for (int64_t h = 0, at_y = y * height.stride - height.before; h < height.kernel;
                     ++h, at_y += height.dilation) {
                    const bool is_inside =
                        uint64_t(at_z) < uint64_t(depth.size) && uint64_t(at_y) < uint64_t(height.size);
                    const int64_t line = is_inside ? ((n * depth.size + at_z) * height.size + at_y) * width.size : 0;
                    for (int64_t w = 0, at_x = x * width.stride - width.before; w < width.kernel;
                         w += blocking.merged_taps, at_x += width.dilation, entry += kRows)
                        *entry = is_inside && uint64_t(at_x) < uint64_t(width.size)
                                     ? source + (line + at_x) * layer.source_stride
                                     : zeros;
                }
            if (++x == width.result && (x = 0, ++y == height.result) && (y = 0, ++z == depth.result)) z = 0, ++n;
        }
        if (!is_regular) continue;
        for (const float **entry = table; entry < table + blocking.segments * kRows; entry += kRows) {
            const float *const first = entry[0];
            const int64_t further = first == zeros ? 0 : step;
            UNROLLED for (int row = 1; row < kRows; ++row) entry[row] = first + std::min(row, count - 1) * further;
        }
        x += count - 1;
    }
}

}  // namespace
}  // namespace panels

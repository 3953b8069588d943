// A convolution as a matrix product whose rows are the result's positions. Tiles find their input through pointers.
#include <utility>

#include "../team.h"
#include "blocking.h"
#include "epilogue.h"
#include "long_sums.h"
#include "lookahead.h"

namespace panels {
namespace {

constexpr int64_t kMostDepth = 640;  // of the panels that are used at a time

// Multiplies a tile without the segments at either end in which every row reads padding.
ALWAYS_INLINE void multiply_inside(const tile::Tile &part, const float *zeros) {
    const auto is_padding = [&](int64_t segment) {
        const float *const *rows = part.left + segment * kRows;
        return std::all_of(rows, rows + part.rows, [&](const float *row) { return row == zeros; });
    };
    int64_t first = 0, end = part.segments;
    while (first < end && is_padding(first)) ++first;
    while (first < end && is_padding(end - 1)) --end;
    if (end - first == part.segments) return tile::multiply<kLanes>(part);
    tile::Tile inside = part;
    inside.left += first * kRows, inside.panels += first * part.depth * kPanel, inside.segments = end - first;
    tile::multiply<kLanes>(inside);
}

}  // namespace

template <int Lanes>
int64_t convolution_scratch(const Layer &layer, int threads) noexcept {
    const Blocking blocking(layer, threads);
    return blocking.zeros_bytes + threads * blocking.thread_bytes;
}

template <int Lanes>
void convolve(const Layer &layer, float *const *arguments, char *scratch, int threads) noexcept {
    const Blocking blocking(layer, threads);
    const int64_t items = blocking.row_blocks * blocking.column_blocks, whole_depth = layer.taps() * layer.inputs;
    const int64_t panel_stride = whole_depth * kPanel, group_stride = divide_up(layer.outputs, kPanel) * panel_stride;
    const auto panels_of = [&](int64_t block) {
        return arguments[kWeights] + block / blocking.blocks_in_group * group_stride +
               block % blocking.blocks_in_group * blocking.block_width * whole_depth;
    };
    const int64_t each_depth = divide_up(blocking.depth, divide_up(blocking.depth, kMostDepth));
    const int64_t most_segments = std::max<int64_t>(kMostDepth / blocking.depth, 1);
    const int64_t each_segments = divide_up(blocking.segments, divide_up(blocking.segments, most_segments));
    const float *const zeros = static_cast<float *>(std::memset(scratch, 0, blocking.zeros_bytes));
    const double work = double(layer.rows() + 8) * whole_depth * layer.groups * round_up(layer.outputs, kPanel);
    team::share_and_help(items, int64_t(std::min(work / 4, 1e15)), threads, [&](int thread, auto next) {
        char *own = scratch + blocking.zeros_bytes + thread * blocking.thread_bytes;
        const float **table = reinterpret_cast<const float **>(own);
        float *partial = reinterpret_cast<float *>(own + blocking.table_bytes);
        double *totals = reinterpret_cast<double *>(own + blocking.table_bytes + blocking.sums_bytes);
        int64_t listed = -1;
        for (int64_t item; (item = next()) >= 0;) {
            const auto [row_block, column_block] = blocking.locate(item);
            const int64_t next_column_block = blocking.locate(std::min(item + 1, items - 1)).column;
            const int64_t first = blocking.first_row(row_block);
            const int64_t rows = std::min(blocking.first_row(row_block + 1), layer.rows()) - first;
            if (std::exchange(listed, row_block) != row_block)
                list_pointers(layer, blocking, arguments[kSource], zeros, first, rows, table);
            const int64_t group = column_block / blocking.blocks_in_group,
                          within = column_block % blocking.blocks_in_group * blocking.block_width;
            const int64_t column = group * layer.outputs + within;

            tile::Tile part;
            part.columns = int(std::min(blocking.block_width, layer.outputs - within)),
            part.panel_stride = panel_stride;
            const float *const own_panels = panels_of(column_block);
            const float *const next_panels = next_column_block == column_block ? nullptr : panels_of(next_column_block);
            LongSums long_sums(partial, kColumns, rows, part.columns, totals);
            for (int64_t segment = 0; segment < blocking.segments; segment += each_segments)
                for (int64_t k = 0; k < blocking.depth; k += each_depth) {
                    part.segments = std::min(each_segments, blocking.segments - segment);
                    part.left_offset = group * layer.inputs + k, part.depth = std::min(each_depth, blocking.depth - k);
                    part.panels = own_panels + (segment * blocking.depth + k) * kPanel;
                    part.left = table + segment * kRows;
                    const bool is_first = !segment && !k;
                    const bool is_last =
                        segment + part.segments == blocking.segments && k + part.depth == blocking.depth;
                    long_sums.prepare_for(part.segments * part.depth, is_last);
                    tile::Lookahead lookahead(is_last ? next_panels : part.panels + part.segments * part.depth * kPanel,
                                              panel_stride, part.columns, rows);
                    for (int64_t row = 0; row < rows; row += part.rows, part.left += blocking.segments * kRows) {
                        part.rows = tile::next_rows(rows - row, kRows);
                        part.start = !is_first        ? partial + row * kColumns
                                     : layer.has_bias ? arguments[kBias] + column
                                                      : nullptr;
                        part.start_stride = is_first ? 0 : kColumns;
                        part.result = is_last ? arguments[kResult] + (first + row) * layer.result_stride + column
                                              : partial + row * kColumns;
                        part.result_stride = is_last ? layer.result_stride : kColumns;
                        if (is_last) part.finish = finish_at(layer.epilogue, arguments, first + row, column);
                        lookahead.assign(part);
                        multiply_inside(part, zeros);
                        if (is_last) run_steps(layer, arguments, first + row, part.rows, column, part.columns);
                    }
                }
        }
    });
}

template int64_t convolution_scratch<LANES>(const Layer &, int) noexcept;
template void convolve<LANES>(const Layer &, float *const *, char *, int) noexcept;

}  // namespace panels

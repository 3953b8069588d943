// A convolution of narrow numbers. It is cut up as one of floats is, but each tile goes through the whole depth.
#include "../narrow.h"
#include "../team.h"
#include "blocking.h"
#include "lookahead.h"
#include "narrow_tile.h"

namespace narrow {
namespace {

using panels::Blocking;
using tile::kColumns;
using tile::kPanel;
using tile::kRows;

constexpr int64_t kFinishedRows = 8 * kRows;  // at a time, while their sums are in the first cache
constexpr int64_t kSumsBytes = 4 * (kFinishedRows + kRows) * kColumns;

int64_t words_of(const panels::Layer &shape) { return shape.taps() * shape.inputs; }

int64_t thread_bytes(const panels::Layer &shape, const Blocking &blocking) {
    return blocking.table_bytes + kSumsBytes + round_up(words_of(shape), 64);
}

// Returns the flags of several panels as one row, in `joined` if need be.
const uint8_t *flags_of(const uint8_t *flags, int64_t panels, int64_t words, uint8_t *joined) {
    if (panels == 1) return flags;
    std::memcpy(joined, flags, words);
    for (int64_t panel = 1; panel < panels; ++panel) {
#pragma omp simd
        for (int64_t word = 0; word < words; ++word) joined[word] |= flags[panel * words + word];
    }
    return joined;
}

// Starts each row of a tile from `start`, less the weights' zero points times the sum of the row's inputs.
void start_with_weight_zeros(tile::Tile &part, const uint32_t *start, const int8_t *zeros, uint32_t source_zero) {
    for (int row = 0; row < part.rows; ++row) {
        uint32_t total = -source_zero * uint32_t(4 * part.segments * part.depth), starts[kColumns] = {};
        for (int64_t segment = 0; segment < part.segments; ++segment)
            total += sum_of_bytes(part.left[segment * kRows + row] + part.left_offset, 4 * part.depth);
        for (int column = 0; column < part.columns; ++column) starts[column] = start[column] - zeros[column] * total;
        std::memcpy(part.result + row * kColumns, starts, sizeof starts);
    }
    part.start = part.result, part.start_stride = kColumns;
}

// Asks for the lines that finishing a block will touch, which then arrive while its sums are made.
void fetch_ends(const Layer &layer, char *const *arguments, int64_t row, int64_t rows, int64_t column,
                int64_t columns) {
    const auto fetch = [&](int argument, Type type, int64_t stride) {
        const char *start = arguments[argument] + (row * stride + column) * size_of(type);
        for (int64_t each = 0; each < rows; ++each)
            for (int64_t at = 0; at < columns * size_of(type); at += 64)
                __builtin_prefetch(start + each * stride * size_of(type) + at);
    };
    fetch(kResult, layer.last().result_type, layer.shape.result_stride);
    if (layer.head.residual != kNone)
        fetch(layer.head.residual, layer.head.residual_type, layer.shape.groups * layer.shape.outputs);
}

}  // namespace

template <int Lanes>
int64_t convolution_scratch(const Layer &layer, int threads) noexcept {
    if constexpr (Lanes == 16)
        if (suits_amx(layer)) return amx_scratch(layer, threads);
    const Blocking blocking(layer.shape, threads);
    return blocking.zeros_bytes + threads * thread_bytes(layer.shape, blocking);
}

template <int Lanes>
void convolve(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept {
    if constexpr (Lanes == 16)
        if (suits_amx(layer)) return convolve_on_amx(layer, arguments, scratch, threads);
    const panels::Layer &shape = layer.shape;
    const Blocking blocking(shape, threads);
    const int64_t items = blocking.row_blocks * blocking.column_blocks, words = words_of(shape);
    const int64_t panels_in_group = divide_up(shape.outputs, kPanel), panel_stride = words * kPanel;
    const auto first_panel = [&](int64_t block) {
        return block / blocking.blocks_in_group * panels_in_group +
               block % blocking.blocks_in_group * blocking.block_width / kPanel;
    };
    const auto *weights = reinterpret_cast<const float *>(arguments[kWeights]);
    const auto *weight_sums = reinterpret_cast<const uint32_t *>(arguments[kSurvey]);
    const uint32_t source_zero = layer.is_bfloat ? 0 : uint8_t(*arguments[kSourceZero]);
    std::memset(scratch, source_zero, blocking.zeros_bytes);
    const double work = double(shape.rows() + 8) * words * shape.groups * panels_in_group * kPanel;
    team::share_and_help(items, int64_t(std::min(work / 2, 1e15)), threads, [&](int thread, auto next) {
        char *own = scratch + blocking.zeros_bytes + thread * thread_bytes(shape, blocking);
        const float **table = reinterpret_cast<const float **>(own);
        float *sums = reinterpret_cast<float *>(own + blocking.table_bytes);
        uint8_t *joined_flags = reinterpret_cast<uint8_t *>(own + blocking.table_bytes + kSumsBytes);
        int64_t listed = -1;
        for (int64_t item; (item = next()) >= 0;) {
            const auto [row_block, column_block] = blocking.locate(item);
            const int64_t next_column_block = blocking.locate(std::min(item + 1, items - 1)).column;
            const int64_t first = blocking.first_row(row_block);
            const int64_t rows = std::min(blocking.first_row(row_block + 1), shape.rows()) - first;
            if (std::exchange(listed, row_block) != row_block)
                list_pointers(shape, blocking, reinterpret_cast<float *>(arguments[kSource]),
                              reinterpret_cast<float *>(scratch), first, rows, table);
            const int64_t group = column_block / blocking.blocks_in_group, panel = first_panel(column_block);
            const int64_t within = column_block % blocking.blocks_in_group * blocking.block_width;
            const int64_t column = group * shape.outputs + within;

            tile::Tile part;
            part.columns = int(std::min(blocking.block_width, shape.outputs - within));
            part.panels = weights + panel * panel_stride, part.panel_stride = panel_stride;
            part.segments = blocking.segments, part.depth = blocking.depth;
            part.left = table, part.left_offset = group * shape.inputs;
            const int64_t count = divide_up(part.columns, kPanel);
            const Multiply *by_rows = tiles_for(layer.is_bfloat, count);
            const uint8_t *flags = joined_flags;
            uint32_t start[kColumns] = {};
            if (!layer.is_bfloat) {
                for (int64_t k = 0; k < count * kPanel; ++k) start[k] = -source_zero * weight_sums[panel * kPanel + k];
                const auto *all =
                    reinterpret_cast<const uint8_t *>(weight_sums + shape.groups * panels_in_group * kPanel);
                flags = flags_of(all + panel * words, count, words, joined_flags);
            }
            const float *coming = weights + first_panel(next_column_block) * panel_stride;
            tile::Lookahead lookahead(coming == part.panels ? nullptr : coming, panel_stride, part.columns, rows);
            for (int64_t row = 0, done = 0; row < rows; part.left += blocking.segments * kRows) {
                part.rows = tile::next_rows(rows - row, kRows), part.result = sums + (row - done) * kColumns;
                part.start = reinterpret_cast<const float *>(start), part.start_stride = 0;
                if (layer.has_weight_zeros)
                    start_with_weight_zeros(part, start, reinterpret_cast<int8_t *>(arguments[kWeightZeros]) + column,
                                            source_zero);
                lookahead.assign(part);
                fetch_ends(layer, arguments, first + row, part.rows, column, part.columns);
                by_rows[part.rows - 1](part, flags);
                if ((row += part.rows) == rows || row - done >= kFinishedRows) {
                    finish<kLanes>(layer, arguments, {sums, kColumns, !layer.is_bfloat}, first + done, row - done,
                                   column, part.columns);
                    done = row;
                }
            }
        }
    });
}

template <int Lanes>
void survey(const int8_t *weights, int64_t panels, int64_t words, char *result, int threads) noexcept {
    uint8_t *const flags = reinterpret_cast<uint8_t *>(result + 4 * kPanel * panels);
    team::share(panels, 4 * kPanel * panels * words, threads, [&](int64_t first, int64_t last) {
        for (int64_t panel = first; panel < last; ++panel) {
            Words sums[kVectorsPerPanel] = {};
            for (int64_t word = panel * words; word < (panel + 1) * words; ++word) {
                Shorts overflows = {};
                UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
                    Shorts both;
                    std::memcpy(&both, weights + 4 * (word * kPanel + v * kLanes), sizeof both);
                    const Shorts pairs = (Shorts(UnsignedShorts(both) << 8) >> 8) + (both >> 8);
                    overflows |= (pairs > 128) | (pairs < -128);  // 128 times 255 still fits
                    sums[v] += Words((Bits(Words(pairs) << 16) >> 16) + (Bits(pairs) >> 16));
                }
                const auto either = [](Vec a, Vec b) { return Vec(Bits(a) | Bits(b)); };
                flags[word] = across_lanes(Bits(overflows) ? splat(1) : Vec{}, either) != 0;
            }
            std::memcpy(result + 4 * kPanel * panel, sums, sizeof sums);
        }
    });
}

template int64_t convolution_scratch<LANES>(const Layer &, int) noexcept;
template void convolve<LANES>(const Layer &, char *const *, char *, int) noexcept;
template void survey<LANES>(const int8_t *, int64_t, int64_t, char *, int) noexcept;

}  // namespace narrow

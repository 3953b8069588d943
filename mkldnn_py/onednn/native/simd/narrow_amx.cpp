// A convolution of narrow numbers on AMX, whose registers hold matrices of 16 by 16 words.
//
// Sixteen words of a panel are such a matrix as they lie.
#include <utility>

#include "../narrow.h"
#include "../team.h"
#include "amx_windows.h"

namespace narrow {
namespace {

constexpr int64_t kMatrixBytes = kSide * kLine;
constexpr int64_t kPanels = 4, kColumns = kPanels * kSide;  // whose sums are finished together
constexpr int64_t kSums = kStrip * kColumns;
constexpr int64_t kWindowBytes = 768 << 10;  // of a block of rows

struct Plan {
    int64_t strips, row_blocks, blocks_in_group, column_blocks, column_parts;
    int64_t shifts_bytes, thread_bytes;

    Plan(const Windows &windows, int threads) {
        const panels::Layer &shape = windows.shape;
        strips = divide_up(windows.rows, kStrip);
        blocks_in_group = divide_up(shape.outputs, kColumns), column_blocks = shape.groups * blocks_in_group;
        // Threads that share out the columns each read every window. Those that share out the rows read every weight.
        const bool splits_weights = shape.outputs * shape.taps() > 4 * windows.rows;
        column_parts = splits_weights ? std::min<int64_t>(threads, column_blocks) : 1;
        const int64_t most_strips = std::clamp<int64_t>(kWindowBytes / (kStrip * 4 * windows.depth), 1, kMostStrips);
        row_blocks = std::min(round_up(divide_up(strips, most_strips), divide_up(threads, column_parts)), strips);
        shifts_bytes = round_up(8 * windows.segments, kLine);
        thread_bytes = 2 * 4 * kSums + kPanels * kMatrixBytes + shifts_bytes + windows.room_for(most_strips * kStrip);
    }

    int64_t first_row(int64_t row_block) const { return row_block * strips / row_blocks * kStrip; }
};

// All eight registers are whole matrices while one of these lives.
struct Registers {
    Registers() {
        struct {
            uint8_t palette = 1, reserved[15] = {};
            uint16_t row_bytes[16] = {kLine, kLine, kLine, kLine, kLine, kLine, kLine, kLine};
            uint8_t rows[16] = {kSide, kSide, kSide, kSide, kSide, kSide, kSide, kSide};
        } shapes;
        asm volatile("ldtilecfg %0" ::"m"(shapes));
    }
    ~Registers() { asm volatile("tilerelease"); }
};

template <int Register>
ALWAYS_INLINE void load_matrix(const void *from, int64_t pitch) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Register) : "memory");
}

// With a hint that leaves the first cache to the windows.
template <int Register>
ALWAYS_INLINE void load_weights(const void *from) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(kLine), "i"(Register) : "memory");
}

template <int Register>
ALWAYS_INLINE void store_sums(float *to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(4 * kColumns), "i"(Register) : "memory");
}

template <int Sums, int Left, int Right>
ALWAYS_INLINE void add_product(bool is_bfloat) {
    if (is_bfloat)
        asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
    else
        asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
}

struct Factors {
    const char *windows;
    const int64_t *shifts;  // of each segment, in bytes
    int64_t segments, depth, pitch;
    const char *panels, *last_words;  // the last words of each panel, filled up to a matrix with zeros
    const uint32_t *start;
    bool is_bfloat;
};

// Multiplies 16 or 32 windows by one panel or two. The sums stay in the first four registers.
template <bool TwoHigh, bool TwoWide>
void multiply(const Factors &given) {
    auto [windows, shifts, segments, depth, pitch, panels, last_words, start, is_bfloat] = given;
    load_matrix<0>(start, 0);
    if (TwoWide) load_matrix<1>(start + kSide, 0);
    if (TwoHigh) load_matrix<2>(start, 0);
    if (TwoHigh && TwoWide) load_matrix<3>(start + kSide, 0);
    for (int64_t segment = 0; segment < segments; ++segment)
        for (int64_t word = 0; word < depth; word += kSide, panels += kMatrixBytes) {
            const bool is_whole = word + kSide <= depth;
            const char *left = windows + shifts[segment] + 4 * word, *right = is_whole ? panels : last_words;
            const char *further_right = right + (is_whole ? segments * depth : kSide) * kLine;
            load_matrix<4>(left, pitch), load_weights<6>(right), add_product<0, 4, 6>(is_bfloat);
            if (TwoWide) load_weights<7>(further_right), add_product<1, 4, 7>(is_bfloat);
            if (TwoHigh) load_matrix<5>(left + kSide * pitch, pitch), add_product<2, 5, 6>(is_bfloat);
            if (TwoHigh && TwoWide) add_product<3, 5, 7>(is_bfloat);
        }
}

constexpr decltype(&multiply<true, true>) kBySize[2][2] = {{multiply<false, false>, multiply<false, true>},
                                                           {multiply<true, false>, multiply<true, true>}};

ALWAYS_INLINE void store_all_sums(float *sums, bool two_high, bool two_wide) {
    store_sums<0>(sums);
    if (two_wide) store_sums<1>(sums + kSide);
    if (two_high) store_sums<2>(sums + kSide * kColumns);
    if (two_high && two_wide) store_sums<3>(sums + kSide * kColumns + kSide);
}

struct Unfinished {
    float *sums;
    int64_t row, rows, column, columns;
};

// The sum of each window's bytes, less their zero point.
void add_up_windows(const Factors &factors, int64_t rows, uint32_t source_zero, uint32_t *totals) {
    for (int64_t row = 0; row < rows; ++row) {
        totals[row] = -source_zero * uint32_t(4 * factors.segments * factors.depth);
        for (int64_t segment = 0; segment < factors.segments; ++segment)
            totals[row] +=
                sum_of_bytes(factors.windows + row * factors.pitch + factors.shifts[segment], 4 * factors.depth);
    }
}

void take_off_weight_zeros(float *sums, const int8_t *zeros, const uint32_t *totals, int64_t rows, int64_t columns) {
    each_vector(columns, [&](int64_t at, int64_t lanes) {
        const Words zero = Words(_mm512_cvtepi8_epi32(__m128i(load_narrow<LaneBytes>(zeros + at, lanes))));
        for (int64_t row = 0; row < rows; ++row)
            store(sums + row * kColumns + at, Vec(Words(load(sums + row * kColumns + at)) - zero * totals[row]));
    });
}

}  // namespace

int64_t amx_scratch(const Layer &layer, int threads) noexcept {
    return threads * Plan(Windows(layer.shape), threads).thread_bytes;
}

void convolve_on_amx(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept {
    const panels::Layer &shape = layer.shape;
    const Windows windows(shape);
    const Plan plan(windows, threads);
    const int64_t items = plan.row_blocks * plan.column_blocks, words = shape.taps() * shape.inputs,
                  panel_bytes = words * kLine;
    const int64_t panels_in_group = divide_up(shape.outputs, kSide), spare_words = -words & (kSide - 1);
    const auto first_panel = [&](int64_t block) {
        return block / plan.blocks_in_group * panels_in_group + block % plan.blocks_in_group * kPanels;
    };
    const char *const weights = arguments[kWeights];
    const auto *weight_sums = reinterpret_cast<const uint32_t *>(arguments[kSurvey]);
    const uint32_t source_zero = layer.is_bfloat ? 0 : uint8_t(*arguments[kSourceZero]);
    const double work = double(shape.rows() + kStrip) * words * shape.groups * panels_in_group;
    team::share_and_help(items, int64_t(std::min(work, 1e15)), threads, [&](int thread, auto next) {
        const Registers registers;
        float *const both_sums = reinterpret_cast<float *>(scratch + thread * plan.thread_bytes);
        char *const last_words = reinterpret_cast<char *>(both_sums + 2 * kSums);
        int64_t *const shifts = reinterpret_cast<int64_t *>(last_words + kPanels * kMatrixBytes);
        char *const room = reinterpret_cast<char *>(shifts) + plan.shifts_bytes;
        for (int64_t each = 0; each < windows.segments; ++each) shifts[each] = windows.shift_of(each) * windows.pitch;
        Factors block = {nullptr, shifts,  windows.segments, windows.depth,  windows.pitch,
                         nullptr, nullptr, nullptr,          layer.is_bfloat};
        uint32_t totals[kMostStrips * kStrip];
        int64_t gathered = -1;
        Unfinished last = {};
        // The vector units finish one strip while the matrix unit is busy with the next.
        const auto finish_last = [&](int64_t most_rows) {
            const int64_t rows = std::min(last.rows, most_rows);
            if (rows)
                windows.each_run(last.row, rows, [&](int64_t done, int64_t result_row, int64_t length) {
                    finish<kLanes>(layer, arguments, {last.sums + done * kColumns, kColumns, !layer.is_bfloat},
                                   result_row, length, last.column, last.columns);
                });
            last.sums += rows * kColumns, last.row += rows, last.rows -= rows;
        };
        float *sums = both_sums, *other_sums = both_sums + kSums;
        for (int64_t item; (item = next()) >= 0;) {
            const auto [row_block, column_block] =
                team::locate(item, plan.row_blocks, plan.column_blocks, plan.column_parts);
            const int64_t first = plan.first_row(row_block);
            const int64_t rows = std::min(plan.first_row(row_block + 1), windows.rows) - first;
            const int64_t group = column_block / plan.blocks_in_group, panel = first_panel(column_block);
            const int64_t within = column_block % plan.blocks_in_group * kColumns,
                          column = group * shape.outputs + within;
            const int64_t columns = std::min(kColumns, shape.outputs - within), count = divide_up(columns, kSide);
            if (const int64_t wanted = row_block * shape.groups + group; std::exchange(gathered, wanted) != wanted) {
                block.windows = windows.gather(reinterpret_cast<float *>(arguments[kSource]) + group * shape.inputs,
                                               Vec(Words{} + source_zero * 0x01010101), first, rows, room);
                if (layer.has_weight_zeros) add_up_windows(block, rows, source_zero, totals);
            }
            alignas(kLine) uint32_t start[kColumns] = {};
            for (int64_t k = 0; !layer.is_bfloat && k < count * kSide; ++k)
                start[k] = -source_zero * weight_sums[panel * kSide + k];
            for (int64_t each = 0, used = (kSide - spare_words) * kLine; spare_words && each < count; ++each) {
                std::memcpy(last_words + each * kMatrixBytes, weights + (panel + each + 1) * panel_bytes - used, used);
                std::memset(last_words + each * kMatrixBytes + used, 0, kMatrixBytes - used);
            }
            for (int64_t row = 0; row < rows; row += kStrip) {
                const int64_t height = std::min(kStrip, rows - row);
                // No matrix may reach past the source, so the last one starts early.
                const int64_t early = windows.way == Windows::kInPlace ? -height & (kSide - 1) : 0;
                for (int64_t each = 0; each < count; each += 2) {
                    Factors part = block;
                    part.windows += (row - early) * windows.pitch, part.panels = weights + (panel + each) * panel_bytes;
                    part.last_words = last_words + each * kMatrixBytes, part.start = start + each * kSide;
                    kBySize[height > kSide][each + 1 < count](part);
                    finish_last(each + 2 < count ? kSide : kStrip);
                    store_all_sums(sums + each * kSide, height > kSide, each + 1 < count);
                }
                float *const fresh = sums + early * kColumns;
                if (layer.has_weight_zeros)
                    take_off_weight_zeros(fresh, reinterpret_cast<int8_t *>(arguments[kWeightZeros]) + column,
                                          totals + row, height, columns);
                last = {fresh, first + row, height, column, columns};
                std::swap(sums, other_sums);
            }
        }
        finish_last(kStrip);
    });
}

}  // namespace narrow

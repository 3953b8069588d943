// A convolution of narrow numbers on AMX, whose registers hold matrices of 16 by 16 words.
//
// Sixteen words of a panel are such a matrix as they lie. The windows of the source are first copied into rows.
#include <utility>

#include "../narrow.h"
#include "../team.h"
#include "narrow_vector.h"

namespace narrow {
namespace {

constexpr int64_t kSide = 16, kLine = 64, kMatrixBytes = kSide * kLine;
constexpr int64_t kRows = 2 * kSide, kPanels = 4, kColumns = kPanels * kSide;  // whose sums are finished together
constexpr int64_t kWindowBytes = 512 << 10, kMostRows = 8 * kRows;             // of a block of rows

struct Plan {
    int64_t words, pitch;  // of a window, and the bytes from one to the next: an odd number of lines, for the caches
    int64_t strips, row_blocks, blocks_in_group, column_blocks, column_parts;
    int64_t thread_bytes;

    Plan(const panels::Layer &shape, int threads) {
        words = shape.taps() * shape.inputs, pitch = (divide_up(words, kSide) | 1) * kLine;
        strips = divide_up(shape.rows(), kRows);
        blocks_in_group = divide_up(shape.outputs, kColumns), column_blocks = shape.groups * blocks_in_group;
        // Threads that share out the columns each copy every window. Those that share out the rows read every weight.
        column_parts = shape.outputs > shape.rows() ? std::min<int64_t>(threads, column_blocks) : 1;
        const int64_t most_strips = std::clamp(kWindowBytes / (kRows * pitch), int64_t(1), kMostRows / kRows);
        row_blocks = std::min(round_up(divide_up(strips, most_strips), divide_up(threads, column_parts)), strips);
        thread_bytes = 4 * kRows * kColumns + kPanels * kMatrixBytes + most_strips * kRows * pitch;
    }

    int64_t first_row(int64_t row_block) const { return row_block * strips / row_blocks * kRows; }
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

// Lines that are fetched into the second cache, a few with each step.
struct Coming {
    const char *next, *end;
    int64_t lines;

    ALWAYS_INLINE void fetch() {
        for (int64_t line = 0; line < lines && next < end; ++line, next += kLine) __builtin_prefetch(next, 0, 2);
    }
};

struct Factors {
    const char *windows, *panels, *last_words;  // the last words of each panel, filled up to a matrix with zeros
    const uint32_t *start;
    int64_t words, pitch;
    bool is_bfloat;
};

// Multiplies 16 or 32 windows by one panel or two.
template <bool TwoHigh, bool TwoWide>
void multiply(const Factors &given, Coming &all_coming, float *sums) {
    const auto [windows, panels, last_words, start, words, pitch, is_bfloat] = given;
    Coming coming = all_coming;
    load_matrix<0>(start, 0);
    if (TwoWide) load_matrix<1>(start + kSide, 0);
    if (TwoHigh) load_matrix<2>(start, 0);
    if (TwoHigh && TwoWide) load_matrix<3>(start + kSide, 0);
    for (int64_t word = 0; word < words; word += kSide) {
        const bool is_whole = word + kSide <= words;
        const char *left = windows + 4 * word, *right = is_whole ? panels + word * kLine : last_words;
        load_matrix<4>(left, pitch), load_matrix<6>(right, kLine), add_product<0, 4, 6>(is_bfloat);
        if (TwoWide)
            load_matrix<7>(right + (is_whole ? words : kSide) * kLine, kLine), add_product<1, 4, 7>(is_bfloat);
        if (TwoHigh) load_matrix<5>(left + kSide * pitch, pitch), add_product<2, 5, 6>(is_bfloat);
        if (TwoHigh && TwoWide) add_product<3, 5, 7>(is_bfloat);
        coming.fetch();
    }
    store_sums<0>(sums);
    if (TwoWide) store_sums<1>(sums + kSide);
    if (TwoHigh) store_sums<2>(sums + kSide * kColumns);
    if (TwoHigh && TwoWide) store_sums<3>(sums + kSide * kColumns + kSide);
    all_coming = coming;
}

constexpr decltype(&multiply<true, true>) kBySize[2][2] = {{multiply<false, false>, multiply<false, true>},
                                                           {multiply<true, false>, multiply<true, true>}};

ALWAYS_INLINE float *append(float *to, const float *from, int64_t words) {
    each_vector(words, [&](int64_t at, int64_t lanes) { store(to + at, load(from + at, lanes), lanes); });
    return to + words;
}

ALWAYS_INLINE float *append(float *to, Vec value, int64_t words) {
    each_vector(words, [&](int64_t at, int64_t lanes) { store(to + at, value, lanes); });
    return to + words;
}

// Copies the window of each of some rows, with `padding` beyond the source and zeros up to a whole line.
void copy_windows(const panels::Layer &shape, const float *source, Vec padding, int64_t first, int64_t rows,
                  char *windows, int64_t pitch) {
    const auto [depth, height, width] = shape.axes;
    const int64_t inputs = shape.inputs, stride = shape.source_stride, spare = -shape.taps() * inputs & (kSide - 1);
    const bool taps_adjoin = width.dilation == 1 && stride == inputs;
    int64_t x = first % width.result, y = first / width.result % height.result;
    int64_t z = first / width.result / height.result % depth.result;
    int64_t n = first / width.result / height.result / depth.result;
    for (int64_t row = 0; row < rows; ++row) {
        float *to = reinterpret_cast<float *>(windows + row * pitch);
        const int64_t left = x * width.stride - width.before;
        const bool is_one_run = taps_adjoin && left >= 0 && left + width.kernel <= width.size;
        for (int64_t d = 0, at_z = z * depth.stride - depth.before; d < depth.kernel; ++d, at_z += depth.dilation)
            for (int64_t h = 0, at_y = y * height.stride - height.before; h < height.kernel; ++h, at_y += height.dilation) {
                if (uint64_t(at_z) >= uint64_t(depth.size) || uint64_t(at_y) >= uint64_t(height.size)) {
                    to = append(to, padding, width.kernel * inputs);
                    continue;
                }
                const float *line = source + ((n * depth.size + at_z) * height.size + at_y) * width.size * stride;
                if (is_one_run) {
                    to = append(to, line + left * stride, width.kernel * inputs);
                    continue;
                }
                for (int64_t w = 0, at_x = left; w < width.kernel; ++w, at_x += width.dilation)
                    to = uint64_t(at_x) < uint64_t(width.size) ? append(to, line + at_x * stride, inputs)
                                                               : append(to, padding, inputs);
            }
        append(to, Vec{}, spare);
        if (++x == width.result && (x = 0, ++y == height.result) && (y = 0, ++z == depth.result)) z = 0, ++n;
    }
}

// The sum of each window's bytes, less their zero point.
void add_up_windows(const char *windows, const Plan &plan, int64_t rows, uint32_t source_zero, uint32_t *totals) {
    for (int64_t row = 0; row < rows; ++row)
        totals[row] = sum_of_bytes(windows + row * plan.pitch, 4 * plan.words) - source_zero * uint32_t(4 * plan.words);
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
    return threads * Plan(layer.shape, threads).thread_bytes;
}

void convolve_on_amx(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept {
    const panels::Layer &shape = layer.shape;
    const Plan plan(shape, threads);
    const int64_t items = plan.row_blocks * plan.column_blocks, words = plan.words, panel_bytes = words * kLine;
    const int64_t panels_in_group = divide_up(shape.outputs, kSide), spare_words = -words & (kSide - 1);
    const auto first_panel = [&](int64_t block) {
        return block / plan.blocks_in_group * panels_in_group + block % plan.blocks_in_group * kPanels;
    };
    const char *const weights = arguments[kWeights], *const weights_end = weights + first_panel(plan.column_blocks) * panel_bytes;
    const auto *weight_sums = reinterpret_cast<const uint32_t *>(arguments[kSurvey]);
    const uint32_t source_zero = layer.is_bfloat ? 0 : uint8_t(*arguments[kSourceZero]);
    const double work = double(shape.rows() + kRows) * words * shape.groups * panels_in_group;
    team::share_and_help(items, int64_t(std::min(work, 1e15)), threads, [&](int thread, auto next) {
        const Registers registers;
        float *const sums = reinterpret_cast<float *>(scratch + thread * plan.thread_bytes);
        char *const last_words = reinterpret_cast<char *>(sums + kRows * kColumns);
        char *const windows = last_words + kPanels * kMatrixBytes;
        uint32_t totals[kMostRows];
        int64_t copied = -1;
        for (int64_t item; (item = next()) >= 0;) {
            const auto [row_block, column_block] = team::locate(item, plan.row_blocks, plan.column_blocks, plan.column_parts);
            const int64_t first = plan.first_row(row_block);
            const int64_t rows = std::min(plan.first_row(row_block + 1), shape.rows()) - first;
            const int64_t group = column_block / plan.blocks_in_group, panel = first_panel(column_block);
            const int64_t within = column_block % plan.blocks_in_group * kColumns, column = group * shape.outputs + within;
            const int64_t columns = std::min(kColumns, shape.outputs - within), count = divide_up(columns, kSide);
            if (const int64_t wanted = row_block * shape.groups + group; std::exchange(copied, wanted) != wanted) {
                copy_windows(shape, reinterpret_cast<float *>(arguments[kSource]) + group * shape.inputs,
                             Vec(Words{} + source_zero * 0x01010101), first, rows, windows, plan.pitch);
                if (layer.has_weight_zeros) add_up_windows(windows, plan, rows, source_zero, totals);
            }
            alignas(kLine) uint32_t start[kColumns] = {};
            for (int64_t k = 0; !layer.is_bfloat && k < count * kSide; ++k)
                start[k] = -source_zero * weight_sums[panel * kSide + k];
            for (int64_t each = 0, used = (kSide - spare_words) * kLine; spare_words && each < count; ++each) {
                std::memcpy(last_words + each * kMatrixBytes, weights + (panel + each + 1) * panel_bytes - used, used);
                std::memset(last_words + each * kMatrixBytes + used, 0, kMatrixBytes - used);
            }
            const char *const following = weights + (panel + count) * panel_bytes;
            Coming coming = {following, following + std::min(kPanels * panel_bytes, weights_end - following),
                             divide_up(2 * kSide, divide_up(rows, kRows))};
            for (int64_t row = 0; row < rows; row += kRows) {
                const int64_t height = std::min(kRows, rows - row);
                fetch_ends(layer, arguments, first + row, height, column, columns);
                for (int64_t each = 0; each < count; each += 2)
                    kBySize[height > kSide][each + 1 < count](
                        {windows + row * plan.pitch, weights + (panel + each) * panel_bytes,
                         last_words + each * kMatrixBytes, start + each * kSide, words, plan.pitch, layer.is_bfloat},
                        coming, sums + each * kSide);
                if (layer.has_weight_zeros)
                    take_off_weight_zeros(sums, reinterpret_cast<int8_t *>(arguments[kWeightZeros]) + column,
                                          totals + row, height, columns);
                finish<kLanes>(layer, arguments, {sums, kColumns, !layer.is_bfloat}, first + row, height, column, columns);
            }
        }
    });
}

}  // namespace narrow

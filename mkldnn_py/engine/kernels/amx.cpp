// It is compiled for AVX-512 alone.
#include "amx.h"

#include "../isa/cpu.h"
#include "amx_registers.h"

BEGIN_KERNELS
namespace {

constexpr int64_t kSide = kAmxSide, kColumns = kMostTileColumns;

// With a hint that leaves the first cache to the windows.
template <int Register>
ALWAYS_INLINE void load_weights(const void *from) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(kLineBytes), "i"(Register) : "memory");
}

template <int Register>
ALWAYS_INLINE void store_sums(float *to) {
    store_matrix<Register>(to, 4 * kColumns);
}

template <int Sums, int Left, int Right>
ALWAYS_INLINE void add_product(bool is_bfloat) {
    if (is_bfloat) {
        asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
    } else {
        asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
    }
}

void begin() {
    static constexpr AmxShapes kShapes;
    asm volatile("ldtilecfg %0" ::"m"(kShapes));
}

// Calls visit(position, done, count) for each part of some rows that lies on one line of the grid.
template <class Visit>
ALWAYS_INLINE void each_line(const Grid &grid, int64_t first, int64_t total, Visit visit) {
    Position at = grid.at(first);
    for (int64_t done = 0, count; done < total; done += count) {
        count = std::min(total - done, grid.width - at.x);
        visit(at, done, count);
        grid.advance(at, count);
    }
}

// Copies what so many adjoining `taps`, from `tap` on, read for `count` positions along a line.
void copy_taps(const Geometry &geometry, const float *source, Vec padding, Position at, Position tap, int64_t taps,
               int64_t count, float *to, int64_t step) {
    const Axis width = geometry.width;
    const int64_t inputs = geometry.inputs, stride = geometry.source_stride;
    const int64_t z = geometry.depth.origin(at.z) + tap.z * geometry.depth.dilation;
    const int64_t y = geometry.height.origin(at.y) + tap.y * geometry.height.dilation;
    const bool has_line =
        at.sample < geometry.batch && is_within(z, geometry.depth.size) && is_within(y, geometry.height.size);
    const float *line = has_line ? source + geometry.source_grid().index_of({at.sample, z, y, 0}) * stride : source;
    const int64_t size = has_line ? width.size : 0;
    for (int64_t x = width.origin(at.x) + tap.x * width.dilation; count--; x += width.stride, to += step) {
        const int64_t at_once = x >= 0 && x + taps <= size ? taps : 1;
        for (int64_t w = 0; w < taps; w += at_once) {
            const bool is_inside = is_within(x + w, size);
            each_vector(at_once * inputs, [&](int64_t k, int64_t lanes) INLINED {
                store(to + w * inputs + k, is_inside ? load(line + (x + w) * stride + k, lanes) : padding, lanes);
            });
        }
    }
}

void gather(const Geometry &geometry, const AmxWindows &windows, const float *source, uint32_t word, Range rows,
            char *room) {
    const Vec padding = Vec(Words{} + word);
    const int64_t step = windows.pitch / 4;
    const Grid kernel{geometry.depth.kernel, geometry.height.kernel, geometry.width.kernel};
    const bool taps_adjoin = geometry.width.dilation == 1 && geometry.source_stride == geometry.inputs;
    const int64_t taps = taps_adjoin ? kernel.width : 1;
    each_line(windows.grid, rows.first, rows.size() + windows.reach, [&](Position at, int64_t done, int64_t count) {
        float *to = reinterpret_cast<float *>(room) + done * step;
        if (windows.way == AmxWindows::kShifted)
            return copy_taps(geometry, source, padding, at, {}, 1, count, to, step);
        for (int64_t row = 0; windows.depth % kSide && row < count; ++row) {
            store(to + row * step + windows.depth / kSide * kSide, Vec{});
        }
        for (Position tap{}; tap.sample == 0; kernel.advance(tap, taps), to += taps * geometry.inputs) {
            copy_taps(geometry, source, padding, at, tap, taps, count, to, step);
        }
    });
}

// Multiplies 16 or 32 windows by one panel or two, from `panel` on. The sums stay in the first four registers.
template <bool TwoHigh, bool TwoWide>
void multiply_matrices(const AmxWork &work, const char *rows, int64_t panel) {
    const int64_t segments = work.windows.segments, depth = work.windows.depth, pitch = work.windows.pitch;
    const bool is_bfloat = work.is_bfloat;
    const int64_t *const shifts = work.shifts;
    const char *const last_words = work.last_words + panel * kAmxMatrixBytes;
    const char *weights = work.panels + panel * segments * depth * kLineBytes;
    const uint32_t *start = work.start + panel * kSide;
    load_matrix<0>(start, 0);
    if (TwoWide) load_matrix<1>(start + kSide, 0);
    if (TwoHigh) load_matrix<2>(start, 0);
    if (TwoHigh && TwoWide) load_matrix<3>(start + kSide, 0);
    for (int64_t segment = 0; segment < segments; ++segment) {
        for (int64_t word = 0; word < depth; word += kSide, weights += kAmxMatrixBytes) {
            const bool is_whole = word + kSide <= depth;
            const char *left = rows + shifts[segment] + 4 * word;
            const char *right = is_whole ? weights : last_words;
            load_matrix<4>(left, pitch);
            load_weights<6>(right);
            add_product<0, 4, 6>(is_bfloat);
            if (TwoWide) load_weights<7>(right + (is_whole ? segments * depth : kSide) * kLineBytes);
            if (TwoWide) add_product<1, 4, 7>(is_bfloat);
            if (TwoHigh) load_matrix<5>(left + kSide * pitch, pitch);
            if (TwoHigh) add_product<2, 5, 6>(is_bfloat);
            if (TwoHigh && TwoWide) add_product<3, 5, 7>(is_bfloat);
        }
    }
}

// Finishes some rows of the strip before. Those of the grid that are no result are left out.
void finish_rows(AmxWork &work, int64_t most_rows) {
    Block &block = work.unfinished.block;
    const int64_t rows = std::min(block.rows, most_rows);
    const auto finish = [&](int64_t done, int64_t row, int64_t count) {
        const Sums sums{work.unfinished.start + done * kColumns, kColumns, !work.is_bfloat};
        work.kernels.finish(work.output, sums, {row, count, block.column, block.columns});
    };
    if (!rows) return;
    const Grid results = work.geometry.result_grid();
    if (work.windows.rows == work.geometry.rows()) {
        finish(0, block.row, rows);
    } else {
        each_line(work.windows.grid, block.row, rows, [&](Position at, int64_t done, int64_t count) {
            if (at.z >= results.depth || at.y >= results.height || at.x >= results.width) return;
            finish(done, results.index_of(at), std::min(count, results.width - at.x));
        });
    }
    work.unfinished.start += rows * kColumns;
    block.row += rows;
    block.rows -= rows;
}

void take_off_weight_zeros(const AmxSums &sums, const int8_t *zeros, const uint32_t *totals) {
    each_vector(sums.block.columns, [&](int64_t at, int64_t lanes) {
        const Words bytes = load_widened(reinterpret_cast<const uint8_t *>(zeros) + at, lanes);
        const Words zero = Words(Ints(bytes << 24) >> 24);
        for (int64_t row = 0; row < sums.block.rows; ++row) {
            float *sum = sums.start + row * kColumns + at;
            store(sum, Vec(Words(load(sum)) - zero * totals[row]));
        }
    });
}

// Fills up the last words of each panel to a matrix, with zeros.
void copy_last_words(const AmxWork &work, int64_t panels) {
    const int64_t words = work.windows.segments * work.windows.depth;
    const int64_t used = words % kSide * kLineBytes;
    for (int64_t panel = 0; used && panel < panels; ++panel) {
        char *to = work.last_words + panel * kAmxMatrixBytes;
        std::memcpy(to, work.panels + (panel + 1) * words * kLineBytes - used, used);
        std::memset(to + used, 0, kAmxMatrixBytes - used);
    }
}

void multiply(AmxWork &work, const Block &block) {
    const int64_t panels = divide_up(block.columns, kSide);
    copy_last_words(work, panels);
    for (int64_t row = 0; row < block.rows; row += kAmxStrip) {
        const int64_t height = std::min(kAmxStrip, block.rows - row);
        const bool two_high = height > kSide;
        // No matrix may reach past the source, so the last one starts early.
        const int64_t early = work.windows.way == AmxWindows::kInPlace ? round_up(height, kSide) - height : 0;
        for (int64_t panel = 0; panel < panels; panel += 2) {
            const bool two_wide = panel + 1 < panels;
            const auto run = two_high ? (two_wide ? multiply_matrices<true, true> : multiply_matrices<true, false>)
                                      : (two_wide ? multiply_matrices<false, true> : multiply_matrices<false, false>);
            run(work, work.rows + (row - early) * work.windows.pitch, panel);
            finish_rows(work, panel + 2 < panels ? kSide : kAmxStrip);
            float *sums = work.sums + panel * kSide;
            store_sums<0>(sums);
            if (two_wide) store_sums<1>(sums + kSide);
            if (two_high) store_sums<2>(sums + kSide * kColumns);
            if (two_high && two_wide) store_sums<3>(sums + kSide * kColumns + kSide);
        }
        work.unfinished = {work.sums + early * kColumns, {block.row + row, height, block.column, block.columns}};
        if (work.weight_zeros) take_off_weight_zeros(work.unfinished, work.weight_zeros, work.totals + row);
        std::swap(work.sums, work.other_sums);
    }
}

void end(AmxWork &work) {
    finish_rows(work, kAmxStrip);
    asm volatile("tilerelease");
}

}  // namespace

const AmxKernels kAmx = {begin, gather, multiply, end, multiply_blocked_on_amx};

END_KERNELS

// What a product of two activations needs beside its tiles: packing, and the softmax of attention.
#include "functions.h"

BEGIN_KERNELS
namespace {

void transpose_four(const float *from, int64_t stride, float *panel) {
    FourFloats rows[4];
    UNROLLED for (int k = 0; k < 4; ++k) rows[k] = read_vector<FourFloats>(from + k * stride);
    UNROLLED for (int round = 0; round < 2; ++round) {
        const FourFloats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
        rows[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
        rows[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
        rows[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
        rows[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
    }
    UNROLLED for (int k = 0; k < 4; ++k) write_vector(panel + k * kPanel, rows[k]);
}

void pack_panel(const Matrix matrix, int64_t depth, int64_t width, float *panel) {
    int64_t row = 0;
    for (; matrix.column_stride == 1 && row < depth; ++row) {
        const float *from = matrix.start + row * matrix.row_stride;
        UNROLLED for (int64_t at = 0; at < kPanel; at += kLanes) {
            store(panel + row * kPanel + at, load(from + at, std::max<int64_t>(width - at, 0)));
        }
    }
    const int64_t in_fours = matrix.row_stride == 1 ? width / 4 * 4 : 0;
    const auto copy_singly = [&](int64_t row, int64_t first) {
        for (int64_t column = first; column < kPanel; ++column) {
            const float *from = matrix.start + row * matrix.row_stride + column * matrix.column_stride;
            panel[row * kPanel + column] = column < width ? *from : 0;
        }
    };
    for (; row + 4 <= depth; row += 4) {
        for (int64_t column = 0; column < in_fours; column += 4) {
            const float *from = matrix.start + column * matrix.column_stride + row;
            transpose_four(from, matrix.column_stride, panel + row * kPanel + column);
        }
        for (int k = 0; in_fours < kPanel && k < 4; ++k) copy_singly(row + k, in_fours);
    }
    for (; row < depth; ++row) copy_singly(row, 0);
}

void pack(const Matrix &matrix, int64_t depth, int64_t columns, float *panels) {
    for (int64_t first = 0; first < columns; first += kPanel) {
        const Matrix part{matrix.start + first * matrix.column_stride, matrix.row_stride, matrix.column_stride};
        pack_panel(part, depth, std::min<int64_t>(kPanel, columns - first), panels + first * depth);
    }
}

// Scales and masks the scores, and fills their last vector with minus infinity. Returns the largest.
float mask_scores(const AttentionOptions &options, float *scores, int64_t length, const float *mask) {
    static constexpr float kZeros[kLanes] = {};
    Vec largest = splat(-kInfinity);
    each_vector(length, [&](int64_t at, int64_t lanes) INLINED {
        Vec scaled = load(scores + at, lanes) * options.scale;
        if (options.cap != 0) scaled = hyperbolic_tangent(scaled / options.cap) * options.cap;
        const Vec given = load(mask ? mask + at : kZeros, lanes, -kInfinity);
        const Vec masked = options.mask_replaces ? (given == 0 ? scaled : given) : scaled + given;
        store(scores + at, masked);
        largest = at_least(largest, masked);
    });
    return across_lanes<Above>(largest);
}

// The same where there is no mask, and the scale can wait.
float pad_scores(float *scores, int64_t length) {
    Vec even = splat(-kInfinity), odd = even;
    each_vector(length, [&](int64_t at, int64_t lanes) INLINED {
        const Vec value = load(scores + at, lanes, -kInfinity);
        if (lanes < kLanes) store(scores + at, value);
        const Vec larger = at_least(odd, value);
        odd = even;
        even = larger;
    });
    return across_lanes<Above>(at_least(even, odd));
}

float to_probabilities(const AttentionOptions &options, float *scores, int64_t length, const float *mask) {
    constexpr int64_t kRun = 4096;  // summed in floats; the runs are added up in a double
    const bool scales_late = !mask && options.scale > 0 && options.cap == 0;
    const float largest = scales_late ? pad_scores(scores, length) : mask_scores(options, scores, length, mask);
    const bool is_empty = largest == -kInfinity && options.zeroes_masked_rows;
    const float shift = is_empty ? 0 : largest;
    const float factor = (scales_late ? options.scale : 1) * kLog2E;
    double total = 0;
    for (int64_t first = 0; first < length; first += kRun) {
        Vec sums{};
        for (int64_t at = first, end = std::min(first + kRun, length); at < end; at += kLanes) {
            const Vec exponent = (load(scores + at) - shift) * factor;
            const Vec power = exponent < -126.f ? Vec{} : binary_exponential(at_least(exponent, splat(-126)));
            store(scores + at, power);
            sums += power;
        }
        total += across_lanes<Plus>(sums);
    }
    if (!(total != total ? options.zeroes_nan_rows : is_empty)) return 1 / float(total);
    std::memset(scores, 0, 4 * length);
    return 0;
}

}  // namespace

void add_matrices(Kernels &kernels) {
    kernels.pack = pack;
    kernels.to_probabilities = to_probabilities;
}

END_KERNELS

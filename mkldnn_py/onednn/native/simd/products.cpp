#include "../products.h"

#include <utility>

#include "../team.h"
#include "functions.h"
#include "long_sums.h"
#include "tile.h"

namespace products {
namespace {

using tile::kPanel;
constexpr float kZeros[kLanes] = {};
using Four = float __attribute__((vector_size(16), aligned(1), may_alias));

void transpose_four(const float *from, int64_t from_stride, float *to) {
    Four rows[4];
    UNROLLED for (int k = 0; k < 4; ++k) rows[k] = *reinterpret_cast<const Four *>(from + k * from_stride);
    UNROLLED for (int round = 0; round < 2; ++round) {
        const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
        rows[0] = Four{a[0], c[0], a[1], c[1]}, rows[1] = Four{a[2], c[2], a[3], c[3]};
        rows[2] = Four{b[0], d[0], b[1], d[1]}, rows[3] = Four{b[2], d[2], b[3], d[3]};
    }
    UNROLLED for (int k = 0; k < 4; ++k) * reinterpret_cast<Four *>(to + k * kPanel) = rows[k];
}

// Copies a (depth, columns) matrix into panels, and fills the last with zeros.
void pack(const float *matrix, int64_t row_stride, int64_t column_stride, int64_t depth, int64_t columns,
          float *panel) {
    for (int64_t first = 0; first < columns; first += kPanel, panel += depth * kPanel) {
        const float *from = matrix + first * column_stride;
        const int64_t width = std::min<int64_t>(kPanel, columns - first);
        int64_t row = 0;
        if (width == kPanel && column_stride == 1)
            for (; row < depth; ++row) std::memcpy(panel + row * kPanel, from + row * row_stride, 4 * kPanel);
        else if (width == kPanel && row_stride == 1)
            for (; row + 4 <= depth; row += 4)
                for (int column = 0; column < kPanel; column += 4)
                    transpose_four(from + column * column_stride + row, column_stride, panel + row * kPanel + column);
        for (; row < depth; ++row)
            for (int column = 0; column < kPanel; ++column)
                panel[row * kPanel + column] = column < width ? from[row * row_stride + column * column_stride] : 0;
    }
}

void multiply(const float *left, int64_t left_stride, const float *panels, int64_t rows, int64_t depth, int64_t columns,
              float *result, int64_t result_stride) {
    constexpr int64_t kMostDepth = 6144 / tile::kColumns;  // so much of the panels stays in the first cache
    const int64_t each_depth = divide_up(depth, divide_up(depth, kMostDepth));
    const float *pointers[tile::kRows];
    tile::Tile part;
    part.left = pointers, part.panel_stride = depth * kPanel, part.result_stride = part.start_stride = result_stride;
    double totals[kRowsAtOnce * tile::kColumns];
    for (int64_t column = 0; column < columns; column += tile::kColumns) {
        part.columns = int(std::min<int64_t>(tile::kColumns, columns - column));
        LongSums long_sums(result + column, result_stride, rows, part.columns, totals);
        for (int64_t k = 0; k < depth; k += each_depth) {
            part.depth = std::min(each_depth, depth - k), part.panels = panels + column * depth + k * kPanel;
            long_sums.prepare_for(part.depth, k + part.depth == depth);
            for (int64_t row = 0; row < rows; row += part.rows) {
                part.rows = tile::next_rows(rows - row, tile::kRows);
                for (int r = 0; r < part.rows; ++r) pointers[r] = left + (row + r) * left_stride + k;
                part.result = result + row * result_stride + column;
                part.start = k ? part.result : nullptr;
                tile::multiply<kLanes>(part);
            }
        }
    }
}

// Turns a row of products into unnormalised probabilities, and returns the factor that normalises them.
float to_probabilities(const Product &product, float *scores, const float *mask) {
    const int64_t columns = product.columns, padded = round_up(columns, kLanes);  // a row has room for whole vectors
    float scale = product.scale;
    Vec lanes = splat(-kInfinity);
    if (mask || !(scale > 0)) {
        each_vector(columns, [&](int64_t at, int64_t count) {
            const Vec scaled = load(scores + at, count) * scale;
            const Vec given = load(mask ? mask + at : kZeros, count, -kInfinity);
            const Vec masked = product.mask_replaces ? (given == 0 ? scaled : given) : scaled + given;
            store(scores + at, masked);
            lanes = at_least(lanes, masked);
        });
        scale = 1;
    } else {  // the scale can wait
        std::fill(scores + columns, scores + padded, -kInfinity);
        Vec others = lanes;
        for (int64_t at = 0; at < padded; at += kLanes)
            lanes = at_least(std::exchange(others, lanes), load(scores + at));
        lanes = at_least(lanes, others);
    }
    const float largest = across_lanes(lanes, at_least);
    const bool is_empty = largest == -kInfinity && product.zeroes_masked_rows;
    const float shift = is_empty ? 0 : largest, factor = scale * kLog2E;
    double total = 0;
    for (int64_t first = 0; first < padded; first += LongSums::kMostTerms) {
        Vec sums{};
        for (int64_t at = first, end = std::min(first + LongSums::kMostTerms, padded); at < end; at += kLanes) {
            const Vec exponent = (load(scores + at) - shift) * factor;
            const Vec power = exponent < -126.f ? Vec{} : binary_exponential(at_least(exponent, splat(-126)));
            store(scores + at, power);
            sums += power;
        }
        total += sum_of_lanes(sums);
    }
    const float sum = float(total);
    if (!(sum != sum ? product.zeroes_nan_rows : is_empty)) return 1 / sum;
    std::fill_n(scores, columns, 0.f);
    return 0;
}

// Computes `rows` rows, from the packed matrices in `scratch`.
void attend(const Product &product, float *const *at, int64_t rows, const float *keys, const float *values,
            float *scores) {
    const int64_t stride = round_up(product.columns, kPanel) | kPanel, *strides = product.row_strides;
    float factors[kRowsAtOnce];
    multiply(at[kLeft], strides[kLeft], keys, rows, product.depth, product.columns, scores, stride);
    for (int64_t row = 0; row < rows; ++row)
        factors[row] = to_probabilities(product, scores + row * stride,
                                        product.has_mask ? at[kMask] + row * strides[kMask] : nullptr);
    multiply(scores, stride, values, rows, product.columns, product.value_columns, at[kResult], strides[kResult]);
    for (int64_t row = 0; row < rows; ++row) {
        float *result = at[kResult] + row * strides[kResult];
        each_vector(product.value_columns,
                    [&](int64_t i, int64_t n) { store(result + i, load(result + i, n) * factors[row], n); });
    }
}

}  // namespace

template <int Lanes>
void run(const Product &product, float *const *arrays, float *scratch, int threads) noexcept {
    int64_t matrices = 1;
    for (int axis = 0; axis < product.batch_rank; ++axis) matrices *= product.batch[axis].size;
    const double work = double(matrices) * product.rows * product.columns * (product.depth + product.value_columns);
    const int64_t at_once = product.columns > 512 ? kRowsAtOnce / 2 : kRowsAtOnce;
    team::share_among(matrices * product.rows, int64_t(std::min(work, 1e15)), threads,
                      [&](int thread, int64_t first, int64_t last) {
                          float *right = scratch + thread * scratch_floats(product);
                          float *values = right + product.depth * round_up(product.columns, kPanel);
                          float *scores = values + product.columns * round_up(product.value_columns, kPanel);
                          const float *packed_right = nullptr, *packed_values = nullptr;
                          for (int64_t rows; first < last; first += rows) {
                              const int64_t row = first % product.rows;
                              rows = tile::next_rows(std::min(product.rows - row, last - first), int(at_once));
                              float *at[kArrays];
                              for (int k = 0; k < kArrays; ++k) {
                                  int64_t offset = k == kRight || k == kValues ? 0 : row * product.row_strides[k],
                                          rest = first / product.rows;
                                  for (int axis = 0; rest; rest /= product.batch[axis++].size)
                                      offset += rest % product.batch[axis].size * product.batch[axis].strides[k];
                                  at[k] = arrays[k] + offset;
                              }
                              if (std::exchange(packed_right, at[kRight]) != at[kRight])
                                  pack(at[kRight], product.row_strides[kRight], product.column_strides[kRight],
                                       product.depth, product.columns, right);
                              if (!product.attends) {
                                  multiply(at[kLeft], product.row_strides[kLeft], right, rows, product.depth,
                                           product.columns, at[kResult], product.row_strides[kResult]);
                                  continue;
                              }
                              if (std::exchange(packed_values, at[kValues]) != at[kValues])
                                  pack(at[kValues], product.row_strides[kValues], product.column_strides[kValues],
                                       product.columns, product.value_columns, values);
                              attend(product, at, rows, right, values, scores);
                          }
                      });
}

template void run<LANES>(const Product &, float *const *, float *, int) noexcept;

}  // namespace products

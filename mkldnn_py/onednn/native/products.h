// Products of matrices that both change from call to call: batched matmul, and attention. They generate no code,
// so a new sequence length costs nothing to prepare.
#pragma once

#include <cstdint>

#include "cpu.h"

namespace products {

enum Array { kResult, kLeft, kRight, kValues, kMask, kArrays };
constexpr int kMaxBatchAxes = 12;

struct BatchAxis {
    int64_t size, strides[kArrays];
};

// result = left @ right, or with attention softmax(scale * left @ right + mask) @ values.
// Strides count floats. The columns of the result, the left matrix and the mask lie side by side. No size is 0.
struct Product {
    int batch_rank;
    BatchAxis batch[kMaxBatchAxes];
    int64_t rows, depth, columns, value_columns;
    int64_t row_strides[kArrays], column_strides[kArrays];
    bool attends, has_mask;
    bool mask_replaces;  // a score, unless it is 0 there; else it is added
    bool zeroes_masked_rows, zeroes_nan_rows;
    float scale;
};

constexpr int64_t kRowsAtOnce = 48;

// The floats of scratch space that each thread needs.
inline int64_t scratch_floats(const Product &product) {
    const auto padded = [](int64_t columns) { return (columns + 15) / 16 * 16; };
    const int64_t right = product.depth * padded(product.columns);
    if (!product.attends) return right;
    return right + product.columns * padded(product.value_columns) + kRowsAtOnce * (padded(product.columns) + 16);
}

template <int Lanes>
void run(const Product &product, float *const *arrays, float *scratch, int threads) noexcept;

}  // namespace products

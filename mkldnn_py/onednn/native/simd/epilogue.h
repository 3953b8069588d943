// Applies the `Epilogue` of a layer.
#pragma once

#include "../panels.h"
#include "tile.h"
#include "vector.h"

namespace panels {
namespace {

// Returns the part that happens in registers, for results from `row` and `column` on.
ALWAYS_INLINE tile::Finish finish_at(const Epilogue &epilogue, float *const *arguments, int64_t row, int64_t column) {
    const auto at = [&](int argument, int64_t offset) {
        return argument == kNone ? nullptr : arguments[argument] + offset;
    };
    return {at(epilogue.scale, column),
            at(epilogue.shift, column),
            at(epilogue.residual, row * epilogue.residual_stride + column),
            epilogue.residual_stride,
            epilogue.clamps,
            epilogue.low,
            epilogue.high};
}

// Finishes the vector that lies `row` rows and `column` columns further, and has `count` lanes.
ALWAYS_INLINE Vec finished(const tile::Finish &finish, Vec sum, int64_t row, int64_t column, int64_t count) {
    if (finish.scale) sum *= load(finish.scale + column, count);
    if (finish.shift) sum += load(finish.shift + column, count);
    if (finish.residual) sum += load(finish.residual + row * finish.residual_stride + column, count);
    return finish.clamps ? at_most(at_least(sum, splat(finish.low)), splat(finish.high)) : sum;
}

// Runs the other steps on a block of the result.
inline void run_steps(const Layer &layer, float *const *arguments, int64_t row, int64_t rows, int64_t column,
                      int64_t columns) {
    for (int index = 0; index < layer.epilogue.count; ++index) {
        const Step &step = layer.epilogue.steps[index];
        float *result = arguments[kResult] + row * layer.result_stride + column;
        float *operand = step.operand == kNone
                             ? nullptr
                             : arguments[step.operand] + row * step.row_stride + column * step.column_stride;
        char *const arrays[] = {reinterpret_cast<char *>(result), reinterpret_cast<char *>(result),
                                reinterpret_cast<char *>(operand)};
        step.loop(arrays, {columns, {4, 4, 4 * step.column_stride}},
                  {rows, {4 * layer.result_stride, 4 * layer.result_stride, 4 * step.row_stride}}, step.parameters);
    }
}

}  // namespace
}  // namespace panels

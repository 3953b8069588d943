// What happens between the sums of a layer and its result. One epilogue serves every type.
#pragma once

#include <limits>
#include <vector>

#include "../ranges.h"

namespace engine {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr int kMostLoopArrays = 5;  // the result, and then the operands

struct LoopAxis {
    int64_t size;
    int64_t strides[kMostLoopArrays];  // in bytes
};

struct LoopParameters {
    float alpha, beta;
};

// An elementwise function of some `rows`, each of which runs `along` an axis. The result may be an operand.
using Loop = void (*)(char *const *arrays, const LoopAxis &along, const LoopAxis &rows, LoopParameters parameters);

enum class Type { kFloat, kByte, kBfloat, kInteger, kNone };

constexpr int size_of(Type type) { return type == Type::kByte ? 1 : type == Type::kBfloat ? 2 : 4; }

constexpr int kNoArgument = -1;

// An argument of the layer, and the elements between its rows and between its columns.
struct Operand {
    int argument = kNoArgument;
    int64_t row_stride = 0, column_stride = 0;
};

// Values are multiplied by `factor`, and clamped.
struct Bounds {
    float factor = 1, low = -kInfinity, high = kInfinity;
};

struct PostOp {
    Loop loop;
    LoopParameters parameters;
    Operand operand;
};

// The parts happen in this order. All but the steps happen in registers.
struct Epilogue {
    Operand scale, shift;
    bool requantizes = false;  // rounds within the `inner` bounds, and scales back
    Bounds inner;
    Operand residual;
    Type residual_type = Type::kNone;
    float residual_scale = 1, residual_zero = 0;
    std::vector<PostOp> steps;
    Bounds outer;
    Type result_type = Type::kFloat;
    int result_zero = 0;

    bool has_operands() const { return std::max({scale.argument, shift.argument, residual.argument}) != kNoArgument; }
    bool does_nothing() const {
        return !has_operands() && steps.empty() && outer.low == -kInfinity && outer.high == kInfinity;
    }
};

// A part of a layer's result, which is a matrix with a row for each position and a column for each channel.
struct Block {
    int64_t row, rows, column, columns;
};

// The parts of an epilogue that a kernel of floats applies to its registers. Any pointer may be null.
struct FloatEpilogue {
    const float *scale, *shift, *residual;
    int64_t scale_stride, residual_stride;
    bool clamps;
    float low, high;
};

// A layer's result with its epilogue, in one call.
struct Output {
    const Epilogue &epilogue;
    char *const *arguments;
    char *result;
    int64_t stride;

    template <class T>
    const T *operand_at(const Operand &operand, int64_t row, int64_t column) const {
        if (operand.argument == kNoArgument) return nullptr;
        const T *start = reinterpret_cast<const T *>(arguments[operand.argument]);
        return start + row * operand.row_stride + column * operand.column_stride;
    }

    template <class T = float>
    T *at(int64_t row, int64_t column) const {
        return reinterpret_cast<T *>(result) + row * stride + column;
    }

    FloatEpilogue in_registers(int64_t row, int64_t column) const {
        const Bounds &bounds = epilogue.outer;
        return {operand_at<float>(epilogue.scale, row, column),
                operand_at<float>(epilogue.shift, row, column),
                operand_at<float>(epilogue.residual, row, column),
                epilogue.scale.column_stride,
                epilogue.residual.row_stride,
                bounds.low > -kInfinity || bounds.high < kInfinity,
                bounds.low,
                bounds.high};
    }

    // Applies the steps to the `values` of a block, while they are still in the cache.
    void run_steps(const Block &block, float *values, int64_t row_stride) const {
        for (const PostOp &step : epilogue.steps) {
            const float *operand = operand_at<float>(step.operand, block.row, block.column);
            char *const own = reinterpret_cast<char *>(values);
            char *const arrays[] = {own, own, reinterpret_cast<char *>(const_cast<float *>(operand))};
            const LoopAxis along{block.columns, {4, 4, 4 * step.operand.column_stride}};
            const LoopAxis rows{block.rows, {4 * row_stride, 4 * row_stride, 4 * step.operand.row_stride}};
            step.loop(arrays, along, rows, step.parameters);
        }
    }

    void run_steps(const Block &block) const { run_steps(block, at(block.row, block.column), stride); }
};

}  // namespace engine

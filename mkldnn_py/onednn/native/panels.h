// Our own f32 layers on channels-last activations. They generate no code, and read one layout of weights at every
// input size, thread count and instruction set: panels of 16 outputs, each (kernel..., inputs, 16).
#pragma once

#include <cstdint>

#include "cpu.h"
#include "elementwise.h"

namespace panels {

enum Argument { kSource, kWeights, kBias, kResult, kNone = -1 };  // the operands of steps follow
constexpr int kMaxSteps = 32;

struct Step {
    elementwise::Loop loop;
    elementwise::Parameters parameters;
    int operand;
    int64_t row_stride, column_stride;  // of the operand
};

// What follows the sums. The first part happens in registers, in this order; the steps run on rows still in the cache.
struct Epilogue {
    int scale, shift, residual;  // arguments
    int64_t residual_stride;
    bool clamps;
    float low, high;
    int count;
    Step steps[kMaxSteps];
};

struct Axis {
    int64_t size, result, kernel, stride, dilation, before;
};

// A linear layer is a convolution whose axes all have the size 1. No size is 0, and strides count floats.
struct Layer {
    int64_t batch, groups, inputs, outputs;  // channels in each group
    Axis axes[3];
    int64_t source_stride, result_stride;  // between positions
    bool has_bias;
    Epilogue epilogue;

    int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
    int64_t rows() const { return batch * axes[0].result * axes[1].result * axes[2].result; }
};

// The bytes of scratch space that `convolve` needs.
template <int Lanes>
int64_t convolution_scratch(const Layer &layer, int threads) noexcept;
template <int Lanes>
void convolve(const Layer &layer, float *const *arguments, char *scratch, int threads) noexcept;
// For one input and one output in each group. Its panels are of 16 groups.
template <int Lanes>
void convolve_depthwise(const Layer &layer, float *const *arguments, int threads) noexcept;

// For a 3x3 kernel on two axes, with no stride, dilation or groups. The `kernel` of both axes is that of the
// transformed weights, 4 or 6, which lie as (kernel, kernel, panels, inputs, 16).
template <int Lanes>
int64_t winograd_scratch(const Layer &layer, int threads) noexcept;
template <int Lanes>
void convolve_winograd(const Layer &layer, float *const *arguments, char *scratch, int threads) noexcept;

// The second half of a transposed convolution, whose source holds what each tap makes of each input position:
// (positions, groups, taps, outputs in whole panels). It adds up what falls on each position of the result.
template <int Lanes>
void add_overlaps(const Layer &layer, float *const *arguments, int threads) noexcept;

// The epilogue alone, on a source that has one channel in each group. The result may be the source.
template <int Lanes>
void apply_steps(const Layer &layer, float *const *arguments, int threads) noexcept;

}  // namespace panels

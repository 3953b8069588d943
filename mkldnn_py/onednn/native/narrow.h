// Our own layers on narrow numbers: u8 by s8 with exact 32-bit sums, and bf16 by bf16 with float sums.
//
// Four bytes of neighbouring inputs make a word. Counted in words, the source and the panels lie just as those of
// panels.h do in floats, and so they too are the same on every CPU.
#pragma once

#include "panels.h"

namespace narrow {

enum Argument { kSource, kWeights, kSurvey, kSourceZero, kWeightZeros, kResult, kNone = -1 };  // operands follow
enum Type { kFloat, kByte, kBfloat, kInteger, kAbsent };

constexpr int size_of(Type type) { return type == kByte ? 1 : type == kBfloat ? 2 : 4; }

// Values are multiplied by `inverse`, and clamped. Integers are then rounded.
struct Grid {
    float inverse, low, high;
};

// What happens to a value in registers, in this order.
struct Stage {
    int scale, scale_step, shift;  // the first and the last are arguments
    bool requantizes;              // to `inner`, and back by `inner_scale`
    Grid inner;
    float inner_scale;
    int residual;
    Type residual_type;
    float residual_scale, residual_zero;
    Type result_type;
    Grid outer;
    int zero;
};

// Of `shape`, the source's stride and inputs count words, unless it is depthwise. Its epilogue has only steps.
struct Layer {
    panels::Layer shape;
    bool is_bfloat, has_weight_zeros;
    Stage head, tail;  // before the steps, and after them if there are any

    const Stage &last() const { return shape.epilogue.count ? tail : head; }
};

// Writes a survey of s8 panels: the sum of each output's weights as int32, and then a byte for each word of each panel.
// That is 1 where two products could overflow the 16 bits in which a CPU without VNNI adds them.
template <int Lanes>
void survey(const int8_t *weights, int64_t panels, int64_t words, char *result, int threads) noexcept;

template <int Lanes>
int64_t convolution_scratch(const Layer &layer, int threads) noexcept;
template <int Lanes>
void convolve(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept;

// `convolve` passes these layers on. With fewer rows or words, most of each matrix would be padding.
inline bool suits_amx(const Layer &layer) noexcept {
    return cpu::has_amx() && layer.shape.rows() >= 4 && layer.shape.taps() * layer.shape.inputs >= 4;
}
int64_t amx_scratch(const Layer &layer, int threads) noexcept;
void convolve_on_amx(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept;

// Its weights are float panels, less their zero points. So that floats hold the sums exactly, it has at most 258 taps.
constexpr int64_t depthwise_scratch(int64_t channels) { return (channels + 15) / 16 * 16 * 8 * 4; }  // for each thread
template <int Lanes>
void convolve_depthwise(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept;

struct Sums {
    float *start;
    int64_t stride;  // between rows, which have whole vectors
    bool are_integers;
};

// Takes a block of sums to its place in the result.
template <int Lanes>
void finish(const Layer &layer, char *const *arguments, Sums sums, int64_t row, int64_t rows, int64_t column,
            int64_t columns) noexcept;

// ONNX's DynamicQuantizeLinear. A NaN or an infinity makes the scale NaN.
template <int Lanes>
void quantize_by_range(const float *x, int64_t count, uint8_t *result, float *scale, uint8_t *zero,
                       int threads) noexcept;
template <int Lanes>
void look_up(const uint8_t *x, int64_t count, const uint8_t *table, uint8_t *result, int threads) noexcept;

}  // namespace narrow

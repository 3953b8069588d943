// From the sums of a narrow layer to its result.
#include <array>
#include <utility>

#include "../narrow.h"
#include "narrow_vector.h"

namespace narrow {
namespace {

template <Type T>
using Element = std::conditional_t<T == kByte, uint8_t, std::conditional_t<T == kBfloat, uint16_t, float>>;

struct Block {
    Sums sums;
    int64_t rows, column, columns;
    const char *residual;
    int64_t residual_stride;
    char *result;
    int64_t result_stride;
};

// The instruction takes subnormal numbers for 0, as those that multiply bfloat16 do.
ALWAYS_INLINE void store_bfloats(uint16_t *to, Vec value, int64_t lanes, [[maybe_unused]] bool has_instruction) {
#if LANES == 16
    if (LaneHalves halves; has_instruction) {
        asm volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value));
        return store_narrow(to, halves, lanes);
    }
#endif
    store(to, value, lanes);
}

#if LANES == 16
// Four vectors become bytes in fewer steps together than one by one.
ALWAYS_INLINE void store_line(uint8_t *to, const Vec (&values)[4], int zero) {
    const auto shorts = [&](int v) {
        const __m512i rounded = _mm512_packs_epi32(_mm512_cvtps_epi32(values[v]), _mm512_cvtps_epi32(values[v + 1]));
        return _mm512_add_epi16(rounded, _mm512_set1_epi16(int16_t(zero)));
    };
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(to, _mm512_permutexvar_epi32(order, _mm512_packus_epi16(shorts(0), shorts(2))));
}
#endif

struct Terms {
    Vec scale, shift;
};

template <bool Requantizes, Type Residual, Type Result>
void apply(const Stage &given, char *const *arguments, const Block &place) {
    const Stage stage = given;  // copies, which stores of bytes cannot alias
    const Block block = place;
    const bool has_bfloat = cpu::has_bfloat();
    const auto *scales = reinterpret_cast<const float *>(stage.scale == kNone ? nullptr : arguments[stage.scale]);
    const auto *shifts = reinterpret_cast<const float *>(stage.shift == kNone ? nullptr : arguments[stage.shift]);
    // The last multiplication is folded into those before it.
    const float first = Requantizes ? stage.inner.inverse : stage.outer.inverse;
    const float inner_scale = stage.inner_scale * stage.outer.inverse;
    const float residual_scale = stage.residual_scale * stage.outer.inverse;
    const auto terms_at = [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
        const int64_t channel = block.column + at;
        const Vec scale = !scales ? splat(1) : stage.scale_step ? load(scales + channel, lanes) : splat(*scales);
        return Terms{first * scale, shifts ? first * load(shifts + channel, lanes) : Vec{}};
    };
    const auto value_at = [&](int64_t row, int64_t at, int64_t lanes, Terms terms) __attribute__((always_inline)) {
        const Vec sum = load(block.sums.start + row * block.sums.stride + at);
        Vec value =
            (block.sums.are_integers ? __builtin_convertvector(Bits(sum), Vec) : sum) * terms.scale + terms.shift;
        if constexpr (Requantizes) {
            value = at_most(at_least(value, splat(stage.inner.low)), splat(stage.inner.high));
            value = (value + kRounder - kRounder) * inner_scale;
        }
        if constexpr (Residual != kAbsent) {
            const auto *from = reinterpret_cast<const Element<Residual> *>(block.residual);
            const Vec term = load(from + row * block.residual_stride + at, lanes);
            value += (Residual == kByte ? term - stage.residual_zero : term) * residual_scale;
        }
        return at_most(at_least(value, splat(stage.outer.low)), splat(stage.outer.high));
    };
    auto *const result = reinterpret_cast<Element<Result> *>(block.result);
    int64_t done = 0;
#if LANES == 16
    if constexpr (Result == kByte)
        for (; done + 4 * kLanes <= block.columns; done += 4 * kLanes) {
            Terms terms[4];
            UNROLLED for (int v = 0; v < 4; ++v) terms[v] = terms_at(done + v * kLanes, kLanes);
            for (int64_t row = 0; row < block.rows; ++row) {
                Vec values[4];
                UNROLLED for (int v = 0; v < 4; ++v) values[v] = value_at(row, done + v * kLanes, kLanes, terms[v]);
                store_line(result + row * block.result_stride + done, values, stage.zero);
            }
        }
#endif
    each_vector(block.columns - done, [&](int64_t further, int64_t lanes) __attribute__((always_inline)) {
        const int64_t at = done + further;
        const Terms terms = terms_at(at, lanes);
        for (int64_t row = 0; row < block.rows; ++row) {
            auto *to = result + row * block.result_stride + at;
            const Vec value = value_at(row, at, lanes, terms);
            if constexpr (Result == kByte)
                store(to, value, stage.zero, lanes);
            else if constexpr (Result == kBfloat)
                store_bfloats(to, value, lanes, has_bfloat);
            else
                store(to, value, lanes);
        }
    });
}

constexpr Type kResiduals[] = {kFloat, kByte, kBfloat, kAbsent};

template <int... Index>
constexpr auto all_forms(std::integer_sequence<int, Index...>) {
    return std::array{apply<Index / 12, kResiduals[Index / 3 % 4], Type(Index % 3)>...};
}

constexpr auto kByForm = all_forms(std::make_integer_sequence<int, 24>());

void run_stage(const Stage &stage, char *const *arguments, const Block &block) {
    const int residual = stage.residual_type == kAbsent ? 3 : stage.residual_type;
    kByForm[stage.requantizes * 12 + residual * 3 + stage.result_type](stage, arguments, block);
}

}  // namespace

template <int Lanes>
void finish(const Layer &layer, char *const *arguments, Sums sums, int64_t row, int64_t rows, int64_t column,
            int64_t columns) noexcept {
    const panels::Layer &shape = layer.shape;
    const Stage &head = layer.head, &last = layer.last();
    const int64_t channels = shape.groups * shape.outputs, stride = sums.stride;
    char *const result = arguments[kResult] + (row * shape.result_stride + column) * size_of(last.result_type);
    if (last.result_type == kInteger) {
        for (int64_t each = 0; each < rows; ++each)
            std::memcpy(result + 4 * each * shape.result_stride, sums.start + each * stride, 4 * columns);
        return;
    }
    Block block = {sums, rows, column, columns, nullptr, channels, reinterpret_cast<char *>(sums.start), stride};
    if (head.residual != kNone)
        block.residual = arguments[head.residual] + (row * channels + column) * size_of(head.residual_type);
    if (shape.epilogue.count) run_stage(head, arguments, block), block.sums.are_integers = false;
    for (int index = 0; index < shape.epilogue.count; ++index) {
        const panels::Step &step = shape.epilogue.steps[index];
        const int64_t offset = 4 * (row * step.row_stride + column * step.column_stride);
        char *const arrays[] = {block.result, block.result,
                                step.operand == kNone ? nullptr : arguments[step.operand] + offset};
        step.loop(arrays, {columns, {4, 4, 4 * step.column_stride}},
                  {rows, {4 * stride, 4 * stride, 4 * step.row_stride}}, step.parameters);
    }
    block.result = result, block.result_stride = shape.result_stride;
    run_stage(last, arguments, block);
}

template void finish<LANES>(const Layer &, char *const *, Sums, int64_t, int64_t, int64_t, int64_t) noexcept;

}  // namespace narrow

// From sums in memory, through the epilogue, to a result of any type.
#include "vector.h"

BEGIN_KERNELS
namespace {

struct Absent {};
struct BfloatByInstruction {
    uint16_t bits;
};

// One pass over a block, with everything in registers. It is copied, so that stores of bytes cannot alias it.
struct Pass {
    Sums sums;
    int64_t rows, columns;
    const float *scale = nullptr, *shift = nullptr;
    int64_t scale_stride = 0;
    Bounds inner{}, outer{};
    const void *residual = nullptr;
    int64_t residual_stride = 0;
    float residual_scale = 1, residual_zero = 0;
    void *result = nullptr;
    int64_t result_stride = 0;
    int result_zero = 0;
};

ALWAYS_INLINE void put(float *to, Vec value, int, int64_t count) { store(to, value, count); }
ALWAYS_INLINE void put(uint8_t *to, Vec value, int zero, int64_t count) { store(to, value, zero, count); }
ALWAYS_INLINE void put(uint16_t *to, Vec value, int, int64_t count) { store(to, value, count); }
ALWAYS_INLINE void put(BfloatByInstruction *to, Vec value, int, int64_t count) {
    store_by_bfloat_instruction(&to->bits, value, count);
}

struct Terms {
    Vec scale, shift;
};

template <class Result, class Residual, bool Requantizes>
void run_pass(const Pass &given) {
    const Pass pass = given;
    // The last multiplication is folded into those before it.
    const float first_factor = Requantizes ? pass.inner.factor : pass.outer.factor;
    const float inner_scale = 1 / pass.inner.factor * pass.outer.factor;
    const float residual_scale = pass.residual_scale * pass.outer.factor;
    const auto terms_at = [&](int64_t at, int64_t lanes) INLINED {
        const Vec scale = !pass.scale         ? splat(1)
                          : pass.scale_stride ? load(pass.scale + at, lanes)
                                              : splat(*pass.scale);
        return Terms{first_factor * scale, pass.shift ? first_factor * load(pass.shift + at, lanes) : splat(-0.f)};
    };
    const auto value_at = [&](int64_t row, int64_t at, int64_t lanes, Terms terms) INLINED {
        const Vec sum = load(pass.sums.start + row * pass.sums.stride + at, lanes);
        Vec value =
            (pass.sums.are_integers ? __builtin_convertvector(Ints(sum), Vec) : sum) * terms.scale + terms.shift;
        if constexpr (Requantizes) {
            value = (clamped(value, pass.inner.low, pass.inner.high) + kRounder - kRounder) * inner_scale;
        }
        if constexpr (!std::is_same_v<Residual, Absent>) {
            const Vec term =
                load(static_cast<const Residual *>(pass.residual) + row * pass.residual_stride + at, lanes);
            value += (std::is_same_v<Residual, uint8_t> ? term - pass.residual_zero : term) * residual_scale;
        }
        return clamped(value, pass.outer.low, pass.outer.high);
    };

    Result *const result = static_cast<Result *>(pass.result);
    int64_t done = 0;
    for (; done + 4 * kLanes <= pass.columns; done += 4 * kLanes) {
        Terms terms[4];
        UNROLLED for (int v = 0; v < 4; ++v) terms[v] = terms_at(done + v * kLanes, kLanes);
        for (int64_t row = 0; row < pass.rows; ++row) {
            Result *to = result + row * pass.result_stride + done;
            Vec values[4];
            UNROLLED for (int v = 0; v < 4; ++v) values[v] = value_at(row, done + v * kLanes, kLanes, terms[v]);
            if constexpr (std::is_same_v<Result, uint8_t>) {
                store_four_as_bytes(to, values, pass.result_zero);
            } else {
                UNROLLED for (int v = 0; v < 4; ++v) put(to + v * kLanes, values[v], 0, kLanes);
            }
        }
    }
    each_vector(pass.columns - done, [&](int64_t further, int64_t lanes) INLINED {
        const int64_t at = done + further;
        const Terms terms = terms_at(at, lanes);
        for (int64_t row = 0; row < pass.rows; ++row) {
            put(result + row * pass.result_stride + at, value_at(row, at, lanes, terms), pass.result_zero, lanes);
        }
    });
}

template <class Result>
void run_pass_to(Type residual, bool requantizes, const Pass &pass) {
    switch (residual) {
        case Type::kFloat:
            return (requantizes ? run_pass<Result, float, true> : run_pass<Result, float, false>)(pass);
        case Type::kByte:
            return (requantizes ? run_pass<Result, uint8_t, true> : run_pass<Result, uint8_t, false>)(pass);
        case Type::kBfloat:
            return run_pass<Result, uint16_t, false>(pass);
        default:
            return (requantizes ? run_pass<Result, Absent, true> : run_pass<Result, Absent, false>)(pass);
    }
}

Pass before_steps(const Output &output, Sums sums, const Block &block) {
    const Epilogue &epilogue = output.epilogue;
    Pass pass{sums, block.rows, block.columns};
    pass.scale = output.operand_at<float>(epilogue.scale, 0, block.column);
    pass.scale_stride = epilogue.scale.column_stride;
    pass.shift = output.operand_at<float>(epilogue.shift, 0, block.column);
    pass.inner = epilogue.inner;
    const int size = size_of(epilogue.residual_type);
    pass.residual = output.operand_at<char>(epilogue.residual, block.row * size, block.column * size);
    pass.residual_stride = epilogue.residual.row_stride;
    pass.residual_scale = epilogue.residual_scale;
    pass.residual_zero = epilogue.residual_zero;
    return pass;
}

template <class Bfloat>
void finish(const Output &output, Sums sums, const Block &block) {
    const Epilogue &epilogue = output.epilogue;
    const Type type = epilogue.result_type;
    char *const result = output.result + (block.row * output.stride + block.column) * size_of(type);
    if (type == Type::kInteger) {
        for (int64_t row = 0; row < block.rows; ++row) {
            std::memcpy(result + 4 * row * output.stride, sums.start + row * sums.stride, 4 * block.columns);
        }
        return;
    }

    Pass pass = before_steps(output, sums, block);
    Type residual = epilogue.residual_type;
    bool requantizes = epilogue.requantizes;
    if (type != Type::kFloat && !epilogue.steps.empty()) {
        pass.result = sums.start;
        pass.result_stride = sums.stride;
        run_pass_to<float>(residual, requantizes, pass);
        output.run_steps(block, sums.start, sums.stride);
        pass = {{sums.start, sums.stride, false}, block.rows, block.columns};
        residual = Type::kNone;
        requantizes = false;
    }
    pass.outer = epilogue.outer;
    pass.result = result;
    pass.result_stride = output.stride;
    pass.result_zero = epilogue.result_zero;
    if (type == Type::kByte) return run_pass_to<uint8_t>(residual, requantizes, pass);
    if (type == Type::kBfloat) return run_pass_to<Bfloat>(residual, requantizes, pass);
    run_pass_to<float>(residual, requantizes, pass);
    output.run_steps(block);
}

}  // namespace

void add_finish(Kernels &kernels) {
    kernels.finish = kernels.has_bfloat ? finish<BfloatByInstruction> : finish<uint16_t>;
}

END_KERNELS

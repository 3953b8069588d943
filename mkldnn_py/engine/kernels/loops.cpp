// Elementwise functions. They give what NumPy gives, for NaN and for integers that wrap too.
#include "functions.h"

BEGIN_KERNELS
namespace {

using f4 = float;
using i4 = int32_t;
using i8 = int64_t;
using u1 = uint8_t;
using V2 = uint16_t;  // bfloat16
enum f2 : uint16_t {};
using b1 = uint8_t;  // any byte but 0 is true

template <class T>
T *at(char *array, int64_t offset = 0) {
    return reinterpret_cast<T *>(array + offset);
}

// A row in which each operand either lies side by side (a step of 1) or is one value (0).
template <class Function, int StepA, int StepB, class Result, class T>
void dense_row(Result *result, const T *a, const T *b, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) result[i] = Function()(a[i * StepA], b[i * StepB]);
}

template <class Function, class Result, class T>
void binary_loop(char *const *arrays, const LoopAxis &along, const LoopAxis &rows, LoopParameters) {
    const int64_t to = along.strides[0], from_a = along.strides[1], from_b = along.strides[2], count = along.size;
    const bool dense = to == sizeof(Result), dense_a = from_a == sizeof(T), dense_b = from_b == sizeof(T);
    for (int64_t row = 0; row < rows.size; ++row) {
        char *result = arrays[0] + row * rows.strides[0];
        char *a = arrays[1] + row * rows.strides[1], *b = arrays[2] + row * rows.strides[2];
        if (dense && dense_a && dense_b)
            dense_row<Function, 1, 1>(at<Result>(result), at<T>(a), at<T>(b), count);
        else if (dense && dense_a && !from_b)
            dense_row<Function, 1, 0>(at<Result>(result), at<T>(a), at<T>(b), count);
        else if (dense && !from_a && dense_b)
            dense_row<Function, 0, 1>(at<Result>(result), at<T>(a), at<T>(b), count);
        else
            for (int64_t i = 0; i < count; ++i)
                *at<Result>(result, i * to) = Function()(*at<T>(a, i * from_a), *at<T>(b, i * from_b));
    }
}

template <class Function, class Result, class T>
void unary_loop(char *const *arrays, const LoopAxis &along, const LoopAxis &rows, LoopParameters) {
    const int64_t to = along.strides[0], from = along.strides[1], count = along.size;
    for (int64_t row = 0; row < rows.size; ++row) {
        char *result = arrays[0] + row * rows.strides[0], *x = arrays[1] + row * rows.strides[1];
        if (to == sizeof(Result) && from == sizeof(T)) {
#pragma omp simd
            for (int64_t i = 0; i < count; ++i) at<Result>(result)[i] = Result(Function()(at<T>(x)[i]));
        } else {
            for (int64_t i = 0; i < count; ++i) *at<Result>(result, i * to) = Result(Function()(*at<T>(x, i * from)));
        }
    }
}

template <int StepA, int StepB, class T>
void dense_choices(T *result, const b1 *truths, const T *a, const T *b, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
        const T first = a[i * StepA], second = b[i * StepB];
        result[i] = truths[i] ? first : second;
    }
}

template <class T>
void where_loop(char *const *arrays, const LoopAxis &along, const LoopAxis &rows, LoopParameters) {
    constexpr decltype(&dense_choices<0, 0, T>) kBySteps[2][2] = {{dense_choices<0, 0, T>, dense_choices<0, 1, T>},
                                                                  {dense_choices<1, 0, T>, dense_choices<1, 1, T>}};
    const int64_t *const steps = along.strides;
    const auto is_plain = [&](int k) { return steps[k] == 0 || steps[k] == sizeof(T); };
    const bool is_dense = steps[0] == sizeof(T) && steps[1] == 1 && is_plain(2) && is_plain(3) && along.size >= 8;
    for (int64_t row = 0; row < rows.size; ++row) {
        const auto item = [&](int k, int64_t i = 0) { return at<T>(arrays[k], row * rows.strides[k] + i * steps[k]); };
        const b1 *const truths = at<b1>(arrays[1], row * rows.strides[1]);
        if (is_dense) kBySteps[steps[2] != 0][steps[3] != 0](item(0), truths, item(2), item(3), along.size);
        for (int64_t i = 0; !is_dense && i < along.size; ++i) *item(0, i) = *item(truths[i * steps[1]] ? 2 : 3, i);
    }
}

template <class Function>
void activation_loop(char *const *arrays, const LoopAxis &along, const LoopAxis &rows, LoopParameters parameters) {
    const Function function{splat(parameters.alpha), splat(parameters.beta)};
    const int64_t to = along.strides[0], from = along.strides[1], length = along.size;
    for (int64_t row = 0; row < rows.size; ++row) {
        char *result = arrays[0] + row * rows.strides[0], *x = arrays[1] + row * rows.strides[1];
        if (to == sizeof(f4) && from == sizeof(f4))
            each_vector(length,
                        [&](int64_t i, int64_t n) { store(at<f4>(result) + i, function(load(at<f4>(x) + i, n)), n); });
        else
            for (int64_t i = 0; i < length; ++i) *at<f4>(result, i * to) = function(splat(*at<f4>(x, i * from)))[0];
    }
}

// To or from a narrow type. `Function` converts so many lanes that lie side by side.
template <class Function, class Result, class T>
void conversion_loop(char *const *arrays, const LoopAxis &along, const LoopAxis &rows, LoopParameters parameters) {
    const Function function{parameters.alpha, parameters.beta};
    const int64_t to = along.strides[0], from = along.strides[1], length = along.size;
    for (int64_t row = 0; row < rows.size; ++row) {
        char *result = arrays[0] + row * rows.strides[0], *x = arrays[1] + row * rows.strides[1];
        if (to == sizeof(Result) && from == sizeof(T))
            each_vector(length, [&](int64_t i, int64_t n) { function(at<Result>(result) + i, at<T>(x) + i, n); });
        else
            for (int64_t i = 0; i < length; ++i) function(at<Result>(result, i * to), at<T>(x, i * from), 1);
    }
}

struct Convert {
    float scale, zero;

    ALWAYS_INLINE void operator()(u1 *result, const f4 *x, int64_t lanes) const {
        store(result, clamped(load(x, lanes) / scale, -zero, 255 - zero), int(zero), lanes);
    }
    ALWAYS_INLINE void operator()(f4 *result, const u1 *x, int64_t lanes) const {
        store(result, (load(x, lanes) - zero) * scale, lanes);
    }
    ALWAYS_INLINE void operator()(f2 *result, const f4 *x, int64_t lanes) const {
        uint16_t halves[kLanes];
        store_half_floats(halves, load(x, lanes));
        std::memcpy(result, halves, sizeof *result * lanes);
    }
    ALWAYS_INLINE void operator()(f4 *result, const f2 *x, int64_t lanes) const {
        uint16_t halves[kLanes] = {};
        std::memcpy(halves, x, sizeof *x * lanes);
        store(result, load_half_floats(halves), lanes);
    }
    template <class Result, class T>
    ALWAYS_INLINE void operator()(Result *result, const T *x, int64_t lanes) const {
        store(result, load(x, lanes), lanes);
    }
};

ALWAYS_INLINE Vec power(Vec x, float exponent) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::pow(x[lane], exponent);
    return x;
}

// Doubles hold it exactly, unless the quotient is large.
ALWAYS_INLINE float float_remainder(float a, float b) {
    const double quotient = std::trunc(double(a) / b);
    return std::abs(quotient) < 0x1p28 && std::abs(b) < kInfinity ? std::copysign(float(a - quotient * b), a)
                                                                  : std::fmod(a, b);
}

// Integers are added and multiplied without their sign, where overflow is defined.
template <class T>
auto wrapping(T value) {
    if constexpr (std::is_integral_v<T>)
        return std::make_unsigned_t<T>(value);
    else
        return value;
}

// clang-format off
#define UNARY(name, expression) struct name { template <class T> auto operator()(T x) const { return expression; } }
#define BINARY(name, expression) \
    struct name { template <class T> auto operator()(T a, T b) const { return expression; } }
#define ACTIVATION(name, expression) \
    struct name { Vec alpha, beta; ALWAYS_INLINE Vec operator()(Vec x) const { return expression; } }

BINARY(Add, wrapping(a) + wrapping(b));
BINARY(Sub, wrapping(a) - wrapping(b));
BINARY(Mul, wrapping(a) * wrapping(b));
BINARY(Div, a / b);
BINARY(Quotient, a / std::max<T>(b, 1));  // these two are for divisors that are known to be positive
BINARY(Remainder, a % std::max<T>(b, 1) + (a % std::max<T>(b, 1) < 0 ? b : 0));
BINARY(FloatRemainder, float_remainder(a, b));
BINARY(Power, std::pow(a, b));
BINARY(Min, (a < b) | (a != a) ? a : b);
BINARY(Max, (a > b) | (a != a) ? a : b);
BINARY(PRelu, a * (a < 0 ? b : T(1)));
BINARY(Equal, a == b);
BINARY(NotEqual, a != b);
BINARY(GreaterOrEqual, a >= b);
BINARY(Greater, a > b);
BINARY(LessOrEqual, a <= b);
BINARY(Less, a < b);
BINARY(And, (a != 0) & (b != 0));
BINARY(Or, (a | b) != 0);
BINARY(Xor, (a == 0) ^ (b == 0));

UNARY(Same, x);
UNARY(ToInt32, std::abs(x) < 0x1p31f ? int32_t(x) : INT32_MIN);
UNARY(ToInt64, std::abs(x) < 0x1p63f ? int64_t(x) : INT64_MIN);
UNARY(Absolute, x < 0 ? -wrapping(x) : wrapping(x));
UNARY(IsTrue, x != 0);
UNARY(Not, !x);
UNARY(Negate, -wrapping(x));
UNARY(Count, int32_t(std::min<T>(x, 1)));
UNARY(IsInf, std::abs(x) == kInfinity);
UNARY(IsNaN, x != x);
UNARY(Reciprocal, 1 / x);
UNARY(Root, std::sqrt(x));
UNARY(Log, std::log(x));
UNARY(Log1p, std::log1p(x));
UNARY(Floor, std::floor(x));
UNARY(Round, std::nearbyint(x));
UNARY(Ceil, std::ceil(x));

ACTIVATION(Relu, alpha[0] == 0 ? at_least(x, Vec{}) : x < 0 ? x * alpha : x);
ACTIVATION(Clip, at_most(at_least(x, alpha), beta));
ACTIVATION(Abs, absolute(x));
ACTIVATION(Square, x * x);
ACTIVATION(Linear, alpha * x + beta);
ACTIVATION(Exp, exponential(x));
ACTIVATION(Sin, sine(x, 0));
ACTIVATION(Cos, sine(x, 0.5));
ACTIVATION(Atan, arc_tangent(x));
ACTIVATION(Asin, arc_tangent(x / square_root((1 - x) * (1 + x))));
ACTIVATION(Acos, 2 * arc_tangent(square_root((1 - x) / (1 + x))));
ACTIVATION(Erf, error_function(x));
ACTIVATION(Softsign, x / (1 + absolute(x)));
ACTIVATION(Thresholded, x <= alpha ? Vec{} : x);
ACTIVATION(Sigmoid, sigmoid(x));
ACTIVATION(Tanh, hyperbolic_tangent(x));
ACTIVATION(Swish, x * sigmoid(alpha * x));
ACTIVATION(GeluErf, gelu(x));
ACTIVATION(GeluTanh, x * sigmoid(x * (1.595769122f + 0.07135481627f * x * x)));
ACTIVATION(Elu, x < 0 ? alpha * exponential_less_one(at_most(x, Vec{})) : x);
ACTIVATION(Softplus, softplus(alpha * x) / alpha);
ACTIVATION(ScaledPower, alpha * power(x, beta[0]));
ACTIVATION(Mish, mish(x));
ACTIVATION(HardSigmoid, clamped(alpha * x + beta, 0, 1));
ACTIVATION(HardSwish, x * clamped(alpha * x + beta, 0, 1));

struct Row {
    const char *signature;
    Loop loop;
};

#define OF_TWO(name, Function, Result, T) {name " " #Result " " #T " " #T, binary_loop<Function, Result, T>}
#define OF_ONE(name, Function, Result, T) {name " " #Result " " #T, unary_loop<Function, Result, T>}
#define ARITHMETIC(name, Function) \
    OF_TWO(name, Function, f4, f4), OF_TWO(name, Function, i8, i8), OF_TWO(name, Function, i4, i4)
#define COMPARISON(name, Function)                                                                  \
    OF_TWO(name, Function, f4, f4), OF_TWO(name, Function, b1, f4), OF_TWO(name, Function, b1, i8), \
        OF_TWO(name, Function, b1, i4)
#define CASTS_FROM(T, Function)                                                                        \
    OF_ONE("cast", Function, f4, T), OF_ONE("cast", Function, i8, T), OF_ONE("cast", Function, i4, T), \
        OF_ONE("cast", IsTrue, b1, T)
#define CONVERT(name, Result, T) {name " " #Result " " #T, conversion_loop<Convert, Result, T>}
#define WHERE(T) {"where " #T " b1 " #T " " #T, where_loop<T>}
#define APPLY(name, Function) {name " f4 f4", activation_loop<Function>}

constexpr Row kLoops[] = {
    ARITHMETIC("add", Add), ARITHMETIC("sub", Sub), ARITHMETIC("mul", Mul),
    ARITHMETIC("min", Min), ARITHMETIC("max", Max),
    OF_TWO("div", Div, f4, f4), OF_TWO("power", Power, f4, f4), OF_TWO("prelu", PRelu, f4, f4),
    COMPARISON("eq", Equal), COMPARISON("ne", NotEqual), COMPARISON("ge", GreaterOrEqual), COMPARISON("gt", Greater),
    COMPARISON("le", LessOrEqual), COMPARISON("lt", Less),
    OF_TWO("and", And, b1, b1), OF_TWO("or", Or, b1, b1), OF_TWO("xor", Xor, b1, b1), OF_ONE("not", Not, b1, b1),
    WHERE(f4), WHERE(i8), WHERE(i4), WHERE(b1),
    CASTS_FROM(i8, Same), CASTS_FROM(i4, Same), CASTS_FROM(u1, Same), CASTS_FROM(b1, Count),
    CONVERT("quantize", u1, f4), CONVERT("dequantize", f4, u1), CONVERT("cast", V2, f4), CONVERT("cast", f4, V2),
    CONVERT("cast", f2, f4), CONVERT("cast", f4, f2), OF_ONE("cast", ToInt32, u1, f4), OF_ONE("isinf", IsInf, b1, f4),
    OF_ONE("cast", IsTrue, b1, f4), OF_ONE("isnan", IsNaN, b1, f4),
    OF_ONE("cast", ToInt32, i4, f4), OF_ONE("cast", ToInt64, i8, f4),
    OF_TWO("quotient", Quotient, i8, i8), OF_TWO("remainder", Remainder, i8, i8),
    OF_ONE("neg", Negate, f4, f4), OF_ONE("neg", Negate, i8, i8), OF_ONE("abs", Absolute, i8, i8),
    OF_ONE("reciprocal", Reciprocal, f4, f4),
    APPLY("erf", Erf), APPLY("sin", Sin), APPLY("cos", Cos), APPLY("atan", Atan), APPLY("asin", Asin),
    APPLY("acos", Acos), APPLY("softsign", Softsign), APPLY("thresholded", Thresholded),
    OF_TWO("fmod", FloatRemainder, f4, f4),
    OF_ONE("floor", Floor, f4, f4), OF_ONE("ceil", Ceil, f4, f4), OF_ONE("log1p", Log1p, f4, f4),
    // These have their names in values/activations.py.
    APPLY("relu", Relu), APPLY("clip", Clip), APPLY("abs", Abs), APPLY("square", Square), APPLY("linear", Linear),
    APPLY("exp", Exp), APPLY("sigmoid", Sigmoid), APPLY("tanh", Tanh), APPLY("swish", Swish), APPLY("mish", Mish),
    APPLY("gelu_erf", GeluErf), APPLY("gelu_tanh", GeluTanh), APPLY("elu", Elu), APPLY("soft_relu", Softplus),
    APPLY("hardsigmoid", HardSigmoid), APPLY("hardswish", HardSwish), APPLY("pow", ScaledPower),
    OF_ONE("sqrt", Root, f4, f4), OF_ONE("log", Log, f4, f4), OF_ONE("round", Round, f4, f4),
};
// clang-format on

Loop find_loop(const char *signature) {
    for (const Row &row : kLoops) {
        if (std::strcmp(row.signature, signature) == 0) return row.loop;
    }
    return nullptr;
}

}  // namespace

void add_loops(Kernels &kernels) { kernels.find_loop = find_loop; }

END_KERNELS

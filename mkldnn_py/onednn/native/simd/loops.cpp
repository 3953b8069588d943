// The loops of elementwise.h. They give what NumPy gives, for NaN too.
#include <cstring>

#include "../elementwise.h"

namespace elementwise {
namespace {

template <class T>
T &item(char *array, int64_t offset) {
    return *reinterpret_cast<T *>(array + offset);
}

// A row in which each operand either lies side by side (a step of 1) or is one value (0).
template <class Function, int StepA, int StepB, class Result, class A, class B>
void dense_row(Result *result, const A *a, const B *b, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) result[i] = Function()(a[i * StepA], b[i * StepB]);
}

template <class Function, class Result, class A, class B>
void binary_loop(char *const *arrays, const Axis &along, const Axis &rows) {
    const int64_t to = along.strides[0], from_a = along.strides[1], from_b = along.strides[2];
    const bool dense = to == sizeof(Result), dense_a = from_a == sizeof(A), dense_b = from_b == sizeof(B);
    for (int64_t row = 0; row < rows.size; ++row) {
        char *result = arrays[0] + row * rows.strides[0];
        char *a = arrays[1] + row * rows.strides[1], *b = arrays[2] + row * rows.strides[2];
        if (dense && dense_a && dense_b)
            dense_row<Function, 1, 1>(&item<Result>(result, 0), &item<A>(a, 0), &item<B>(b, 0), along.size);
        else if (dense && dense_a && !from_b)
            dense_row<Function, 1, 0>(&item<Result>(result, 0), &item<A>(a, 0), &item<B>(b, 0), along.size);
        else if (dense && !from_a && dense_b)
            dense_row<Function, 0, 1>(&item<Result>(result, 0), &item<A>(a, 0), &item<B>(b, 0), along.size);
        else
            for (int64_t i = 0; i < along.size; ++i)
                item<Result>(result, i * to) = Function()(item<A>(a, i * from_a), item<B>(b, i * from_b));
    }
}

#define BINARY(name, expression)                                \
    struct name {                                               \
        template <class T>                                      \
        auto operator()(T a, T b) const { return expression; }  \
    }

BINARY(Add, a + b);
BINARY(Sub, a - b);
BINARY(Mul, a * b);
BINARY(Div, a / b);
BINARY(Min, (a < b) | (a != a) ? a : b);
BINARY(Max, (a > b) | (a != a) ? a : b);
BINARY(PRelu, a * (a < 0 ? b : T(1)));
BINARY(Equal, a == b);
BINARY(NotEqual, a != b);
BINARY(GreaterOrEqual, a >= b);
BINARY(Greater, a > b);
BINARY(LessOrEqual, a <= b);
BINARY(Less, a < b);

struct Row {
    const char *signature;
    Loop loop;
};

#define ON_FLOATS(name, Function) {name " f4 f4 f4", binary_loop<Function, float, float, float>}

constexpr Row kLoops[] = {
    ON_FLOATS("add", Add),
    ON_FLOATS("sub", Sub),
    ON_FLOATS("mul", Mul),
    ON_FLOATS("div", Div),
    ON_FLOATS("min", Min),
    ON_FLOATS("max", Max),
    ON_FLOATS("prelu", PRelu),
    ON_FLOATS("eq", Equal),
    ON_FLOATS("ne", NotEqual),
    ON_FLOATS("ge", GreaterOrEqual),
    ON_FLOATS("gt", Greater),
    ON_FLOATS("le", LessOrEqual),
    ON_FLOATS("lt", Less),
};

}  // namespace

template <int Lanes>
Loop find_loop(const char *signature) noexcept {
    for (const Row &row : kLoops)
        if (!std::strcmp(row.signature, signature)) return row.loop;
    return nullptr;
}

template Loop find_loop<LANES>(const char *) noexcept;

}  // namespace elementwise

// Exponentials and sines of vectors, to about an ulp or two. NaN stays NaN. Most polynomials are minimax fits.
#pragma once

#include "vector.h"

BEGIN_KERNELS

template <class... Rest>
ALWAYS_INLINE Vec polynomial(Vec x, float constant, Rest... higher) {
    if constexpr (sizeof...(higher) == 0) {
        return splat(constant);
    } else {
        return polynomial(x, higher...) * x + constant;
    }
}

constexpr float kLeastExponent = -87.33654f;  // the logarithm of the smallest normal float
constexpr float kLog2E = 1.44269504f;

// (exp(x) - 1) / x, for x within half of ln 2.
ALWAYS_INLINE Vec exponential_slope(Vec x) {
    return polynomial(x, 1.f, 0.5000000095f, 0.1666651893f, 0.04166620616f, 8.368881014e-3f, 1.395047273e-3f);
}

// Results too small to be normal floats are 0: those are a hundred times slower to compute with.
ALWAYS_INLINE Vec exponential(Vec x) {
    const Vec bounded = clamped(x, kLeastExponent, 88.9f);
    const Vec n = (bounded * kLog2E + kRounder) - kRounder;
    const Vec r = bounded - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2, in two parts
    const Vec power = exponential_slope(r) * r + 1;
    const Vec highest = at_most(n, splat(127));  // 2**128 is no float
    const Vec result = times_power_of_two(power + power * (n - highest), highest);
    return x < kLeastExponent ? Vec{} : result;
}

// Returns 2**x, for x from -126 to 127.
ALWAYS_INLINE Vec binary_exponential(Vec x) {
    const Vec power = polynomial(fraction_of(x), 1.000000072f, 0.6931469671f, 0.2402211972f, 5.550713276e-2f,
                                 9.675541540e-3f, 1.327647174e-3f);
    return times_power_of_two(power, x);
}

ALWAYS_INLINE Vec sigmoid(Vec x) {
    const Vec power = binary_exponential(clamped(x * -kLog2E, -100, 126));
    return x < kLeastExponent ? Vec{} : reciprocal(1 + power);
}

ALWAYS_INLINE Vec with_sign_of(Vec x, Vec size) { return Vec(Ints(size) | (Ints(x) ^ Ints(absolute(x)))); }

ALWAYS_INLINE Vec square_root(Vec x) {
    float lanes[kLanes];
    store(lanes, x);
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = __builtin_sqrtf(lanes[lane]);
    return load(lanes);
}

// From its series, about 0, an eighth of a turn or a quarter, whichever is nearest.
ALWAYS_INLINE Vec arc_tangent(Vec x) {
    const Vec size = absolute(x);
    const Ints is_far = size > 2.4142135f, is_near = size < 0.41421356f;
    const Vec t = (is_far ? splat(-1) : is_near ? size : size - 1) / (is_far ? size : is_near ? splat(1) : size + 1);
    const Vec series =
        polynomial(t * t, 1.f, -1.f / 3, 1.f / 5, -1.f / 7, 1.f / 9, -1.f / 11, 1.f / 13, -1.f / 15, 1.f / 17);
    return with_sign_of(x, t * series + (is_far ? splat(1.57079633f) : is_near ? Vec{} : splat(0.785398163f)));
}

ALWAYS_INLINE Vec hyperbolic_tangent(Vec x) {
    const Vec size = at_most(absolute(x), splat(10));
    const Vec near_zero =
        polynomial(size * size, 1.f, -0.3333314880f, 0.1332599604f, -0.05305349827f, 0.01725805750f) * size;
    const Vec result = size < 0.5f ? near_zero : 1 - 2 / (binary_exponential(size * (2 * kLog2E)) + 1);
    return with_sign_of(x, result);
}

// exp(x) - 1, for x up to 0.
ALWAYS_INLINE Vec exponential_less_one(Vec x) {
    const Vec small = at_least(x, splat(-0.34f));
    return x > -0.34f ? exponential_slope(small) * small : exponential(x) - 1;
}

// log(1 + exp(x)), from the series of artanh.
ALWAYS_INLINE Vec softplus(Vec x) {
    const Vec small = exponential(-absolute(x));
    const Vec z = small / (1 + small / 2);
    const Vec square = z < 1e-9f ? Vec{} : z * z / 4;
    return at_least(x, Vec{}) + z * polynomial(square, 1.f, 1.f / 3, 1.f / 5, 1.f / 7, 1.f / 9, 1.f / 11, 1.f / 13);
}

ALWAYS_INLINE Vec mish(Vec x) {
    const Vec power = exponential(at_most(x, splat(20)));
    const Vec n = power * (power + 2);
    return x * (n / (n + 2));
}

// The normal distribution's share beyond `size`, which is from 0 to 6.
ALWAYS_INLINE Vec normal_tail(Vec size) {
    return binary_exponential(polynomial(size, -0.9999997247f, -1.151119846f, -0.4590837596f, -5.287774410e-2f,
                                         7.607421389e-3f, -5.369627970e-4f, -3.062170236e-5f, 9.099049764e-6f,
                                         -5.143196243e-7f));
}

// x * Phi(x). Beyond 6 the tail counts as 0.
ALWAYS_INLINE Vec gelu(Vec x) {
    const Vec size = at_most(absolute(x), splat(6));
    return at_least(x, Vec{}) - (size < 6.f ? size : Vec{}) * normal_tail(size);
}

ALWAYS_INLINE Vec error_function(Vec x) {
    const Vec size = at_most(absolute(x), splat(4.24f));
    const Vec series = polynomial(size * size, 1.f, -1.f / 3, 1.f / 10, -1.f / 42, 1.f / 216, -1.f / 1320, 1.f / 9360);
    return with_sign_of(x, size < 0.6f ? 1.12837917f * size * series : 1 - 2 * normal_tail(size * 1.41421356f));
}

// The sine of x plus so many half turns: 0 or 0.5. Whole half turns are taken off in double precision.
ALWAYS_INLINE Vec sine(Vec x, double half_turns) {
    using Doubles = double __attribute__((vector_size(8 * kLanes)));
    constexpr double kDoubleRounder = 0x1.8p52;
    constexpr float kMostReduced = 1e6f;  // so that the first part of pi times a count of turns is exact
    const Doubles wide = __builtin_convertvector(x, Doubles);
    const Doubles whole = ((wide * 0.3183098861837907 + half_turns) + kDoubleRounder) - kDoubleRounder;
    const Doubles turns = whole - half_turns;
    const Vec r = __builtin_convertvector(wide - turns * 0x1.921fb544p1 - turns * 1.2154201013012384e-10, Vec);
    const Vec series =
        polynomial(r * r, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800, 1.f / 6227020800.f);
    const Words is_odd = Words(__builtin_convertvector(whole, Vec) + kRounder) << 31;
    Vec result = Vec(Words(clamped(r * series, -1, 1)) ^ is_odd);
    if (across_lanes<Above>(absolute(x) <= kMostReduced ? Vec{} : splat(1)) != 0) {
        for (int lane = 0; lane < kLanes; ++lane) {
            if (!(std::abs(x[lane]) <= kMostReduced)) result[lane] = half_turns ? std::cos(x[lane]) : std::sin(x[lane]);
        }
    }
    return result;
}

END_KERNELS

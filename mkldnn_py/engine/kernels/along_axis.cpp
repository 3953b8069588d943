// Kernels that work along one axis: on rows if it is the innermost, and else on vectors of columns.
#include "functions.h"

BEGIN_KERNELS
namespace {

// Long sums are taken in runs of this many vectors, and in runs of runs, which keeps their error small.
constexpr int64_t kRun = 256;

template <class Join>
constexpr float kNothing = std::is_same_v<Join, Plus>      ? 0
                           : std::is_same_v<Join, Smaller> ? kInfinity
                                                           : -kInfinity;

// Joins term(0) to term(count - 1).
template <class Join, class Term>
ALWAYS_INLINE Vec joined(int64_t count, Term term) {
    const Join join;
    const Vec nothing = splat(kNothing<Join>);
    Vec total = nothing;
    for (int64_t start = 0; start < count; start += kRun * kRun) {
        Vec runs = nothing;
        for (int64_t first = start; first < std::min(start + kRun * kRun, count); first += kRun) {
            const int64_t end = std::min(first + kRun, count);
            Vec even = nothing, odd = nothing;
            int64_t k = first;
            for (; k + 1 < end; k += 2) {
                even = join(even, term(k));
                odd = join(odd, term(k + 1));
            }
            runs = join(runs, join(k < end ? join(even, term(k)) : even, odd));
        }
        total = join(total, runs);
    }
    return total;
}

// Joins what `term` makes of each value of a row. It must make nothing of `filler`.
template <class Join, class Term>
ALWAYS_INLINE float joined_row(const float *row, int64_t length, float filler, Term term) {
    const int64_t whole = length / kLanes;
    const Vec total = joined<Join>(whole, [&](int64_t k) INLINED { return term(load(row + k * kLanes)); });
    return across_lanes<Join>(Join()(total, term(load(row + whole * kLanes, length % kLanes, filler))));
}

struct Itself {
    ALWAYS_INLINE Vec operator()(Vec value) const { return value; }
};
struct Squared {
    ALWAYS_INLINE Vec operator()(Vec value) const { return value * value; }
};

// Calls reduce(join, term) with those of a statistic.
template <class Reduce>
ALWAYS_INLINE void by_statistic(Statistic statistic, Reduce reduce) {
    if (statistic == Statistic::kMax) return reduce(Larger(), Itself());
    if (statistic == Statistic::kMin) return reduce(Smaller(), Itself());
    if (statistic == Statistic::kMeanSquare) return reduce(Plus(), Squared());
    reduce(Plus(), Itself());
}

void reduce_rows(Statistic statistic, const float *rows, int64_t count, int64_t length, float divisor, float *result) {
    by_statistic(statistic, [&](auto join, auto term) {
        using Join = decltype(join);
        for (int64_t row = 0; row < count; ++row) {
            result[row] = joined_row<Join>(rows + row * length, length, kNothing<Join>, term) / divisor;
        }
    });
}

void reduce_columns(Statistic statistic, const Columns &matrix, float divisor, float *result) {
    by_statistic(statistic, [&](auto join, auto term) {
        each_vector(matrix.columns, [&](int64_t at, int64_t lanes) INLINED {
            const auto row = [&](int64_t k)
                                 INLINED { return term(load(matrix.start + k * matrix.stride + at, lanes)); };
            store(result + at, joined<decltype(join)>(matrix.length, row) / divisor, lanes);
        });
    });
}

void scale_row(float *row, int64_t length, float factor) {
    each_vector(length,
                [&](int64_t at, int64_t lanes) INLINED { store(row + at, load(row + at, lanes) * factor, lanes); });
}

void softmax_row(const float *row, int64_t length, float *result) {
    const float largest = joined_row<Above>(row, length, -kInfinity, Itself());
    double total = 0;
    for (int64_t first = 0; first < length; first += 4 * kRun) {
        Vec sum{};
        each_vector(std::min(4 * kRun, length - first), [&](int64_t at, int64_t lanes) INLINED {
            const Vec value = exponential(load(row + first + at, lanes, -kInfinity) - largest);
            store(result + first + at, value, lanes);
            sum += value;
        });
        total += across_lanes<Plus>(sum);
    }
    scale_row(result, length, 1 / float(total));
}

// The largest value's own 1 is left out of the sum, where it would swamp the others.
void log_softmax_row(const float *row, int64_t length, float *result) {
    const float largest = joined_row<Larger>(row, length, -kInfinity, Itself());
    const auto unless_largest = [=](Vec x) INLINED { return x - largest == 0 ? Vec{} : exponential(x - largest); };
    const auto if_largest = [=](Vec x) INLINED { return x == largest ? splat(1) : Vec{}; };
    const float ties = joined_row<Plus>(row, length, -kInfinity, if_largest) - 1;
    const float shift = std::log1p(joined_row<Plus>(row, length, -kInfinity, unless_largest) + ties);
    each_vector(length, [&](int64_t at, int64_t lanes)
                            INLINED { store(result + at, load(row + at, lanes) - largest - shift, lanes); });
}

void softmax_columns(const Columns &matrix, float *result) {
    const int64_t length = matrix.length, stride = matrix.stride;
    each_vector(matrix.columns, [&](int64_t at, int64_t lanes) {
        const float *from = matrix.start + at;
        float *to = result + at;
        const Vec largest = joined<Above>(length, [&](int64_t k) INLINED { return load(from + k * stride, lanes); });
        const Vec total = joined<Plus>(length, [&](int64_t k) INLINED {
            const Vec value = exponential(load(from + k * stride, lanes) - largest);
            store(to + k * stride, value, lanes);
            return value;
        });
        const Vec factor = 1 / total;
        for (int64_t k = 0; k < length; ++k) store(to + k * stride, load(to + k * stride, lanes) * factor, lanes);
    });
}

void normalize_row(const float *row, int64_t length, float epsilon, bool centres, const float *scale,
                   const float *shift, float *result) {
    const float origin = row[0];  // summed about its first value, a flat row has exactly that mean
    const auto from_origin = [=](Vec value) INLINED { return value - origin; };
    const float mean = centres ? origin + joined_row<Plus>(row, length, origin, from_origin) / length : 0;
    const auto squared = [=](Vec value) INLINED { return (value - mean) * (value - mean); };
    const float factor = 1 / std::sqrt(joined_row<Plus>(row, length, mean, squared) / length + epsilon);
    each_vector(length, [&](int64_t at, int64_t lanes) INLINED {
        const Vec normal = (load(row + at, lanes) - mean) * factor;
        store(result + at, normal * load(scale + at, lanes) + load(shift + at, lanes), lanes);
    });
}

void interpolate(const Sampling &sampling, const float *source, Range positions, float *result) {
    const int64_t taps = sampling.taps, inner = sampling.inner;
    for (int64_t position = positions.first; position < positions.end; ++position) {
        const float *weights = sampling.weights + position * taps;
        const int64_t *old = sampling.positions + position * taps;
        each_vector(inner, [&](int64_t at, int64_t lanes) INLINED {
            Vec sum{};
            for (int64_t tap = 0; tap < taps; ++tap) sum += load(source + old[tap] * inner + at, lanes) * weights[tap];
            store(result + position * inner + at, sum, lanes);
        });
    }
}

// A vector of new positions mostly reads within two of old ones, from which a shuffle then picks.
void interpolate_rows(const Sampling &sampling, const Columns &source, int64_t count, float *result) {
    const int64_t taps = sampling.taps;
    each_vector(count, [&](int64_t at, int64_t lanes) {
        for (int64_t tap = 0; tap < taps; ++tap) {
            const auto entry = [&](int64_t lane) { return (at + std::min(lane, lanes - 1)) * taps + tap; };
            const int64_t first = sampling.positions[entry(0)], left = source.columns - first;
            Ints picks;
            Vec weights;
            bool are_near = true;
            for (int lane = 0; lane < kLanes; ++lane) {
                const int64_t further = sampling.positions[entry(lane)] - first;
                picks[lane] = int32_t(further), weights[lane] = sampling.weights[entry(lane)];
                are_near &= is_within(further, 2 * kLanes);
            }
            for (int64_t row = 0; row < source.length; ++row) {
                const float *const old = source.start + row * source.stride;
                float *const to = result + row * count + at;
                Vec picked = {};
                if (are_near) {
                    const Vec second = left > kLanes ? load(old + first + kLanes, left - kLanes) : Vec{};
                    picked = __builtin_shuffle(load(old + first, left), second, picks);
                }
                for (int lane = 0; !are_near && lane < lanes; ++lane)
                    picked[lane] = old[sampling.positions[entry(lane)]];
                store(to, picked * weights + (tap ? load(to, lanes) : Vec{}), lanes);
            }
        }
    });
}

Extremes find_extremes(const float *values, int64_t count) {
    Vec least{}, most{}, nan_unless_finite{};
    each_vector(count, [&](int64_t at, int64_t lanes) INLINED {
        const Vec value = load(values + at, lanes);
        least = at_most(least, value);
        most = at_least(most, value);
        nan_unless_finite += value - value;
    });
    return {across_lanes<Smaller>(least), across_lanes<Larger>(most), across_lanes<Plus>(nan_unless_finite)};
}

}  // namespace

void add_along_axis(Kernels &kernels) {
    kernels.reduce_rows = reduce_rows;
    kernels.reduce_columns = reduce_columns;
    kernels.scale_row = scale_row;
    kernels.softmax_row = softmax_row;
    kernels.softmax_columns = softmax_columns;
    kernels.normalize_row = normalize_row;
    kernels.interpolate = interpolate;
    kernels.interpolate_rows = interpolate_rows;
    kernels.log_softmax_row = log_softmax_row;
    kernels.find_extremes = find_extremes;
}

END_KERNELS

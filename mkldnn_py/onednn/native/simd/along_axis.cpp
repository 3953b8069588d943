#include "../along_axis.h"

#include <cmath>

#include "../team.h"
#include "functions.h"

namespace along_axis {
namespace {

constexpr int64_t kRun = 256;  // long sums are taken in runs of this many vectors, and runs of runs, which keeps their error small
constexpr int64_t kBands = 24, kNarrow = 512;

int64_t bytes_of(const Extent &extent) { return extent.outer * extent.length * extent.inner * 4; }

// Calls body(slab, column, count) for each vector of columns in each slab.
template <class Body>
void each_column_vector(const Extent &extent, int64_t cost, int threads, Body body) {
    const int64_t vectors = divide_up(extent.inner, kLanes);
    team::share(extent.outer * vectors, cost, threads, [&](int64_t first, int64_t last) {
        for (int64_t item = first; item < last; ++item)
            body(item / vectors, item % vectors * kLanes, extent.inner - item % vectors * kLanes);
    });
}

// Joins term(0) to term(count - 1).
template <class Join, class Term>
ALWAYS_INLINE Vec joined(int64_t count, float nothing, Join join, Term term) {
    Vec total = splat(nothing);
    for (int64_t start = 0; start < count; start += kRun * kRun) {
        Vec runs = splat(nothing);
        for (int64_t first = start; first < std::min(start + kRun * kRun, count); first += kRun) {
            const int64_t last = std::min(first + kRun, count);
            Vec even = splat(nothing), odd = even;
            int64_t k = first;
            for (; k + 1 < last; k += 2) even = join(even, term(k)), odd = join(odd, term(k + 1));
            runs = join(runs, join(k < last ? join(even, term(k)) : even, odd));
        }
        total = join(total, runs);
    }
    return total;
}

// Joins what `term` makes of each value of a row. It must make `nothing` of `filler`.
template <class Join, class Term>
ALWAYS_INLINE float joined_row(const float *row, int64_t length, float filler, float nothing, Join join, Term term) {
    const int64_t whole = length / kLanes;
    const Vec total = joined(whole, nothing, join, [&](int64_t k) { return term(load(row + k * kLanes)); });
    return across_lanes(join(total, term(load(row + whole * kLanes, length % kLanes, filler))), join);
}

constexpr auto plus = [](Vec a, Vec b) { return a + b; };
constexpr auto itself = [](Vec value) { return value; };

template <class Join, class Term>
void reduce_with(const Extent &extent, float nothing, Join join, Term term, float divisor, const float *x,
                 float *result, int threads) {
    const int64_t length = extent.length, inner = extent.inner;
    if (inner == 1)
        return team::share(extent.outer, bytes_of(extent), threads, [&](int64_t first, int64_t last) {
            for (int64_t row = first; row < last; ++row)
                result[row] = joined_row(x + row * length, length, nothing, nothing, join, term) / divisor;
        });
    if (extent.outer <= 2 && inner <= kNarrow && length >= kBands * kBands) {
        // Threads take bands of a large map, as the layers around do, so that it stays in their own caches.
        float bands[kBands][kNarrow];
        for (int64_t slab = 0; slab < extent.outer; ++slab, x += length * inner, result += inner) {
            team::share(kBands, 4 * length * inner, threads, [&](int64_t first, int64_t last) {
                for (int64_t band = first; band < last; ++band) {
                    const int64_t start = band * length / kBands, rows = (band + 1) * length / kBands - start;
                    each_vector(inner, [&](int64_t column, int64_t count) {
                        const auto row = [&](int64_t k) { return term(load(x + (start + k) * inner + column, count)); };
                        store(bands[band] + column, joined(rows, nothing, join, row));
                    });
                }
            });
            each_vector(inner, [&](int64_t column, int64_t count) {
                const auto band = [&](int64_t k) { return load(bands[k] + column); };
                store(result + column, joined(kBands, nothing, join, band) / divisor, count);
            });
        }
        return;
    }
    each_column_vector(extent, bytes_of(extent), threads, [&](int64_t slab, int64_t column, int64_t count) {
        const float *from = x + slab * length * inner + column;
        const Vec total = joined(length, nothing, join, [&](int64_t k) { return term(load(from + k * inner, count)); });
        store(result + slab * inner + column, total / divisor, count);
    });
}

}  // namespace

template <int Lanes>
void softmax(const Extent &extent, const float *x, float *result, int threads) noexcept {
    const int64_t length = extent.length, inner = extent.inner;
    if (inner == 1)
        return team::share(extent.outer, 4 * bytes_of(extent), threads, [&](int64_t first, int64_t last) {
            for (int64_t row = first; row < last; ++row) {
                float *to = result + row * length;
                const float factor =
                    1 / shifted_exponentials(x + row * length, to, length, largest_of(x + row * length, length));
                each_vector(length,
                            [&](int64_t at, int64_t count) { store(to + at, load(to + at, count) * factor, count); });
            }
        });
    each_column_vector(extent, 4 * bytes_of(extent), threads, [&](int64_t slab, int64_t column, int64_t count) {
        const float *from = x + slab * length * inner + column;
        float *to = result + slab * length * inner + column;
        const Vec largest =
            joined(length, -kInfinity, at_least, [&](int64_t k) { return load(from + k * inner, count); });
        const Vec factor = 1 / joined(length, 0, plus, [&](int64_t k) {
                               const Vec value = exponential(load(from + k * inner, count) - largest);
                               store(to + k * inner, value, count);
                               return value;
                           });
        for (int64_t k = 0; k < length; ++k) store(to + k * inner, load(to + k * inner, count) * factor, count);
    });
}

template <int Lanes>
void normalize(const Extent &extent, float epsilon, bool centres, const float *x, const float *scale,
               const float *shift, float *result, int threads) noexcept {
    const int64_t length = extent.length;
    team::share(extent.outer, 2 * bytes_of(extent), threads, [&](int64_t first, int64_t last) {
        for (int64_t row = first; row < last; ++row) {
            const float *from = x + row * length;
            // Summed about its first value, a flat row has exactly that mean.
            const float origin = from[0];
            const auto from_origin = [=](Vec value) { return value - origin; };
            const float mean = centres ? origin + joined_row(from, length, origin, 0, plus, from_origin) / length : 0;
            const auto squared = [=](Vec value) { return (value - mean) * (value - mean); };
            const float factor = 1 / std::sqrt(joined_row(from, length, mean, 0, plus, squared) / length + epsilon);
            each_vector(length, [&](int64_t at, int64_t count) {
                const Vec normal = (load(from + at, count) - mean) * factor;
                store(result + row * length + at, normal * load(scale + at, count) + load(shift + at, count), count);
            });
        }
    });
}

template <int Lanes>
void reduce(const Extent &extent, Statistic statistic, const float *x, float *result, int threads) noexcept {
    const float divisor = statistic == kMean || statistic == kMeanSquare ? extent.length : 1;
    const auto run = [&](float nothing, auto join, auto term) {
        reduce_with(extent, nothing, join, term, divisor, x, result, threads);
    };
    if (statistic == kMax) return run(-kInfinity, [](Vec a, Vec b) { return larger(a, b); }, itself);
    if (statistic == kMin) return run(kInfinity, [](Vec a, Vec b) { return smaller(a, b); }, itself);
    if (statistic == kMeanSquare) return run(0, plus, [](Vec value) { return value * value; });
    run(0, plus, itself);
}

template <int Lanes>
void interpolate(const Extent &extent, int64_t count, int64_t taps, const int64_t *positions, const float *weights,
                 const float *x, float *result, int threads) noexcept {
    const int64_t inner = extent.inner;
    team::share(extent.outer * count, extent.outer * count * inner * 4, threads, [&](int64_t first, int64_t last) {
        for (int64_t item = first, slab = first / count, position = first % count; item < last; ++item) {
            const float *from = x + slab * extent.length * inner, *weight = weights + position * taps;
            const int64_t *source = positions + position * taps;
            if (inner == 1) {
                float sum = 0;
                for (int64_t tap = 0; tap < taps; ++tap) sum += from[source[tap]] * weight[tap];
                result[item] = sum;
            } else {
                each_vector(inner, [&](int64_t at, int64_t lanes) {
                    Vec sum{};
                    for (int64_t tap = 0; tap < taps; ++tap)
                        sum += load(from + source[tap] * inner + at, lanes) * weight[tap];
                    store(result + item * inner + at, sum, lanes);
                });
            }
            if (++position == count) position = 0, ++slab;
        }
    });
}

template void softmax<LANES>(const Extent &, const float *, float *, int) noexcept;
template void normalize<LANES>(const Extent &, float, bool, const float *, const float *, const float *, float *,
                               int) noexcept;
template void reduce<LANES>(const Extent &, Statistic, const float *, float *, int) noexcept;
template void interpolate<LANES>(const Extent &, int64_t, int64_t, const int64_t *, const float *, const float *,
                                 float *, int) noexcept;

}  // namespace along_axis

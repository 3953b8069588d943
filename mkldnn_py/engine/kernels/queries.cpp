// What a few queries need: products with keys and values where those lie, and rotary positions.
#include <array>
#include <utility>

#include "vector.h"

BEGIN_KERNELS
namespace {

constexpr int64_t kRowsAhead = 8, kLongestFetched = 256;
constexpr int kQueries = 3, kVectors = 4;  // whose weighted sums stay in registers

ALWAYS_INLINE void fetch_row(const RowsInPlace &rows, int64_t row) {
    for (int64_t at = 0; at < rows.length * 4; at += kLineBytes) fetch(rows.start, 4 * row * rows.stride + at);
}

// Returns the sum of each vector's lanes, in the lane of its own number.
template <int Count = kLanes>
ALWAYS_INLINE Vec sums_of_lanes(Vec *vectors) {
    constexpr int kHalf = Count / 2;
    UNROLLED for (int k = 0; k < kHalf; ++k) {
        const Vec a = vectors[k], b = vectors[k + kHalf];
        Ints kept, crossed;
        UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
            kept[lane] = lane + (lane & kHalf ? kLanes : 0);
            crossed[lane] = (lane ^ kHalf) + (lane & kHalf ? kLanes : 0);
        }
        vectors[k] = __builtin_shuffle(a, b, kept) + __builtin_shuffle(a, b, crossed);
    }
    if constexpr (kHalf > 1) return sums_of_lanes<kHalf>(vectors);
    return vectors[0];
}

// It writes whole vectors of scores.
void dot_rows(const RowsInPlace &keys, const float *const *queries, int64_t count, float *scores, int64_t stride) {
    for (int64_t first = 0; first < keys.count; first += kLanes) {
        const float *rows[kLanes];
        UNROLLED for (int k = 0; k < kLanes; ++k) rows[k] =
            keys.start + std::min(first + k, keys.count - 1) * keys.stride;
        for (int64_t query = 0; query < count; ++query) {
            for (int64_t k = query; k < kLanes && keys.length <= kLongestFetched; k += count)
                fetch_row(keys, first + kRowsAhead + k);
            Vec sums[kLanes] = {};
            each_vector(keys.length, [&](int64_t at, int64_t lanes) INLINED {
                const Vec part = load(queries[query] + at, lanes);
                UNROLLED for (int k = 0; k < kLanes; ++k) sums[k] += part * load(rows[k] + at, lanes);
            });
            store(scores + query * stride + first, sums_of_lanes(sums));
        }
    }
}

// Adds to `sums`. Only its last vector may be short.
template <int Queries, int Vectors, bool IsWhole>
void weigh_sized(const RowsInPlace &values, const Matrix &weights, int64_t ahead, float *sums, int64_t stride) {
    Vec totals[Queries][Vectors];
    UNROLLED for (int k = 0; k < Queries * Vectors; ++k) totals[k / Vectors][k % Vectors] =
        load(sums + k / Vectors * stride + k % Vectors * kLanes);
    for (int64_t row = 0; row < values.count; ++row) {
        const float *const own = values.start + row * values.stride;
        UNROLLED for (int at = 0; at < Vectors * kLanes * 4; at += kLineBytes) fetch(own, ahead + at);
        Vec factors[Queries];
        UNROLLED for (int q = 0; q < Queries; ++q) factors[q] = splat(weights.start[q * weights.row_stride + row]);
        UNROLLED for (int v = 0; v < Vectors; ++v) {
            const Vec part = IsWhole ? load(own + v * kLanes) : load(own, values.length);
            UNROLLED for (int q = 0; q < Queries; ++q) totals[q][v] += factors[q] * part;
        }
    }
    UNROLLED for (int k = 0; k < Queries * Vectors; ++k)
        store(sums + k / Vectors * stride + k % Vectors * kLanes, totals[k / Vectors][k % Vectors]);
}

template <int Vectors, bool IsWhole>
constexpr std::array kByQueries{weigh_sized<1, Vectors, IsWhole>, weigh_sized<2, Vectors, IsWhole>,
                                weigh_sized<kQueries, Vectors, IsWhole>};

// It writes whole vectors of sums. A few rows at a time serve all queries, from the first cache.
void weigh_rows(const RowsInPlace &values, const Matrix &weights, int64_t count, float *sums, int64_t stride) {
    for (int64_t query = 0; query < count; ++query)
        std::fill_n(sums + query * stride, round_up(values.length, kLanes), 0.f);
    for (int64_t row = 0; row < values.count; row += kRowsAhead) {
        for (int64_t at = 0, step; at < values.length; at += step) {
            const bool is_wide = values.length - at >= kVectors * kLanes;
            const RowsInPlace part{values.start + row * values.stride + at, values.stride,
                                   std::min(kRowsAhead, values.count - row), values.length - at};
            for (int64_t query = 0; query < count; query += kQueries) {
                const Matrix own{weights.start + query * weights.row_stride + row, weights.row_stride, 1};
                const auto &kernels = is_wide ? kByQueries<kVectors, true> : kByQueries<1, false>;
                kernels[std::min<int64_t>(kQueries, count - query) - 1](part, own, 4 * kRowsAhead * values.stride,
                                                                        sums + query * stride + at, stride);
            }
            step = (is_wide ? kVectors : 1) * kLanes;
        }
    }
}

void rotate_row(const Rotation &rotation, const float *x, const float *cosines, const float *sines, float *result) {
    const int64_t pairs = rotation.pairs, others = rotation.shares_angles ? 0 : pairs;
    for (int64_t k = 0; rotation.is_interleaved && k < pairs; ++k) {
        const float first = x[2 * k], second = x[2 * k + 1];
        result[2 * k] = first * cosines[k] - second * sines[k];
        result[2 * k + 1] = second * cosines[others + k] + first * sines[others + k];
    }
    each_vector(rotation.is_interleaved ? 0 : pairs, [&](int64_t k, int64_t n) INLINED {
        const Vec first = load(x + k, n), second = load(x + pairs + k, n);
        store(result + k, first * load(cosines + k, n) - second * load(sines + k, n), n);
        store(result + pairs + k, second * load(cosines + others + k, n) + first * load(sines + others + k, n), n);
    });
    for (int64_t k = 2 * pairs; k < rotation.length; ++k) result[k] = x[k];
}

}  // namespace

void add_queries(Kernels &kernels) {
    kernels.dot_rows = dot_rows;
    kernels.weigh_rows = weigh_rows;
    kernels.rotate_row = rotate_row;
}

END_KERNELS

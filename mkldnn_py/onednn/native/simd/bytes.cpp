// Whole arrays to bytes: by their own range, and through a table.
#include <cmath>

#include "../narrow.h"
#include "../team.h"
#include "narrow_vector.h"

namespace narrow {

template <int Lanes>
void quantize_by_range(const float *x, int64_t count, uint8_t *result, float *scale, uint8_t *zero,
                       int threads) noexcept {
    float least = 0, most = 0, check = 0;
    team::share(count, count, threads, [&](int64_t first, int64_t last) {
        Vec low = {}, high = {}, nan_unless_finite = {};
        each_vector(last - first, [&](int64_t at, int64_t lanes) {
            const Vec value = load(x + first + at, lanes);
            low = at_most(low, value), high = at_least(high, value), nan_unless_finite += value - value;
        });
#pragma omp critical(quantize_by_range)
        {
            least = std::min(least, across_lanes(low, smaller)), most = std::max(most, across_lanes(high, larger));
            check += sum_of_lanes(nan_unless_finite);
        }
    });
    const float range = (most - least) / 255, step = range > 0 ? range : 1;
    const float origin = std::isfinite(step + check) ? std::nearbyint(std::min(-least / step, 255.0f)) : 0;
    *scale = std::isfinite(step + check) ? step : NAN, *zero = uint8_t(origin);
    team::share(count, count, threads, [&](int64_t first, int64_t last) {
        const Vec divisor = splat(step), low = splat(-origin), high = splat(255 - origin);
        const float *const from = x + first;
        uint8_t *const to = result + first;
        const uint32_t added = uint32_t(origin);
        each_vector(last - first, [&](int64_t at, int64_t lanes) {
            store(to + at, at_most(at_least(load(from + at, lanes) / divisor, low), high), added, lanes);
        });
    });
}

template <int Lanes>
void look_up(const uint8_t *x, int64_t count, const uint8_t *table, uint8_t *result, int threads) noexcept {
    team::share(count, 4 * count, threads, [=](int64_t first, int64_t last) {
        const uint8_t *const from = x, *const values = table;
        uint8_t *const to = result;
        UNROLLED for (int64_t at = first; at < last; ++at) to[at] = values[from[at]];
    });
}

template void quantize_by_range<LANES>(const float *, int64_t, uint8_t *, float *, uint8_t *, int) noexcept;
template void look_up<LANES>(const uint8_t *, int64_t, const uint8_t *, uint8_t *, int) noexcept;

}  // namespace narrow

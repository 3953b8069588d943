#include "subnormals.h"

#include <cstring>

namespace engine {
namespace {

// Magnitudes are compared by their bits, in which NaN is the largest.
constexpr int32_t power_of_two(int exponent) { return (127 + exponent) << 23; }
constexpr int32_t kTiny = power_of_two(-63), kSmall = power_of_two(-16), kLarge = power_of_two(16);

int32_t magnitude(const float *value) {
    int32_t bits;
    std::memcpy(&bits, value, sizeof bits);
    return bits & INT32_MAX;
}

int32_t largest(const float *values, int64_t count) {
    int32_t found = 0;
#pragma omp simd reduction(max : found)
    for (int64_t index = 0; index < count; ++index) found = std::max(found, magnitude(values + index));
    return found;
}

// Only a sample is read: tiny weights that it misses are too few to cost much.
bool shows_tiny_values(const float *weights, int64_t count) {
    constexpr int64_t kRuns = 127, kRun = 16;
    for (int64_t run = 0; run < kRuns; ++run) {
        const Range part = part_of(count, run, kRuns);
        for (int64_t index = part.first; index < std::min(part.end, part.first + kRun); ++index) {
            if (const int32_t size = magnitude(weights + index); size && size < kTiny) return true;
        }
    }
    return false;
}

bool is_ordinary(int32_t size) { return size >= kSmall && size <= kLarge; }

}  // namespace

bool SubnormalGuard::may_flush(const Geometry &geometry, const float *source, const float *weights, int64_t count) {
    if (!has_tiny_weights_) {
        has_tiny_weights_ = shows_tiny_values(weights, count) && is_ordinary(largest(weights, count));
    }
    if (!*has_tiny_weights_) return false;
    const int64_t positions = geometry.batch * geometry.depth.size * geometry.height.size * geometry.width.size;
    int32_t found = 0;
    for (int64_t position = 0; position < positions; ++position) {
        found = std::max(found, largest(source + position * geometry.source_stride, geometry.groups * geometry.inputs));
    }
    return is_ordinary(found);
}

}  // namespace engine

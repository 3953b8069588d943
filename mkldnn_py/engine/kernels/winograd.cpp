// The transforms of Winograd's F(Side x Side). values/winograd.py has the matrices that these sums spell out.
//
// They mix all of a patch, so each result gets the rounding of its largest pixel, and any NaN. A patch in which that
// could show is uneven.
#include "vector.h"

BEGIN_KERNELS
namespace {

// F(4) interpolates at 0, at these and their negatives, and at infinity.
constexpr float kA = 0.625f, kB = 1.5f;
constexpr float kAA = kA * kA, kBB = kB * kB;
// A patch is even if its energy, the sum of its squares, is at most so many times that of each of its 3x3 windows.
constexpr float kMostEnergyRatio = 512;

ALWAYS_INLINE void transform_line(const Vec (&d)[4], Vec (&v)[4]) {
    v[0] = d[2] - d[0];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
}

ALWAYS_INLINE void transform_line(const Vec (&d)[6], Vec (&v)[6]) {
    const Vec even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
    const Vec even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
    v[0] = d[4] - (kAA + kBB) * d[2] + kAA * kBB * d[0];
    v[1] = even_a + kA * odd_a;
    v[2] = even_a - kA * odd_a;
    v[3] = even_b + kB * odd_b;
    v[4] = even_b - kB * odd_b;
    v[5] = d[5] - (kAA + kBB) * d[3] + kAA * kBB * d[1];
}

ALWAYS_INLINE void restore_line(const Vec (&m)[4], Vec (&y)[2]) {
    y[0] = m[0] + (m[1] + m[2]);
    y[1] = (m[1] - m[2]) + m[3];
}

ALWAYS_INLINE void restore_line(const Vec (&m)[6], Vec (&y)[4]) {
    const Vec sum_a = m[1] + m[2], difference_a = m[1] - m[2];
    const Vec sum_b = m[3] + m[4], difference_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = kA * difference_a + kB * difference_b;
    y[2] = kAA * sum_a + kBB * sum_b;
    y[3] = m[5] + kA * kAA * difference_a + kB * kBB * difference_b;
}

template <int Side>
bool is_even(const Geometry &geometry, const float *source, const Patch &patch, float energy) {
    if (!(energy < kInfinity)) return false;
    const int64_t rows = std::min<int64_t>(Side, geometry.height.result - patch.y);
    const int64_t columns = std::min<int64_t>(Side, geometry.width.result - patch.x);
    const float needed = energy / kMostEnergyRatio;
    const auto energy_at = [&](int64_t y, int64_t x) {
        const float *pixel = patch.pixel(geometry, source, y, x, nullptr);
        Vec sum{};
        each_vector(pixel ? geometry.inputs : 0, [&](int64_t at, int64_t lanes) INLINED {
            const Vec value = load(pixel + at, lanes);
            sum += value * value;
        });
        return across_lanes<Plus>(sum);
    };

    // Each window holds one of the pixels in the middle, which is nearly always enough.
    bool is_enough = true;
    for (int64_t y = Side / 2; y <= std::max<int64_t>(Side / 2, rows - 1); ++y) {
        for (int64_t x = Side / 2; x <= std::max<int64_t>(Side / 2, columns - 1); ++x) {
            is_enough &= energy_at(y, x) >= needed;
        }
    }
    if (is_enough) return true;

    float pixels[Side + 2][Side + 2];
    for (int64_t y = 0; y < rows + 2; ++y) {
        for (int64_t x = 0; x < columns + 2; ++x) pixels[y][x] = energy_at(y, x);
    }
    for (int64_t y = 0; y < rows; ++y) {
        for (int64_t x = 0; x < columns; ++x) {
            float window = 0;
            for (int tap = 0; tap < 9; ++tap) window += pixels[y + tap / 3][x + tap % 3];
            if (window < needed) return false;
        }
    }
    return true;
}

// Returns the patch's energy.
template <int Side, bool IsInside>
float transform_pixels(const Geometry &geometry, const float *source, const Patch &patch, float *to, int64_t stride) {
    constexpr int kSpan = Side + 2;
    const int64_t height = geometry.height.size, top = geometry.height.origin(patch.y);
    const int64_t width = geometry.width.size, left = geometry.width.origin(patch.x);
    const int64_t step = geometry.source_stride;
    const int64_t line = width * step;
    const int64_t origin = (patch.sample * height + top) * line + left * step;
    Vec energy{};
    each_vector(geometry.inputs, [&](int64_t channel, int64_t lanes) INLINED {
        Vec half[kSpan][kSpan], given[kSpan], made[kSpan];
        UNROLLED for (int y = 0; y < kSpan; ++y) {
            Vec squares{};
            UNROLLED for (int x = 0; x < kSpan; ++x) {
                const bool is_inside = IsInside || (is_within(top + y, height) && is_within(left + x, width));
                given[x] = is_inside ? load(source + (origin + y * line + x * step + channel), lanes) : Vec{};
                squares += given[x] * given[x];
            }
            energy += squares;
            transform_line(given, half[y]);
        }
        float *point = to + channel;
        UNROLLED for (int x = 0; x < kSpan; ++x, point += stride) {
            UNROLLED for (int y = 0; y < kSpan; ++y) given[y] = half[y][x];
            transform_line(given, made);
            UNROLLED for (int y = 0; y < kSpan; ++y) store(point + y * kSpan * stride, made[y]);
        }
    });
    return across_lanes<Plus>(energy);
}

template <int Side>
bool transform(const Geometry &geometry, const float *source, const Patch &patch, float *points, int64_t stride) {
    const auto fits = [](const Axis &axis, int64_t at) {
        return axis.origin(at) >= 0 && axis.origin(at) + Side + 2 <= axis.size;
    };
    const bool is_inside = fits(geometry.height, patch.y) && fits(geometry.width, patch.x);
    const auto run = is_inside ? transform_pixels<Side, true> : transform_pixels<Side, false>;
    return is_even<Side>(geometry, source, patch, run(geometry, source, patch, points, stride));
}

template <int Side, bool IsWhole>
void restore_pixels(const Geometry &geometry, const Output &output, const float *bias, const Patch &patch,
                    Range columns, const float *points, int64_t stride) {
    constexpr int kSpan = Side + 2;
    const int64_t width = geometry.width.result, step = output.stride;
    const int64_t rows = std::min<int64_t>(Side, geometry.height.result - patch.y);
    const int64_t positions = std::min<int64_t>(Side, width - patch.x);
    const int64_t first = geometry.result_grid().index_of({patch.sample, 0, patch.y, patch.x});
    const FloatEpilogue epilogue = output.in_registers(first, columns.first);
    float *const result = output.at(first, columns.first);
    each_vector(columns.size(), [&](int64_t at, int64_t lanes) INLINED {
        Vec half[kSpan][Side], given[kSpan], made[Side];
        UNROLLED for (int x = 0; x < kSpan; ++x) {
            UNROLLED for (int y = 0; y < kSpan; ++y) given[y] = load(points + (y * kSpan + x) * stride + at);
            restore_line(given, half[x]);
        }
        const Vec added = bias ? load(bias + columns.first + at, lanes) : Vec{};
        UNROLLED for (int y = 0; y < Side; ++y) {
            UNROLLED for (int x = 0; x < kSpan; ++x) given[x] = half[x][y];
            restore_line(given, made);
            UNROLLED for (int x = 0; x < Side; ++x) {
                if (!IsWhole && (y >= rows || x >= positions)) continue;
                const int64_t row = y * width + x;
                store(result + row * step + at, finished(epilogue, made[x] + added, row, at, lanes), lanes);
            }
        }
    });
    for (int64_t y = 0; y < rows; ++y) output.run_steps({first + y * width, positions, columns.first, columns.size()});
}

template <int Side>
void restore(const Geometry &geometry, const Output &output, const float *bias, const Patch &patch, Range columns,
             const float *points, int64_t stride) {
    const bool is_whole = patch.y + Side <= geometry.height.result && patch.x + Side <= geometry.width.result;
    const auto run = is_whole ? restore_pixels<Side, true> : restore_pixels<Side, false>;
    run(geometry, output, bias, patch, columns, points, stride);
}

// Gives the three taps of a filter, from its values at 0, at the first pair of points, and at infinity.
template <int Side>
ALWAYS_INLINE void taps_from(const Vec (&values)[4], Vec (&taps)[3]) {
    taps[0] = values[0] * (Side == 2 ? -1 : kAA * kBB);
    taps[1] = (values[1] - values[2]) * (Side == 2 ? 1 : kA * (kAA - kBB));
    taps[2] = values[3];
}

template <int Side>
void restore_filters(const float *points, int64_t stride, int64_t inputs, float *filters) {
    constexpr int kUsed[4] = {0, 1, 2, Side + 1};
    const int64_t size = inputs * kPanel;
    for (int64_t at = 0; at < size; at += kLanes) {
        Vec half[4][3], values[4], taps[3];
        UNROLLED for (int y = 0; y < 4; ++y) {
            const float *line = points + kUsed[y] * (Side + 2) * stride + at;
            UNROLLED for (int x = 0; x < 4; ++x) values[x] = load(line + kUsed[x] * stride);
            taps_from<Side>(values, half[y]);
        }
        UNROLLED for (int x = 0; x < 3; ++x) {
            UNROLLED for (int y = 0; y < 4; ++y) values[y] = half[y][x];
            taps_from<Side>(values, taps);
            UNROLLED for (int y = 0; y < 3; ++y) store(filters + (y * 3 + x) * size + at, taps[y]);
        }
    }
}

}  // namespace

void add_winograd(Kernels &kernels) {
    kernels.winograd2 = {transform<2>, restore<2>, restore_filters<2>};
    kernels.winograd4 = {transform<4>, restore<4>, restore_filters<4>};
}

END_KERNELS

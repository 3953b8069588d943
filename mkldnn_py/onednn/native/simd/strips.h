// A depthwise convolution, with channels in the lanes and a strip of neighbouring positions in registers.
//
// Its `Ends` hold the `source` and the `weights`, and `read` the source as floats. Their `Output` for a strip gives the
// `start` of each vector's sums, takes each result with `put`, and completes the strip with `end`.
#pragma once

#include "../panels.h"
#include "../team.h"
#include "tile.h"
#include "vector.h"

namespace panels {
namespace {

using tile::kPanel;
constexpr int kStrip = 7;

// One line of the result, along the last axis.
struct Line {
    int64_t first_row;
    struct Taps {
        int64_t first, last, origin;  // those inside the source, and where tap 0 would lie
    } deep, high;
    int64_t sample;  // where it starts in the source
};

inline Line::Taps taps_inside(const Axis &axis, int64_t position) {
    const int64_t origin = position * axis.stride - axis.before;
    const auto before = [&](int64_t end) {
        return std::clamp<int64_t>(divide_up(end - origin, axis.dilation), 0, axis.kernel);
    };
    return {before(0), before(axis.size), origin};
}

// Computes `count` positions from `start` on. With a Kernel, which is not dilated, each input is loaded only once.
template <class Ends, int Kernel, int Stride, bool IsInside>
void strip(const Layer &layer, const Ends ends, const Line &line, int64_t start, int count) {
    const auto [depth, height, width] = layer.axes;
    const int64_t origin = start * width.stride - width.before, step = layer.source_stride, channels = layer.groups;
    const int64_t taps = layer.taps();
    const typename Ends::Output output(layer, ends, line.first_row + start);
    each_vector(channels, [&](int64_t channel, int64_t lanes) __attribute__((always_inline)) {
        const float *panel = ends.weights + channel / kPanel * taps * kPanel + channel % kPanel;
        Vec sums[kStrip];
        const Vec bias = output.start(channel, lanes);
        UNROLLED for (Vec &sum : sums) sum = bias;
        for (int64_t d = line.deep.first; d < line.deep.last; ++d)
            for (int64_t h = line.high.first; h < line.high.last; ++h) {
                const int64_t at =
                    (line.deep.origin + d * depth.dilation) * height.size + line.high.origin + h * height.dilation;
                const auto *source = ends.source + line.sample + at * width.size * step + channel;
                const float *weights = panel + (d * height.kernel + h) * width.kernel * kPanel;
                const auto input = [&](int64_t x) __attribute__((always_inline)) {
                    return IsInside || uint64_t(x) < uint64_t(width.size) ? ends.read(source + x * step, lanes) : Vec{};
                };
                if constexpr (Kernel > 0) {
                    Vec factors[Kernel];
                    UNROLLED for (int w = 0; w < Kernel; ++w) factors[w] = load(weights + w * kPanel);
                    _Pragma("GCC unroll 32") for (int x = 0; x < (kStrip - 1) * Stride + Kernel; ++x) {
                        const Vec value = input(origin + x);
                        UNROLLED for (int p = 0; p < kStrip; ++p) if (const int w = x - p * Stride;
                                                                      w >= 0 && w < Kernel) sums[p] +=
                            value * factors[w];
                    }
                } else {
                    Vec lines[kStrip] = {};  // summed apart, so that a large kernel does not drift
                    for (int64_t w = 0; w < width.kernel; ++w)
                        UNROLLED for (int p = 0; p < kStrip; ++p) lines[p] +=
                            input(origin + p * width.stride + w * width.dilation) * load(weights + w * kPanel);
                    UNROLLED for (int p = 0; p < kStrip; ++p) sums[p] += lines[p];
                }
            }
        UNROLLED for (int p = 0; p < kStrip; ++p) if (IsInside || p < count) output.put(p, channel, lanes, sums[p]);
    });
    output.end(count);
}

template <class Ends, int Kernel, int Stride>
void whole_line(const Layer &layer, const Ends &ends, const Line &line) {
    const Axis &width = layer.axes[2];
    for (int64_t start = 0; start < width.result; start += kStrip) {
        const int count = int(std::min<int64_t>(kStrip, width.result - start));
        const int64_t first = start * width.stride - width.before;
        const int64_t last = first + (kStrip - 1) * width.stride + (width.kernel - 1) * width.dilation;
        const bool is_inside = count == kStrip && first >= 0 && last < width.size;
        const auto kernel = is_inside ? strip<Ends, Kernel, Stride, true> : strip<Ends, Kernel, Stride, false>;
        kernel(layer, ends, line, start, count);
    }
}

template <class Ends>
auto kernel_for(const Axis &width) {
    if (width.dilation == 1 && width.stride <= 2) {
        if (width.kernel == 3) return width.stride == 1 ? whole_line<Ends, 3, 1> : whole_line<Ends, 3, 2>;
        if (width.kernel == 5) return width.stride == 1 ? whole_line<Ends, 5, 1> : whole_line<Ends, 5, 2>;
        if (width.kernel == 7 && width.stride == 1) return whole_line<Ends, 7, 1>;
    }
    return whole_line<Ends, 0, 0>;
}

// Computes every line of the result. `ends_for(thread)` gives the `Ends`.
template <class EndsFor>
void all_lines(const Layer &layer, int threads, EndsFor ends_for) {
    const Axis &depth = layer.axes[0], &height = layer.axes[1], &width = layer.axes[2];
    const int64_t sample_size = depth.size * height.size * width.size * layer.source_stride;
    const auto kernel = kernel_for<decltype(ends_for(0))>(width);
    const auto work = [&](int thread, auto next) {
        const auto ends = ends_for(thread);
        for (int64_t item; (item = next()) >= 0;) {
            const int64_t plane = item / height.result;
            kernel(layer, ends,
                   {item * width.result, taps_inside(depth, plane % depth.result),
                    taps_inside(height, item % height.result), plane / depth.result * sample_size});
        }
    };
    team::share_and_help(layer.rows() / width.result, layer.rows() * layer.groups * 8, threads, work);
}

}  // namespace
}  // namespace panels

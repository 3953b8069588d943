// A depthwise convolution, with channels in the lanes and a strip of neighbouring positions in registers.
#include "../team.h"
#include "epilogue.h"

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
    const float *sample;
};

Line::Taps taps_inside(const Axis &axis, int64_t position) {
    const int64_t origin = position * axis.stride - axis.before;
    const auto before = [&](int64_t end) {
        return std::clamp<int64_t>(divide_up(end - origin, axis.dilation), 0, axis.kernel);
    };
    return {before(0), before(axis.size), origin};
}

// Computes `count` positions from `start` on. With a Kernel, which is not dilated, each input is loaded only once.
template <int Kernel, int Stride, bool IsInside>
void strip(const Layer &layer, float *const *arguments, const Line &line, int64_t start, int count) {
    const auto [depth, height, width] = layer.axes;
    const int64_t origin = start * width.stride - width.before, step = layer.source_stride, channels = layer.groups;
    const int64_t row = line.first_row + start, result_stride = layer.result_stride, taps = layer.taps();
    const tile::Finish finish = finish_at(layer.epilogue, arguments, row, 0);
    float *const result = arguments[kResult] + row * result_stride;
    each_vector(channels, [&](int64_t channel, int64_t lanes) __attribute__((always_inline)) {
        const float *panel = arguments[kWeights] + channel / kPanel * taps * kPanel + channel % kPanel;
        UNROLLED for (int p = 0; p < kStrip; ++p) __builtin_prefetch(result + (kStrip + p) * result_stride + channel, 1);
        Vec sums[kStrip];
        const Vec bias = layer.has_bias ? load(arguments[kBias] + channel, lanes) : Vec{};
        UNROLLED for (Vec &sum : sums) sum = bias;
        for (int64_t d = line.deep.first; d < line.deep.last; ++d)
            for (int64_t h = line.high.first; h < line.high.last; ++h) {
                const int64_t at =
                    (line.deep.origin + d * depth.dilation) * height.size + line.high.origin + h * height.dilation;
                const float *source = line.sample + at * width.size * step + channel;
                const float *weights = panel + (d * height.kernel + h) * width.kernel * kPanel;
                const auto input = [&](int64_t x) __attribute__((always_inline)) {
                    return IsInside || uint64_t(x) < uint64_t(width.size) ? load(source + x * step, lanes) : Vec{};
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
                    for (int64_t w = 0; w < width.kernel; ++w)
                        UNROLLED for (int p = 0; p < kStrip; ++p) sums[p] +=
                            input(origin + p * width.stride + w * width.dilation) * load(weights + w * kPanel);
                }
            }
        UNROLLED for (int p = 0; p < kStrip; ++p) if (IsInside || p < count)
            store(result + p * result_stride + channel, finished(finish, sums[p], p, channel, lanes), lanes);
    });
    run_steps(layer, arguments, row, count, 0, channels);
}

template <int Kernel, int Stride>
void whole_line(const Layer &layer, float *const *arguments, const Line &line) {
    const Axis &width = layer.axes[2];
    for (int64_t start = 0; start < width.result; start += kStrip) {
        const int count = int(std::min<int64_t>(kStrip, width.result - start));
        const int64_t first = start * width.stride - width.before;
        const int64_t last = first + (kStrip - 1) * width.stride + (width.kernel - 1) * width.dilation;
        const bool is_inside = count == kStrip && first >= 0 && last < width.size;
        (is_inside ? strip<Kernel, Stride, true> : strip<Kernel, Stride, false>)(layer, arguments, line, start, count);
    }
}

auto kernel_for(const Axis &width) {
    if (width.dilation == 1 && width.stride <= 2) {
        if (width.kernel == 3) return width.stride == 1 ? whole_line<3, 1> : whole_line<3, 2>;
        if (width.kernel == 5) return width.stride == 1 ? whole_line<5, 1> : whole_line<5, 2>;
        if (width.kernel == 7 && width.stride == 1) return whole_line<7, 1>;
    }
    return whole_line<0, 0>;
}

}  // namespace

template <int Lanes>
void convolve_depthwise(const Layer &layer, float *const *arguments, int threads) noexcept {
    const Axis &depth = layer.axes[0], &height = layer.axes[1], &width = layer.axes[2];
    const int64_t sample_size = depth.size * height.size * width.size * layer.source_stride;
    const auto kernel = kernel_for(width);
    team::share_and_help(layer.rows() / width.result, layer.rows() * layer.groups * 8, threads, [&](int, auto next) {
        for (int64_t item; (item = next()) >= 0;) {
            const int64_t plane = item / height.result;
            kernel(
                layer, arguments,
                {item * width.result, taps_inside(depth, plane % depth.result),
                 taps_inside(height, item % height.result), arguments[kSource] + plane / depth.result * sample_size});
        }
    });
}

template void convolve_depthwise<LANES>(const Layer &, float *const *, int) noexcept;

}  // namespace panels

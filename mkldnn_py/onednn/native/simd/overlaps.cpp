#include "../team.h"
#include "epilogue.h"

namespace panels {
namespace {

// Calls body(position, tap) for each input position and tap that reach `result` along an axis.
template <class Body>
ALWAYS_INLINE void each_contribution(const Axis &axis, int64_t result, Body body) {
    const int64_t reach = result + axis.before, span = (axis.kernel - 1) * axis.dilation;
    for (int64_t position = std::min(reach / axis.stride, axis.size - 1); position >= 0; --position) {
        const int64_t distance = reach - position * axis.stride;
        if (distance > span) return;
        if (axis.dilation == 1 || distance % axis.dilation == 0)
            body(position, axis.dilation == 1 ? distance : distance / axis.dilation);
    }
}

void add_line(const Layer &layer, float *const *arguments, int64_t line) {
    const Axis &depth = layer.axes[0], &height = layer.axes[1], &width = layer.axes[2];
    const int64_t outputs = layer.outputs, channels = layer.groups * outputs,
                  tap_stride = round_up(outputs, tile::kPanel);
    const int64_t first_row = line * width.result, plane = line / height.result,
                  group_stride = layer.taps() * tap_stride;
    float *const sums = arguments[kResult] + first_row * layer.result_stride;
    const bool keeps_result = layer.epilogue.residual == kResult;
    for (int64_t x = 0; x < width.result; ++x)
        each_vector(channels, [&](int64_t at, int64_t count) {
            float *to = sums + x * layer.result_stride + at;
            store(to,
                  (layer.has_bias ? load(arguments[kBias] + at, count) : Vec{}) +
                      (keeps_result ? load(to, count) : Vec{}),
                  count);
        });
    each_contribution(depth, plane % depth.result, [&](int64_t z, int64_t d) {
        each_contribution(height, line % height.result, [&](int64_t y, int64_t h) {
            const int64_t first = ((plane / depth.result * depth.size + z) * height.size + y) * width.size;
            for (int64_t x = 0; x < width.size; ++x)
                for (int64_t w = 0, target = x * width.stride - width.before; w < width.kernel;
                     ++w, target += width.dilation) {
                    if (uint64_t(target) >= uint64_t(width.result)) continue;
                    const float *from = arguments[kSource] + (first + x) * layer.source_stride +
                                        ((d * height.kernel + h) * width.kernel + w) * tap_stride;
                    float *to = sums + target * layer.result_stride;
                    for (int64_t group = 0; group < layer.groups; ++group, from += group_stride, to += outputs)
                        each_vector(outputs, [&](int64_t at, int64_t count) {
                            store(to + at, load(to + at, count) + load(from + at), count);
                        });
                }
        });
    });
    tile::Finish finish = finish_at(layer.epilogue, arguments, first_row, 0);
    if (keeps_result) finish.residual = nullptr;
    if (finish.scale || finish.shift || finish.residual || finish.clamps)
        for (int64_t x = 0; x < width.result; ++x)
            each_vector(channels, [&](int64_t at, int64_t count) {
                float *to = sums + x * layer.result_stride + at;
                store(to, finished(finish, load(to, count), x, at, count), count);
            });
    run_steps(layer, arguments, first_row, width.result, 0, channels);
}

}  // namespace

template <int Lanes>
void add_overlaps(const Layer &layer, float *const *arguments, int threads) noexcept {
    team::share(layer.rows() / layer.axes[2].result, layer.rows() * layer.groups * layer.outputs * 8, threads,
                [&](int64_t first, int64_t last) {
                    for (int64_t line = first; line < last; ++line) add_line(layer, arguments, line);
                });
}

template void add_overlaps<LANES>(const Layer &, float *const *, int) noexcept;

}  // namespace panels

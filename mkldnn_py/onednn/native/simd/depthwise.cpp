// A depthwise convolution of floats.
#include "epilogue.h"
#include "strips.h"

namespace panels {
namespace {

struct FloatEnds {
    const float *source, *weights;
    float *const *arguments;

    ALWAYS_INLINE Vec read(const float *from, int64_t lanes) const { return load(from, lanes); }

    struct Output {
        const Layer &layer;
        float *const *arguments;
        int64_t row, stride;
        tile::Finish finish;
        float *result;

        ALWAYS_INLINE Output(const Layer &layer, const FloatEnds &ends, int64_t row)
            : layer(layer),
              arguments(ends.arguments),
              row(row),
              stride(layer.result_stride),
              finish(finish_at(layer.epilogue, arguments, row, 0)),
              result(arguments[kResult] + row * stride) {}

        ALWAYS_INLINE Vec start(int64_t channel, int64_t lanes) const {
            UNROLLED for (int p = 0; p < kStrip; ++p) __builtin_prefetch(result + (kStrip + p) * stride + channel, 1);
            return layer.has_bias ? load(arguments[kBias] + channel, lanes) : Vec{};
        }
        ALWAYS_INLINE void put(int position, int64_t channel, int64_t lanes, Vec sum) const {
            store(result + position * stride + channel, finished(finish, sum, position, channel, lanes), lanes);
        }
        ALWAYS_INLINE void end(int count) const { run_steps(layer, arguments, row, count, 0, layer.groups); }
    };
};

}  // namespace

template <int Lanes>
void convolve_depthwise(const Layer &layer, float *const *arguments, int threads) noexcept {
    all_lines(layer, threads, [&](int) { return FloatEnds{arguments[kSource], arguments[kWeights], arguments}; });
}

template void convolve_depthwise<LANES>(const Layer &, float *const *, int) noexcept;

}  // namespace panels

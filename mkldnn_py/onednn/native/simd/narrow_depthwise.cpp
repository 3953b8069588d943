// A depthwise convolution of bytes.
#include "../narrow.h"
#include "narrow_vector.h"
#include "strips.h"

namespace narrow {
namespace {

struct ByteEnds {
    const uint8_t *source;
    const float *weights;
    float zero, *sums;
    const Layer *layer;
    char *const *arguments;

    ALWAYS_INLINE Vec read(const uint8_t *from, int64_t lanes) const { return load(from, lanes) - zero; }

    struct Output {
        const ByteEnds &ends;
        int64_t row, channels, stride;
        bool keeps_integers;

        ALWAYS_INLINE Output(const panels::Layer &shape, const ByteEnds &ends, int64_t row)
            : ends(ends),
              row(row),
              channels(shape.groups),
              stride(round_up(channels, tile::kPanel)),
              keeps_integers(ends.layer->head.result_type == kInteger) {}

        ALWAYS_INLINE Vec start(int64_t, int64_t) const { return Vec{}; }
        ALWAYS_INLINE void put(int position, int64_t channel, int64_t, Vec sum) const {
            store(ends.sums + position * stride + channel,
                  keeps_integers ? Vec(__builtin_convertvector(sum, Bits)) : sum);
        }
        ALWAYS_INLINE void end(int count) const {
            finish<kLanes>(*ends.layer, ends.arguments, {ends.sums, stride, keeps_integers}, row, count, 0, channels);
        }
    };
};

static_assert(depthwise_scratch(tile::kPanel) >= 4 * tile::kPanel * panels::kStrip);

}  // namespace

template <int Lanes>
void convolve_depthwise(const Layer &layer, char *const *arguments, char *scratch, int threads) noexcept {
    panels::all_lines(layer.shape, threads, [&](int thread) {
        return ByteEnds{reinterpret_cast<uint8_t *>(arguments[kSource]),
                        reinterpret_cast<float *>(arguments[kWeights]),
                        float(uint8_t(*arguments[kSourceZero])),
                        reinterpret_cast<float *>(scratch + thread * depthwise_scratch(layer.shape.groups)),
                        &layer,
                        arguments};
    });
}

template void convolve_depthwise<LANES>(const Layer &, char *const *, char *, int) noexcept;

}  // namespace narrow

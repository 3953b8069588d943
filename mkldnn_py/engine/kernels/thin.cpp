// Windows over few channels, where the lanes go along a line. Also transposed convolutions to few channels.
#include "contributions.h"

BEGIN_KERNELS
namespace {

// Joins the lines of each window first, and then the taps along the one line that is left.
template <class Join>
void pool_flat(const Geometry &given, bool counts_padding, const float *source, int64_t line, float *scratch,
               float *result) {
    constexpr bool kIsSum = std::is_same_v<Join, Plus>;
    const Geometry geometry = given;
    const SourceLines lines(geometry, line);
    const Axis &width = geometry.width;
    const int64_t channels = geometry.groups, step = width.dilation * channels;
    std::fill_n(scratch, width.padded() * channels + kLanes, kIsSum ? 0 : -kInfinity);
    float *const inside = scratch + width.before * channels;
    for (int64_t d = lines.deep.first; d < lines.deep.end; ++d) {
        for (int64_t h = lines.high.first; h < lines.high.end; ++h) {
            const float *const from = source + lines.offset(d, h);
            each_vector(width.size * channels, [&](int64_t at, int64_t lanes) INLINED {
                store(inside + at, Join()(load(inside + at), load(from + at, lanes)), lanes);
            });
        }
    }
    for (int64_t at = 0; at < ((width.result - 1) * width.stride + 1) * channels; at += kLanes) {
        Vec total = load(scratch + at);
        for (int64_t w = 1; w < width.kernel; ++w) total = Join()(total, load(scratch + at + w * step));
        store(scratch + at, total);
    }
    const auto counted = [&](const Axis &axis, int64_t at) {
        return float(counts_padding ? axis.taps_before(at, axis.size + axis.after) : axis.taps_inside(at).size());
    };
    const float counted_lines = counted(geometry.depth, lines.start.z) * counted(geometry.height, lines.start.y);
    if (channels == 1 && !kIsSum) {
#pragma GCC unroll 4
        for (int64_t x = 0; x < width.result; ++x) result[x * geometry.result_stride] = scratch[x * width.stride];
        return;
    }
    for (int64_t x = 0; x < width.result; ++x, result += geometry.result_stride, scratch += width.stride * channels) {
        const float divisor = kIsSum ? counted_lines * counted(width, x) : 1;
        if (channels == 1) *result = *scratch / divisor;
        each_vector(channels == 1 ? 0 : channels, [&](int64_t at, int64_t lanes) INLINED {
            store(result + at, kIsSum ? load(scratch + at) / divisor : load(scratch + at), lanes);
        });
    }
}

void filter_line(const Geometry &given, const float *source, const float *panel, float bias, int64_t line,
                 float *scratch, float *sums) {
    constexpr int kVectors = 4;
    const Geometry geometry = given;
    const SourceLines lines(geometry, line);
    const Axis &width = geometry.width;
    std::fill_n(scratch, width.padded() + kFlatSpare, 0.f);
    std::fill_n(sums, width.result + kFlatSpare, bias);
    for (int64_t d = lines.deep.first; d < lines.deep.end; ++d) {
        for (int64_t h = lines.high.first; h < lines.high.end; ++h) {
            std::copy_n(source + lines.offset(d, h), width.size, scratch + width.before);
            const float *const weights = panel + (d * geometry.height.kernel + h) * width.kernel * kPanel;
            for (int64_t x = 0; x < width.result; x += kVectors * kLanes) {
                Vec own[kVectors] = {};
                for (int64_t w = 0; w < width.kernel; ++w) {
                    const float *const from = scratch + x + w * width.dilation;
                    UNROLLED for (int v = 0; v < kVectors; ++v) own[v] += load(from + v * kLanes) * weights[w * kPanel];
                }
                UNROLLED for (int v = 0; v < kVectors; ++v)
                    store(sums + x + v * kLanes, load(sums + x + v * kLanes) + own[v]);
            }
        }
    }
}

// Returns the positions of the source whose tap `w` falls on the result.
ALWAYS_INLINE Range reaching(const Axis &width, int64_t w) {
    const auto first_at = [&](int64_t target) {
        return std::min(divide_up(std::max<int64_t>(target + width.before - w * width.dilation, 0), width.stride),
                        width.size);
    };
    return {first_at(0), first_at(width.result)};
}

void add_planes(const Geometry &given, const float *products, const float *, int64_t line, float *sums) {
    const Geometry geometry = given;
    const Axis &width = geometry.width;
    const int64_t channels = geometry.channels(), outputs = geometry.outputs, step = width.stride * channels;
    const int64_t plane = geometry.depth.size * geometry.height.size * width.size;
    each_line_of_taps(geometry, line, [&](Position from, int64_t first_tap) INLINED {
        const int64_t start = geometry.source_grid().index_of({0, from.z, from.y, 0});
        for (int64_t w = 0; w < width.kernel; ++w) {
            const Range inside = reaching(width, w);
            for (int64_t channel = 0; channel < channels; ++channel) {
                const int64_t group = from.sample * geometry.groups + channel / outputs;
                const float *const row =
                    products + ((group * geometry.taps() + first_tap + w) * outputs + channel % outputs) * plane +
                    start;
                int64_t to = (width.origin(inside.first) + w * width.dilation) * channels + channel;
#pragma GCC unroll 4
                for (int64_t x = inside.first; x < inside.end; ++x, to += step) sums[to] += row[x];
            }
        }
    });
}

void add_depthwise_taps(const Geometry &given, const float *source, const float *weights, int64_t line, float *sums) {
    const Geometry geometry = given;
    const Axis &width = geometry.width;
    const int64_t channels = geometry.groups;
    each_line_of_taps(geometry, line, [&](Position from, int64_t first_tap) INLINED {
        const float *const start = source + geometry.source_grid().index_of(from) * geometry.source_stride;
        for (int64_t w = 0; w < width.kernel; ++w) {
            const Range inside = reaching(width, w);
            const float *const factors = weights + (first_tap + w) * channels;
            for (int64_t x = inside.first; x < inside.end; ++x) {
                const float *const own = start + x * geometry.source_stride;
                float *const to = sums + (width.origin(x) + w * width.dilation) * channels;
                each_vector(channels, [&](int64_t at, int64_t n) INLINED {
                    store(to + at, load(own + at, n) * load(factors + at, n) + load(to + at, n), n);
                });
            }
        }
    });
}

}  // namespace

void add_thin(Kernels &kernels) {
    kernels.max_pool_flat = pool_flat<Larger>;
    kernels.average_pool_flat = pool_flat<Plus>;
    kernels.filter_line = filter_line;
    kernels.add_planes = add_planes;
    kernels.add_depthwise_taps = add_depthwise_taps;
}

END_KERNELS

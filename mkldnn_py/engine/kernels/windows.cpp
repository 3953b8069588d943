// One line of a pooling, or of the overlaps of a transposed convolution.
#include "contributions.h"

BEGIN_KERNELS
namespace {

// Calls visit(first tap, count) for each line of the window at `x`, as far as it lies inside the source.
template <class T, class Visit>
ALWAYS_INLINE void each_window_line(const Geometry &geometry, const SourceLines &lines, const T *source, int64_t x,
                                    Visit visit) {
    const Range wide = geometry.width.taps_inside(x);
    const int64_t start = (geometry.width.origin(x) + wide.first * geometry.width.dilation) * geometry.source_stride;
    for (int64_t d = lines.deep.first; d < lines.deep.end; ++d) {
        for (int64_t h = lines.high.first; h < lines.high.end; ++h)
            visit(source + lines.offset(d, h) + start, wide.size());
    }
}

// Pools so many `Vectors` of channels at one position, which share the walk over its window.
template <class Join, int Vectors>
ALWAYS_INLINE void pool_vectors(const Geometry &geometry, const SourceLines &lines, const float *source, int64_t x,
                                int64_t lanes, float divisor, float *result) {
    constexpr bool kIsSum = std::is_same_v<Join, Plus>;
    const int64_t step = geometry.width.dilation * geometry.source_stride;
    Vec totals[Vectors];
    UNROLLED for (Vec &total : totals) total = splat(kIsSum ? 0 : -kInfinity);
    each_window_line(geometry, lines, source, x, [&](const float *tap, int64_t count) INLINED {
        Vec sums[Vectors] = {};  // of this line alone, so that a large window does not drift
        Vec(&joined)[Vectors] = kIsSum ? sums : totals;
        for (int64_t w = 0; w < count; ++w, tap += step) {
            UNROLLED for (int v = 0; v < Vectors; ++v) joined[v] = Join()(joined[v], load(tap + v * kLanes, lanes));
        }
        UNROLLED for (int v = 0; kIsSum && v < Vectors; ++v) totals[v] += sums[v];
    });
    UNROLLED for (int v = 0; v < Vectors; ++v)
        store(result + v * kLanes, kIsSum ? totals[v] / divisor : totals[v], lanes);
}

template <class Join>
void pool(const Geometry &given, bool counts_padding, const float *source, int64_t line, float *result) {
    constexpr int kTogether = 4;
    const Geometry geometry = given;  // a copy, which stores cannot alias
    const SourceLines lines(geometry, line);
    const auto counted = [&](const Axis &axis, int64_t at) {
        return float(counts_padding ? axis.taps_before(at, axis.size + axis.after) : axis.taps_inside(at).size());
    };
    const float counted_lines = counted(geometry.depth, lines.start.z) * counted(geometry.height, lines.start.y);
    for (int64_t x = 0; x < geometry.width.result; ++x, result += geometry.result_stride) {
        const float divisor = counted_lines * counted(geometry.width, x);
        int64_t at = 0;
        for (; at + kTogether * kLanes <= geometry.groups; at += kTogether * kLanes) {
            pool_vectors<Join, kTogether>(geometry, lines, source + at, x, kLanes, divisor, result + at);
        }
        for (; at < geometry.groups; at += kLanes) {
            pool_vectors<Join, 1>(geometry, lines, source + at, x, geometry.groups - at, divisor, result + at);
        }
    }
}

void max_pool(const Geometry &geometry, const float *source, int64_t line, float *result) {
    pool<Larger>(geometry, false, source, line, result);
}

void max_pool_bytes(const Geometry &given, const uint8_t *source, int64_t line, uint8_t *result) {
    using Bytes = uint8_t __attribute__((vector_size(kLanes > 4 ? 32 : 16)));
    const Geometry geometry = given;
    const SourceLines lines(geometry, line);
    const int64_t step = geometry.width.dilation * geometry.source_stride;
    for (int64_t x = 0; x < geometry.width.result; ++x, result += geometry.result_stride) {
        const auto over_window = [&](auto largest, int64_t at) INLINED {
            each_window_line(geometry, lines, source + at, x, [&](const uint8_t *tap, int64_t count) INLINED {
                for (int64_t w = 0; w < count; ++w, tap += step) {
                    const auto value = read_vector<decltype(largest)>(tap);
                    largest = value > largest ? value : largest;
                }
            });
            write_vector(result + at, largest);
        };
        int64_t at = 0;
        for (; at + int64_t(sizeof(Bytes)) <= geometry.groups; at += sizeof(Bytes)) over_window(Bytes{}, at);
        for (; at < geometry.groups; ++at) over_window(uint8_t(), at);
    }
}

// Adds what one line of the kernel makes of one line of the source.
void add_line_of_products(const Geometry &geometry, const float *products, float *sums) {
    const Axis width = geometry.width;
    const int64_t groups = geometry.groups, outputs = geometry.outputs;
    const int64_t tap_stride = round_up(outputs, kPanel);
    const int64_t group_stride = geometry.inputs;
    for (int64_t x = 0; x < width.size; ++x, products += geometry.source_stride) {
        for (int64_t w = 0; w < width.kernel; ++w) {
            const int64_t target = width.origin(x) + w * width.dilation;
            for (int64_t group = 0; is_within(target, width.result) && group < groups; ++group) {
                const float *from = products + group * group_stride + w * tap_stride;
                float *to = sums + (target * groups + group) * outputs;
                each_vector(outputs, [&](int64_t at, int64_t lanes)
                                         INLINED { store(to + at, load(to + at, lanes) + load(from + at), lanes); });
            }
        }
    }
}

void add_overlaps(const Geometry &geometry, const float *products, const float *, int64_t line, float *sums) {
    each_line_of_taps(geometry, line, [&](Position from, int64_t first_tap) {
        const int64_t first = geometry.source_grid().index_of(from) * geometry.source_stride;
        add_line_of_products(geometry, products + first + first_tap * round_up(geometry.outputs, kPanel), sums);
    });
}

}  // namespace

void add_windows(Kernels &kernels) {
    kernels.max_pool = max_pool;
    kernels.max_pool_bytes = max_pool_bytes;
    kernels.average_pool = pool<Plus>;
    kernels.add_overlaps = add_overlaps;
}

END_KERNELS

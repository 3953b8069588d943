// A depthwise convolution, with channels in the lanes. Registers hold a strip of positions, or a whole small kernel.
// Groups of a few channels run as one such convolution for each way to pair their inputs with their outputs.
#include "vector.h"

BEGIN_KERNELS
namespace {

constexpr int kStrip = 7;  // positions whose sums stay in registers

// How a strip of floats reads its source, and where its sums start and go. Its channels count from the first of `job`.
class FloatStrip {
public:
    using Element = float;

    ALWAYS_INLINE FloatStrip(const DepthwiseLine &job, const Output &output, int64_t row)
        : bias_(job.bias ? job.bias + job.channels.first : nullptr),
          epilogue_(output.in_registers(row, job.channels.first)),
          result_(output.at(row, job.channels.first)),
          stride_(output.stride) {}

    ALWAYS_INLINE Vec read(const float *from, int64_t lanes) const { return load(from, lanes); }

    static bool only_clamps(const Output &output) { return !output.epilogue.has_operands(); }
    static int pairings(const DepthwiseLine &) { return 1; }
    ALWAYS_INLINE static Vec paired(Vec value, int) { return value; }
    static Element padding(const DepthwiseLine &) { return 0; }

    ALWAYS_INLINE Vec start(int64_t channel, int64_t lanes) const {
        return bias_ ? load(bias_ + channel, lanes) : Vec{};
    }

    ALWAYS_INLINE void put_clamped(int64_t position, int64_t channel, int64_t lanes, Vec sum) const {
        store(result_ + position * stride_ + channel, clamped(sum, epilogue_.low, epilogue_.high), lanes);
    }

    ALWAYS_INLINE void put(int position, int64_t channel, int64_t lanes, Vec sum) const {
        store(result_ + position * stride_ + channel, finished(epilogue_, sum, position, channel, lanes), lanes);
    }

    ALWAYS_INLINE void end(const DepthwiseLine &, const Output &output, const Block &block) const {
        output.run_steps(block);
    }

private:
    const float *bias_;
    FloatEpilogue epilogue_;
    float *result_;
    int64_t stride_;
};

// In each pairing, output `c` takes input `c ^ pairing`, which lies in its own group and in the same vector.
class GroupStrip : public FloatStrip {
public:
    ALWAYS_INLINE GroupStrip(const DepthwiseLine &job, const Output &output, int64_t row)
        : FloatStrip(job, output, row) {}

    static int pairings(const DepthwiseLine &job) { return int(job.geometry.inputs); }

    ALWAYS_INLINE static Vec paired(Vec value, int pairing) {
        Ints lanes = {};
        UNROLLED for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
        return __builtin_shuffle(value, lanes ^ pairing);
    }
};

// A strip of bytes. Their sums are exact in floats, as there are few taps.
class ByteStrip {
public:
    using Element = uint8_t;

    ALWAYS_INLINE ByteStrip(const DepthwiseLine &job, const Output &output, int64_t)
        : zero_(job.zero),
          sums_{job.sums, round_up(job.channels.size(), kPanel), output.epilogue.result_type == Type::kInteger} {}

    ALWAYS_INLINE Vec read(const uint8_t *from, int64_t lanes) const { return load(from, lanes) - zero_; }
    static bool only_clamps(const Output &output) { return output.epilogue.result_type != Type::kInteger; }
    static Element padding(const DepthwiseLine &job) { return Element(job.zero); }
    static int pairings(const DepthwiseLine &) { return 1; }
    ALWAYS_INLINE static Vec paired(Vec value, int) { return value; }

    ALWAYS_INLINE Vec start(int64_t, int64_t) const { return Vec{}; }

    ALWAYS_INLINE void put_clamped(int64_t position, int64_t channel, int64_t, Vec sum) const {
        store(sums_.start + position * sums_.stride + channel, sum);
    }

    ALWAYS_INLINE void put(int position, int64_t channel, int64_t, Vec sum) const {
        const Vec stored = sums_.are_integers ? Vec(__builtin_convertvector(sum, Ints)) : sum;
        store(sums_.start + position * sums_.stride + channel, stored);
    }

    ALWAYS_INLINE void end(const DepthwiseLine &job, const Output &output, const Block &block) const {
        job.finish(output, sums_, block);
    }

private:
    float zero_;
    Sums sums_;
};

// Adds one line of the kernel to the sums. With a `Kernel`, which is not dilated, each input is loaded only once.
template <int Kernel, int Stride, class Input>
ALWAYS_INLINE void add_taps(const Axis &width, const float *weights, Input input, Vec (&sums)[kStrip]) {
    if constexpr (Kernel > 0) {
        Vec factors[Kernel];
        UNROLLED for (int w = 0; w < Kernel; ++w) factors[w] = load(weights + w * kPanel);
        UNROLLED for (int x = 0; x < (kStrip - 1) * Stride + Kernel; ++x) {
            const Vec value = input(x);
            UNROLLED for (int p = 0; p < kStrip; ++p) {
                const int w = x - p * Stride;
                if (w >= 0 && w < Kernel) sums[p] += value * factors[w];
            }
        }
    } else {
        Vec own[kStrip] = {};  // summed apart, so that a large kernel does not drift
        for (int64_t w = 0; w < width.kernel; ++w) {
            const Vec factor = load(weights + w * kPanel);
            UNROLLED for (int p = 0; p < kStrip; ++p) own[p] += input(p * width.stride + w * width.dilation) * factor;
        }
        UNROLLED for (int p = 0; p < kStrip; ++p) sums[p] += own[p];
    }
}

// Computes `count` positions from `start` on.
template <class Strip, int Kernel, int Stride, bool IsInside>
void convolve_strip(const DepthwiseLine &job, const Output &output, const SourceLines &given, int64_t start,
                    int count) {
    const SourceLines lines = given;  // copies, which stores cannot alias
    const Axis width = job.geometry.width;
    const int64_t origin = width.origin(start);
    const int64_t step = job.geometry.source_stride;
    const int64_t taps = job.geometry.taps();
    const int64_t height = job.geometry.height.kernel;
    const Block block{job.line * width.result + start, count, job.channels.first, job.channels.size()};
    const auto *const source = static_cast<const typename Strip::Element *>(job.source) + block.column;
    const int pairings = Strip::pairings(job);
    const Strip strip(job, output, block.row);
    each_vector(block.columns, [&](int64_t channel, int64_t lanes) INLINED {
        const float *panel = job.weights + channel / kPanel * pairings * taps * kPanel + channel % kPanel;
        const Vec bias = strip.start(channel, lanes);
        Vec sums[kStrip];
        UNROLLED for (Vec &sum : sums) sum = bias;
        for (int64_t d = lines.deep.first; d < lines.deep.end; ++d) {
            for (int64_t h = lines.high.first; h < lines.high.end; ++h) {
                const auto *line = source + lines.offset(d, h) + channel;
                for (int pairing = 0; pairing < pairings; ++pairing) {
                    const auto input = [&](int64_t x) INLINED {
                        const bool is_inside = IsInside || is_within(origin + x, width.size);
                        return is_inside ? Strip::paired(strip.read(line + (origin + x) * step, lanes), pairing)
                                         : Vec{};
                    };
                    const int64_t tap = pairing * taps + (d * height + h) * width.kernel;
                    add_taps<Kernel, Stride>(width, panel + tap * kPanel, input, sums);
                }
            }
        }
        UNROLLED for (int p = 0; p < kStrip; ++p) {
            if (IsInside || p < count) strip.put(p, channel, lanes, sums[p]);
        }
    });
    strip.end(job, output, block);
}

template <class Strip, int Kernel, int Stride>
void convolve_strips(const DepthwiseLine &job, const Output &output) {
    const Axis &width = job.geometry.width;
    const SourceLines lines(job.geometry, job.line);
    for (int64_t start = 0; start < width.result; start += kStrip) {
        const int count = int(std::min<int64_t>(kStrip, width.result - start));
        const int64_t end = width.origin(start + kStrip - 1) + width.span();
        if (count == kStrip && width.origin(start) >= 0 && end <= width.size) {
            convolve_strip<Strip, Kernel, Stride, true>(job, output, lines, start, count);
        } else {
            convolve_strip<Strip, Kernel, Stride, false>(job, output, lines, start, count);
        }
    }
}

// Slides a square kernel along a run of positions. Each column of the source is read once, for all sums that it is in.
template <class Strip, int Kernel, int Stride>
void slide(const DepthwiseLine &job, const Output &output) {
    using Element = typename Strip::Element;
    constexpr int kSums = (Kernel + Stride - 1) / Stride;
    const SourceLines lines(job.geometry, job.line);
    const Axis width = job.geometry.width;
    Element padding[kLanes];
    std::fill_n(padding, kLanes, Strip::padding(job));
    const int64_t step = job.geometry.source_stride, run = even_part(width.result, kDepthwiseRun);
    for (int64_t start = 0; start < width.result; start += run) {
        const Block block{job.line * width.result + start, std::min(run, width.result - start), job.channels.first,
                          job.channels.size()};
        const Strip strip(job, output, block.row);
        const int64_t first = width.origin(start + 1 - kSums) + Kernel - Stride;
        each_vector(block.columns, [&](int64_t channel, int64_t lanes) INLINED {
            const float *panel = job.weights + channel / kPanel * kPanel * Kernel * Kernel + channel % kPanel;
            uintptr_t places[Kernel];
            int64_t steps[Kernel];
            Vec weights[Kernel][Kernel], sums[kSums];
            UNROLLED for (int h = 0; h < Kernel; ++h) {
                const bool is_inside = h >= lines.high.first && h < lines.high.end;
                const int64_t offset = (lines.offset(0, h) + first * step + block.column + channel) * sizeof(Element);
                places[h] = is_inside ? uintptr_t(job.source) + offset : uintptr_t(padding);
                steps[h] = is_inside ? step * sizeof(Element) : 0;
                UNROLLED for (int w = 0; w < Kernel; ++w) weights[h][w] = load(panel + (h * Kernel + w) * kPanel);
            }
            const Vec bias = strip.start(channel, lanes);
            UNROLLED for (Vec &sum : sums) sum = bias;
            for (int64_t position = 1 - kSums, column = first; position < block.rows; ++position) {
                UNROLLED for (int w = Kernel - Stride; w < Kernel; ++w, ++column) {
                    if (is_within(column, width.size)) {
                        UNROLLED for (int h = 0; h < Kernel; ++h) {
                            const Vec value = strip.read(reinterpret_cast<const Element *>(places[h]), lanes);
                            UNROLLED for (int k = 0; k * Stride <= w; ++k) sums[k] +=
                                value * weights[h][w - k * Stride];
                        }
                    }
                    UNROLLED for (int h = 0; h < Kernel; ++h) places[h] += steps[h];
                }
                if (position >= 0) strip.put_clamped(position, channel, lanes, sums[0]);
                UNROLLED for (int k = 0; k < kSums; ++k) sums[k] = k + 1 < kSums ? sums[k + 1] : bias;
            }
        });
        strip.end(job, output, block);
    }
}

ALWAYS_INLINE bool has(const Axis &axis, int kernel, int stride) {
    return axis.kernel == kernel && axis.stride == stride && axis.dilation == 1;
}

template <class Strip>
void convolve_line(const DepthwiseLine &job, const Output &output) {
    assert(job.channels.first % kPanel == 0);
    const Axis &width = job.geometry.width;
    const Axis &depth = job.geometry.depth;
    const bool is_flat = depth.kernel == 1 && !depth.before && depth.origin(depth.result - 1) < depth.size;
    if (is_flat && job.geometry.height.kernel == width.kernel && Strip::only_clamps(output)) {
        if (has(width, 3, 1)) return slide<Strip, 3, 1>(job, output);
        if (has(width, 3, 2)) return slide<Strip, 3, 2>(job, output);
        if (has(width, 5, 1)) return slide<Strip, 5, 1>(job, output);
        if (has(width, 5, 2)) return slide<Strip, 5, 2>(job, output);
    }
    if (has(width, 3, 1)) return convolve_strips<Strip, 3, 1>(job, output);
    if (has(width, 3, 2)) return convolve_strips<Strip, 3, 2>(job, output);
    if (has(width, 5, 1)) return convolve_strips<Strip, 5, 1>(job, output);
    if (has(width, 5, 2)) return convolve_strips<Strip, 5, 2>(job, output);
    if (has(width, 7, 1)) return convolve_strips<Strip, 7, 1>(job, output);
    convolve_strips<Strip, 0, 0>(job, output);
}

void convolve_groups(const DepthwiseLine &job, const Output &output) {
    const Axis &width = job.geometry.width;
    if (has(width, 3, 1)) return convolve_strips<GroupStrip, 3, 1>(job, output);
    if (has(width, 3, 2)) return convolve_strips<GroupStrip, 3, 2>(job, output);
    convolve_strips<GroupStrip, 0, 0>(job, output);
}

}  // namespace

void add_depthwise(Kernels &kernels) {
    kernels.small_groups = convolve_groups;
    kernels.depthwise_floats = convolve_line<FloatStrip>;
    kernels.depthwise_bytes = convolve_line<ByteStrip>;
}

END_KERNELS

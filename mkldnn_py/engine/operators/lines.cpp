// Operators that go through their result line by line: depthwise convolutions, pooling, and steps alone.
#include "layer.h"

namespace engine {
namespace {

// Cuts a result into lines, and also into blocks of channels if there are too few of those for the threads.
class Lines {
public:
    struct Item {
        int64_t line;
        Range channels;
    };

    void cut(const Geometry &geometry, double cost, Needs &needs) {
        const int threads = needs.threads_for(cost);
        const int64_t wanted = threads == 1 ? 1 : divide_up(2 * threads, geometry.lines());
        channels_ = geometry.groups;
        width_ = round_up(divide_up(channels_, wanted), kPanel);
        blocks_ = divide_up(channels_, width_);
        needs.add_items(geometry.lines() * blocks_, cost);
    }

    Item at(int64_t item) const {
        const int64_t first = item % blocks_ * width_;
        return {item / blocks_, {first, std::min(first + width_, channels_)}};
    }

    int64_t width() const { return width_; }

private:
    int64_t channels_, width_, blocks_;
};

void require_single_channels(const Geometry &geometry) {
    require(geometry.inputs == 1 && geometry.outputs == 1, "one channel in each group");
}

// The weights of bytes are floats too, less their zero points. The source's zero point follows the operands.
template <bool IsOfBytes>
class Depthwise final : public Layer {
public:
    Depthwise(const Kernels &kernels, Settings &settings) : Layer(kernels, settings) {
        if (!IsOfBytes) require_floats();
    }

    void resize(Sizes &sizes, Needs &needs) override {
        constexpr int64_t kMostExactTaps = (1 << 24) / (255 * 255);
        const Geometry &geometry = geometry_ = read_geometry(sizes);
        require_single_channels(geometry);
        require(!IsOfBytes || geometry.taps() <= kMostExactTaps, "so few taps that floats hold their sums exactly");
        const int64_t weights = product({round_up(geometry.groups, kPanel), geometry.taps()});
        if (IsOfBytes) {
            needs.reads(source_bytes(geometry, 1), 1);
            needs.reads(product({weights, 4}));
        } else {
            declare_floats(weights, needs);
        }
        declare_output(needs);
        if (IsOfBytes) needs.reads(1, 1);
        lines_.cut(geometry, 8.0 * geometry.rows() * geometry.groups, needs);
        sums_at_ = needs.own(IsOfBytes ? 4 * kDepthwiseRun * lines_.width() : 0);
    }

    void run(Task &task) const override {
        const float zero = IsOfBytes ? *task.argument<uint8_t>(argument_count_) : 0;
        const auto kernel = IsOfBytes ? kernels_.depthwise_bytes : kernels_.depthwise_floats;
        for (int64_t index; task.take(index);) {
            const Lines::Item item = lines_.at(index);
            const float *const panels = task.argument(kWeights) + item.channels.first * geometry_.taps();
            kernel({geometry_, task.argument(kSource), panels, bias_of(task), item.line, item.channels, zero,
                    task.own(sums_at_), kernels_.finish},
                   output_of(task));
        }
    }

private:
    Lines lines_;
    int64_t sums_at_;
};

// An epilogue with no layer before it: several steps in one pass over memory. The result may be the source.
class Steps final : public Layer {
public:
    Steps(const Kernels &kernels, Settings &settings) : Layer(kernels, settings) { require_floats(); }

    void resize(Sizes &sizes, Needs &needs) override {
        geometry_ = read_geometry(sizes);
        require_single_channels(geometry_);
        require(geometry_.rows() == geometry_.batch && !has_bias_, "no axes and no bias");
        needs.reads(source_bytes(geometry_, 4));
        needs.reads(0);
        declare_output(needs);
        needs.add_ranges(geometry_.batch, 4.0 * geometry_.batch * geometry_.groups);
    }

    void run(Task &task) const override {
        const int64_t stride = geometry_.source_stride, at_once = divide_up(2048, geometry_.groups);
        for (Range rows; task.take(rows);) {
            for (int64_t row = rows.first; row < rows.end; row += at_once) {
                const Block block{row, std::min(at_once, rows.end - row), 0, geometry_.groups};
                kernels_.finish(output_of(task), {task.argument(kSource) + row * stride, stride, false}, block);
            }
        }
    }
};

class Pool final : public Operator {
public:
    Pool(const Kernels &kernels, Settings &settings)
        : kernels_(kernels), kind_(Kind(settings.choice({"max", "max of bytes", "mean", "mean with padding"}))) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const int itemsize = kind_ == kMaxOfBytes ? 1 : 4;
        geometry_ = read_geometry(sizes);
        require_single_channels(geometry_);
        needs.reads(source_bytes(geometry_, itemsize), itemsize);
        needs.writes(result_bytes(geometry_, itemsize), itemsize);
        const Axis &width = geometry_.width;
        const bool is_thin = geometry_.groups < 8 && width.stride <= 4;
        const bool overlaps = width.stride == 1 && std::min(width.kernel, geometry_.height.kernel) >= 4;
        is_flat_ = itemsize == 4 && geometry_.source_stride == geometry_.groups && (is_thin || overlaps);
        if (!is_flat_) return lines_.cut(geometry_, double(source_bytes(geometry_, 4)), needs);
        scratch_at_ = needs.own(4 * (product({width.padded(), geometry_.groups}) + kFlatSpare));
        needs.add_items(geometry_.lines(), double(source_bytes(geometry_, 4)));
    }

    void run(Task &task) const override {
        Geometry part = geometry_;
        for (int64_t line; is_flat_ && task.take(line);) {
            float *const result = task.argument(1) + line * part.width.result * part.result_stride;
            (kind_ == kMax ? kernels_.max_pool_flat : kernels_.average_pool_flat)(
                part, kind_ == kMeanWithPadding, task.argument(0), line, task.own(scratch_at_), result);
        }
        for (int64_t index; task.take(index);) {
            const auto [line, channels] = lines_.at(index);
            const int64_t from = channels.first, to = from + line * part.width.result * part.result_stride;
            part.groups = channels.size();
            if (kind_ == kMaxOfBytes) {
                kernels_.max_pool_bytes(part, task.argument<uint8_t>(0) + from, line, task.argument<uint8_t>(1) + to);
            } else if (kind_ == kMax) {
                kernels_.max_pool(part, task.argument(0) + from, line, task.argument(1) + to);
            } else {
                kernels_.average_pool(part, kind_ == kMeanWithPadding, task.argument(0) + from, line,
                                      task.argument(1) + to);
            }
        }
    }

private:
    enum Kind { kMax, kMaxOfBytes, kMean, kMeanWithPadding };

    const Kernels &kernels_;
    const Kind kind_;
    Geometry geometry_;
    Lines lines_;
    bool is_flat_;
    int64_t scratch_at_;
};

const Registration registrations[] = {
    {"depthwise", make<Depthwise<false>>},
    {"depthwise of bytes", make<Depthwise<true>>},
    {"steps", make<Steps>},
    {"pool", make<Pool>},
};

}  // namespace
}  // namespace engine

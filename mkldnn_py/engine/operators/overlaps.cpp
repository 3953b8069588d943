// Layers that add up each line of their result in the cache: the end of a transposed convolution, and a plain filter.
#include "layer.h"

namespace engine {
namespace {

class LineOfSums : public Layer {
protected:
    LineOfSums(const Kernels &kernels, Settings &settings) : Layer(kernels, settings) { require_floats(); }

    void declare_lines(Needs &needs) {
        declare_output(needs);
        sums_at_ = needs.own(4 * (product({geometry_.width.result, geometry_.channels()}) + kFlatSpare));
        needs.add_items(geometry_.lines(), 8.0 * geometry_.rows() * geometry_.channels());
    }

    void finish_line(const Task &task, int64_t line) const {
        const int64_t width = geometry_.width.result, channels = geometry_.channels();
        const int64_t at_once = divide_up(2048, channels);
        float *const sums = task.own(sums_at_);
        if (epilogue_.does_nothing() && geometry_.result_stride == channels) {
            return void(std::copy_n(sums, width * channels, output_of(task).at(line * width, 0)));
        }
        for (int64_t x = 0; x < width; x += at_once) {
            const Block block{line * width + x, std::min(at_once, width - x), 0, channels};
            kernels_.finish(output_of(task), {sums + x * channels, channels, false}, block);
        }
    }

    int64_t sums_at_;
};

// Its source holds what each tap makes of each position:
// - in "panels", as (positions, groups, taps, outputs in whole panels);
// - in "planes", as (batch, groups, taps, outputs, positions).
// A "depthwise" one takes the layer's own source instead, and weights as (taps, channels).
class Overlaps final : public LineOfSums {
public:
    enum Form { kPanels, kPlanes, kDepthwise };

    Overlaps(const Kernels &kernels, Settings &settings, Form form) : LineOfSums(kernels, settings), form_(form) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const Geometry &geometry = geometry_ = read_geometry(sizes);
        const int64_t products = product({geometry.taps(), round_up(geometry.outputs, form_ == kPanels ? kPanel : 1)});
        require(form_ == kDepthwise ? geometry.inputs == 1 && geometry.outputs == 1 : geometry.inputs == products,
                "an input for each tap of each output");
        needs.reads(source_bytes(geometry, 4));
        needs.reads(form_ == kDepthwise ? product({4, products, geometry.groups}) : 0);
        declare_lines(needs);
    }

    void run(Task &task) const override {
        const Kernels::AddLine ways[] = {kernels_.add_overlaps, kernels_.add_planes, kernels_.add_depthwise_taps};
        const int64_t channels = geometry_.channels(), count = geometry_.width.result * channels;
        float *const sums = task.own(sums_at_);
        for (int64_t line; task.take(line);) {
            has_bias_ ? std::copy_n(bias_of(task), channels, sums) : std::fill_n(sums, channels, 0.f);
            for (int64_t done = channels; done < count; done *= 2)
                std::copy_n(sums, std::min(done, count - done), sums + done);
            ways[form_](geometry_, task.argument(kSource), task.argument(kWeights), line, sums);
            finish_line(task, line);
        }
    }

private:
    const Form form_;
};

// A convolution of one channel to one.
class Filter final : public LineOfSums {
public:
    Filter(const Kernels &kernels, Settings &settings) : LineOfSums(kernels, settings) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const Geometry &geometry = geometry_ = read_geometry(sizes);
        require(geometry.source_stride == 1 && geometry.outputs == 1 && geometry.width.stride == 1,
                "one dense channel, and no stride along a line");
        declare_floats(product({geometry.taps(), kPanel}), needs);
        declare_lines(needs);
        scratch_at_ = needs.own(4 * (geometry.width.padded() + kFlatSpare));
    }

    void run(Task &task) const override {
        for (int64_t line; task.take(line);) {
            kernels_.filter_line(geometry_, task.argument(kSource), task.argument(kWeights),
                                 has_bias_ ? *bias_of(task) : 0, line, task.own(scratch_at_), task.own(sums_at_));
            finish_line(task, line);
        }
    }

private:
    int64_t scratch_at_;
};

template <Overlaps::Form Form>
std::unique_ptr<Operator> make_overlaps(const Kernels &kernels, Settings &settings) {
    return std::make_unique<Overlaps>(kernels, settings, Form);
}

const Registration registrations[] = {
    {"overlaps of panels", make_overlaps<Overlaps::kPanels>},
    {"overlaps of planes", make_overlaps<Overlaps::kPlanes>},
    {"overlaps, depthwise", make_overlaps<Overlaps::kDepthwise>},
    {"filter", make<Filter>},
};

}  // namespace
}  // namespace engine

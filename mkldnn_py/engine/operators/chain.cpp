// Layers that each read only what the one before makes: 1x1 convolutions, around at most one that is depthwise.
//
// On a large map a thread takes a band of lines through all of them, so that what lies between stays in its cache.
// Its settings are each layer's name, the counts of its settings and of its sizes, and those settings. It takes the
// arguments of all layers, but touches none that lie between two.
#include <cstring>
#include <utility>

#include "layer.h"

namespace engine {
namespace {

// A layer with what it needs at some sizes.
class Link {
public:
    Link(const std::string &name, const Kernels &kernels, Settings settings)
        : layer_(static_cast<Layer *>(Registration::make(name, kernels, settings).release())) {}

    const Layer *operator->() const { return layer_.get(); }

    void resize(const std::vector<int64_t> &given, int threads) {
        Sizes sizes(given);
        needs.reset(threads);
        layer_->resize(sizes, needs);
        require(needs.arguments.size() <= kMostArguments && needs.phases.size() == 1, "layers of one phase");
    }

    void run(const Task &task, char *const *arguments, char *shared, char *own, Items &items) const {
        Task part{0, needs.phases[0], arguments, shared, own, items, task.failure, task.dropped_nan};
        layer_->run(part);
    }

    // Runs some of its items on this thread alone.
    void run_alone(const Task &task, char *const *arguments, char *scratch, Range range) const {
        Items::Share share{range.first, range.end};
        Items items(&share, 1, 0, 1);
        run(task, arguments, scratch, scratch + needs.shared_bytes, items);
    }

    static constexpr size_t kMostArguments = 24;
    Needs needs;

private:
    std::unique_ptr<Layer> layer_;
};

class Chain final : public Operator {
public:
    Chain(const Kernels &kernels, Settings &settings) {
        while (settings.are_left()) {
            const std::string name = Settings(settings).word();
            const int kind = settings.choice({"depthwise of bytes", "depthwise", "convolution", "narrow convolution",
                                              "convolution from bfloat16", "convolution from float16"});
            const int64_t setting_count = settings.count(), size_count = settings.count();
            const Settings own = settings.part(setting_count);
            if (kind < 2)
                require(std::exchange(depthwise_, int(stages_.size())) < 0 && stages_.size() < 2,
                        "one depthwise layer, early");
            stages_.push_back(
                {{name, kernels, own}, {name, kernels, own}, {name, kernels, own}, kind ? 4 : 1, size_count});
            require(stages_.size() <= kMostStages && !stages_.back().whole->adds_to_result(),
                    "a few layers, none in place");
        }
        require(stages_.size() > 1, "two layers or more");
    }

    void resize(Sizes &sizes, Needs &needs) override {
        const int threads = needs.threads_for(kInfinity);
        int64_t largest = 0;
        for (Stage &stage : stages_) {
            stage.sizes.clear();
            for (int64_t k = 0; k < stage.size_count; ++k) stage.sizes.push_back(sizes.next(0, kMostBytes));
            stage.whole.resize(stage.sizes, threads);
            stage.first_argument = needs.arguments.size();
            std::vector<Needs::Extent> own = stage.whole.needs.arguments;
            if (&stage != &stages_.back()) largest = std::max(largest, std::exchange(own[Layer::kResult].bytes, 0));
            if (&stage != &stages_.front()) require_joined((&stage)[-1], stage), own[Layer::kSource].bytes = 0;
            needs.arguments.insert(needs.arguments.end(), own.begin(), own.end());
        }
        const Geometry &last = stages_.back().whole->geometry();
        band_ = std::min(divide_up(kBandPositions, last.width.result), last.height.result);
        bands_ = divide_up(last.height.result, band_);
        is_banded_ = largest > kCachedBytes * threads && last.batch * bands_ >= 3 * threads;
        is_banded_ ? cut_in_bands(needs) : cut_by_layers(needs);
    }

    void run(Task &task) const override {
        if (!is_banded_) return run_layer(task);
        Range held{0, 0};
        for (int64_t item; task.take(item);) run_band(task, item, held);
    }

    const char *variant() const override { return is_banded_ ? ":in bands" : ""; }

private:
    static constexpr int64_t kBandPositions = 96, kCachedBytes = 192 << 10;
    static constexpr size_t kMostStages = 4;

    struct Stage {
        Link whole, many_lines, one_line;  // a depthwise layer has its whole map as `many_lines`, on one thread
        int source_itemsize;
        int64_t size_count;
        std::vector<int64_t> sizes{};
        int64_t first_argument = 0, result_at = 0, scratch_at = 0, many = 0;

        const Geometry &geometry() const { return whole->geometry(); }
        int64_t source_line() const { return geometry().width.size * geometry().source_stride * source_itemsize; }
        int64_t result_line() const {
            return geometry().width.result * geometry().result_stride * whole->result_itemsize();
        }
    };

    using Arguments = char * [Link::kMostArguments];

    void require_joined(const Stage &before, const Stage &after) const {
        for (const Stage *stage : {&before, &after}) {
            const Geometry &own = stage->geometry();
            const bool is_pointwise = keeps_positions(own.height) && keeps_positions(own.width);
            require(own.depth.size == 1 && keeps_positions(own.depth), "maps of two axes");
            require(is_pointwise || stage - stages_.data() == depthwise_, "kernels of 1x1");
        }
        const Geometry &made = before.geometry(), &read = after.geometry();
        require(made.batch == read.batch && made.height.result == read.height.size &&
                    made.width.result == read.width.size && before.result_line() == after.source_line(),
                "layers that fit each other");
    }

    void cut_by_layers(Needs &needs) {
        int64_t own_bytes = 0;
        for (Stage &stage : stages_) {
            const int64_t bytes =
                &stage == &stages_.back() ? 0 : product({stage.geometry().lines(), stage.result_line()});
            stage.result_at = needs.shared(bytes);
            stage.scratch_at = needs.shared(stage.whole.needs.shared_bytes);
            own_bytes = std::max(own_bytes, stage.whole.needs.own_bytes);
            needs.phases.push_back(stage.whole.needs.phases[0]);
        }
        needs.own(own_bytes);
    }

    void run_layer(const Task &task) const {
        const Stage &stage = stages_[task.phase];
        Arguments arguments;
        copy_arguments(task, stage, arguments);
        if (task.phase) arguments[Layer::kSource] = task.shared<char>((&stage)[-1].result_at);
        if (&stage != &stages_.back()) arguments[Layer::kResult] = task.shared<char>(stage.result_at);
        stage.whole.run(task, arguments, task.shared<char>(stage.scratch_at), task.own_scratch, task.items);
    }

    static void copy_arguments(const Task &task, const Stage &stage, Arguments &to) {
        std::copy_n(task.arguments + stage.first_argument, stage.whole.needs.arguments.size(), to);
    }

    void cut_in_bands(Needs &needs) {
        double cost = 0;
        for (int index = 0; index < int(stages_.size()); ++index) {
            Stage &stage = stages_[index];
            const Geometry &own = stage.geometry();
            int64_t lines = stage.many = band_;
            if (index < depthwise_) {
                const Axis &height = stages_[depthwise_].geometry().height;
                stage.many = std::min(product({band_, height.stride}), height.size);
                window_ = lines = std::min(height.span() + stage.many * (band_ > 1 ? 1 : 2), height.size);
            }
            const auto for_lines = [&](int64_t count) {
                return std::vector{count * own.width.size, own.groups,        own.inputs, own.outputs,
                                   own.source_stride,      own.result_stride, int64_t()};
            };
            stage.many_lines.resize(index == depthwise_ ? stage.sizes : for_lines(stage.many), 1);
            stage.one_line.resize(index == depthwise_ ? stage.sizes : for_lines(1), 1);
            const auto bytes_of = [](const Link &link) { return link.needs.shared_bytes + link.needs.own_bytes; };
            stage.scratch_at = needs.own(std::max(bytes_of(stage.many_lines), bytes_of(stage.one_line)));
            stage.result_at = needs.own(&stage == &stages_.back() ? 0 : product({lines, stage.result_line()}));
            cost += 8.0 * own.rows() * own.channels();
        }
        needs.add_items(stages_[0].geometry().batch * bands_, cost);
    }

    // Some lines of a map, which count on through its samples. Their memory may start at any one.
    struct Lines {
        char *start;
        int64_t first, bytes;

        char *at(int64_t line) const { return reinterpret_cast<char *>(uintptr_t(start) + (line - first) * bytes); }
    };

    // `held` tells which lines of the depthwise layer's source this thread has made already.
    void run_band(const Task &task, int64_t item, Range &held) const {
        const int64_t height = stages_.back().geometry().height.result, sample = item / bands_,
                      top = item % bands_ * band_;
        const Range band{sample * height + top, sample * height + std::min(top + band_, height)};
        Lines source{task.arguments[Layer::kSource], 0, stages_[0].source_line()};
        for (int index = 0; index < int(stages_.size()); ++index) {
            const Stage &stage = stages_[index];
            Lines result{task.own<char>(stage.result_at), band.first, stage.result_line()};
            if (&stage == &stages_.back())
                result = {task.arguments[stage.first_argument + Layer::kResult], 0, result.bytes};
            if (index < depthwise_) {
                const Range missing = slide_window(sample, {top, top + band.size()}, held, result);
                run_pointwise(task, stage, missing, source, result);
            } else if (index == depthwise_) {
                Arguments arguments;
                copy_arguments(task, stage, arguments);
                arguments[Layer::kSource] = source.at(0), arguments[Layer::kResult] = result.at(0);
                stage.many_lines.run_alone(task, arguments, task.own<char>(stage.scratch_at), band);
            } else {
                run_pointwise(task, stage, band, source, result);
            }
            source = result;
        }
    }

    // Makes room for the lines that some of the depthwise layer's read, and returns those that are not there yet.
    Range slide_window(int64_t sample, Range results, Range &held, Lines &window) const {
        const Axis &height = stages_[depthwise_].geometry().height;
        const auto line = [&](int64_t y) { return sample * height.size + std::clamp<int64_t>(y, 0, height.size); };
        const Range needed{line(height.origin(results.first)), line(height.origin(results.end - 1) + height.span())};
        if (needed.first < held.first || needed.first > held.end) held = {needed.first, needed.first};
        window.first = held.first;
        if (needed.end - held.first > window_) {
            std::memmove(window.start, window.at(needed.first), (held.end - needed.first) * window.bytes);
            window.first = held.first = needed.first;
        }
        const int64_t first = std::exchange(held.end, std::max(held.end, needed.end));
        return {first, held.end};
    }

    static void run_pointwise(const Task &task, const Stage &stage, Range lines, const Lines &source,
                              const Lines &result) {
        for (int64_t line = lines.first, count; line < lines.end; line += count) {
            count = lines.end - line >= stage.many ? stage.many : 1;
            const Link &link = count == stage.many ? stage.many_lines : stage.one_line;
            Arguments arguments;
            copy_arguments(task, stage, arguments);
            link->move_operands(arguments, line * stage.geometry().width.result);
            arguments[Layer::kSource] = source.at(line), arguments[Layer::kResult] = result.at(line);
            link.run_alone(task, arguments, task.own<char>(stage.scratch_at), {0, link.needs.phases[0].items});
        }
    }

    std::vector<Stage> stages_;
    int depthwise_ = -1;
    bool is_banded_;
    int64_t band_, bands_, window_;  // the lines of a band; the bands of a sample; the lines that a window holds
};

const Registration chain("chain", make<Chain>);

}  // namespace
}  // namespace engine

// A convolution whose groups would each fill only part of a vector. Here several of them share one.
#pragma once

#include <utility>

#include "layer.h"
#include "widening.h"

namespace engine {

class SmallGroups {
public:
    static bool suits(const Geometry &geometry, const Kernels &kernels) {
        const int64_t size = geometry.inputs;
        const bool tiles_a_vector = size < kernels.lanes && kernels.lanes % size == 0;
        return tiles_a_vector && geometry.outputs == size && geometry.groups > 1 && geometry.taps() <= kMostTaps;
    }

    void cut(const Geometry &geometry, const Kernels &kernels, Storage storage, Needs &needs) {
        loop_ = storage == Storage::kFloat ? nullptr : widening(kernels, storage);
        const double cost = double(geometry.rows()) * geometry.channels() * geometry.inputs * geometry.taps();
        needs.add_ranges(product({divide_up(geometry.channels(), kWidth), geometry.lines()}), cost);
        widened_at_ = needs.own(kPanel * geometry.inputs * geometry.taps() * sizeof(float));
        panels_at_ = needs.own(kWidth * geometry.inputs * geometry.taps() * sizeof(float));
    }

    void run(Task &task, const Kernels &kernels, const Geometry &geometry, const float *bias,
             const Output &output) const {
        float *const panels = task.own(panels_at_);
        int64_t ready = -1;
        for (Range units; task.take(units);) {
            for (int64_t unit = units.first; unit < units.end; ++unit) {
                const int64_t first = unit / geometry.lines() * kWidth, line = unit % geometry.lines();
                const Range channels{first, std::min(first + kWidth, geometry.channels())};
                if (std::exchange(ready, first) != first) {
                    pair_up(task, geometry, channels, panels);
                }
                kernels.small_groups(
                    {geometry, task.argument(Layer::kSource), panels, bias, line, channels, 0, nullptr, nullptr},
                    output);
            }
        }
    }

private:
    static constexpr int64_t kWidth = 64;  // channels whose weights a thread holds at a time
    static constexpr int64_t kMostTaps = 49;

    // Returns the stored panel of a group, as `count` floats.
    const float *panel_of(const Task &task, int64_t group, int64_t count) const {
        if (!loop_) return task.argument(Layer::kWeights) + group * count;
        widen(loop_, task.arguments[Layer::kWeights] + 2 * group * count, 2, count, task.own(widened_at_));
        return task.own(widened_at_);
    }

    // Lays out the weights of some channels as the kernel reads them: [16 channels][pairing][tap][channel].
    void pair_up(const Task &task, const Geometry &geometry, Range channels, float *panels) const {
        const int64_t size = geometry.inputs, taps = geometry.taps();
        if (channels.size() % kPanel) std::fill_n(panels, kWidth * size * taps, 0.f);
        for (int64_t first = 0; first < channels.size(); first += size) {
            const float *const from = panel_of(task, (channels.first + first) / size, taps * size * kPanel);
            float *to = panels + first / kPanel * size * taps * kPanel + first % kPanel;
            for (int64_t pairing = 0; pairing < size; ++pairing) {
                for (int64_t tap = 0; tap < taps; ++tap, to += kPanel) {
                    for (int64_t own = 0; own < size; ++own)
                        to[own] = from[(tap * size + (own ^ pairing)) * kPanel + own];
                }
            }
        }
    }

    Loop loop_;
    int64_t widened_at_, panels_at_;
};

}  // namespace engine

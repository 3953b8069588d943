// What the operators on blocked weights share.
#pragma once

#include "operator.h"

namespace engine {

// The form of such weights, from an operator's settings and sizes.
class BlockedForm {
public:
    explicit BlockedForm(Settings &settings) {
        form_.bits = 4 << settings.choice({"4", "8"});
        form_.scale_bytes = 2 << settings.choice({"float16", "float32"});
        has_zeros_ = settings.flag();
    }

    void resize(Sizes &sizes, int64_t outputs, int64_t inputs) {
        form_.block = sizes.next(8, kMostBlock);
        require(form_.block % 8 == 0, "blocks of a multiple of 8");
        form_.blocks = divide_up(inputs, form_.block);
        panels_ = divide_up(outputs, kPanel);
    }

    const BlockedWeights *operator->() const { return &form_; }
    int64_t value_bytes() const { return product({panels_, form_.panel_bytes()}); }

    // Declares the scales, and then the zero points.
    void declare_scales(Needs &needs) const {
        const int64_t bytes = product({panels_, form_.scale_panel_bytes()});
        needs.reads(bytes, form_.scale_bytes);
        needs.reads(has_zeros_ ? bytes : 0, form_.scale_bytes);
    }

    BlockedWeights of(const Task &task, int values, int scales) const {
        BlockedWeights weights = form_;
        weights.values = task.argument<uint8_t>(values);
        weights.scales = task.arguments[scales];
        weights.zeros = has_zeros_ ? task.arguments[scales + 1] : nullptr;
        return weights;
    }

private:
    static constexpr int64_t kMostBlock = 256;  // so that its sum is exact as a float

    BlockedWeights form_{};
    bool has_zeros_;
    int64_t panels_ = 0;
};

}  // namespace engine

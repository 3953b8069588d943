// ONNX's Resize along one axis. It first lists which old positions make each new one, and then sums those.
#include <cmath>

#include "along_axis.h"

namespace engine {
namespace {

class Resize final : public AlongAxis {
public:
    Resize(const Kernels &kernels, Settings &settings)
        : AlongAxis(kernels, settings),
          mode_(Mode(settings.choice({"linear", "cubic", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
          coordinates_(Coordinates(settings.choice({"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                                                    "asymmetric", "tf_half_pixel_for_nn", "align_corners"}))),
          cubic_a_(settings.number()),
          excludes_outside_(settings.flag()),
          antialiases_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs);
        count_ = sizes.next();
        numerator_ = double(sizes.next(1, kMostBytes));
        denominator_ = double(sizes.next(1, kMostBytes));
        narrowing_ = antialiases_ ? std::min(numerator_ / denominator_, 1.0) : 1;
        changes_nothing_ = count_ == length_ && numerator_ == denominator_;
        taps_ = mode_ > kCubic || changes_nothing_ ? 1 : 2 * int64_t(std::ceil((mode_ == kCubic ? 2 : 1) / narrowing_));
        const int64_t bytes = product({outer_, count_, inner_, 4});
        needs.writes(bytes);
        positions_at_ = needs.shared(product({count_, taps_, 8}));
        weights_at_ = needs.shared(product({count_, taps_, 4}));
        needs.add_ranges(count_, 32.0 * count_ * taps_);
        needs.add_ranges(inner_ == 1 ? divide_up(outer_, kRowsAtOnce) : outer_ * count_, double(bytes));
    }

    void run(Task &task) const override {
        int64_t *const positions = task.shared<int64_t>(positions_at_);
        float *const weights = task.shared(weights_at_);
        for (Range range; task.phase == 0 && task.take(range);) {
            for (int64_t at = range.first; at < range.end; ++at)
                list_taps(at, positions + at * taps_, weights + at * taps_);
        }
        for (Range blocks; inner_ == 1 && task.take(blocks);) {
            for (int64_t row = blocks.first * kRowsAtOnce; row < blocks.end * kRowsAtOnce; row += kRowsAtOnce) {
                const Columns rows{task.argument(0) + row * length_, std::min(kRowsAtOnce, outer_ - row), length_,
                                   length_};
                kernels_.interpolate_rows({positions, weights, taps_, 1}, rows, count_,
                                          task.argument(1) + row * count_);
            }
        }
        each_slab(task, count_, [&](int64_t slab, Range part) {
            kernels_.interpolate({positions, weights, taps_, inner_}, task.argument(0) + slab * length_ * inner_, part,
                                 task.argument(1) + slab * count_ * inner_);
        });
    }

private:
    static constexpr int64_t kRowsAtOnce = 24;

    enum Mode { kLinear, kCubic, kPreferFloor, kPreferCeil, kFloor, kCeil };
    enum Coordinates { kHalfPixel, kPytorch, kSymmetric, kAsymmetric, kTensorflow, kAlignCorners };

    // Returns where a new position lies among the old ones. One division comes last, so that ties are exact.
    double centre_of(double x) const {
        const auto unscaled = [&](double position) { return position * denominator_ / numerator_; };
        const double last = double(length_ - 1);
        if (coordinates_ == kHalfPixel || (coordinates_ == kPytorch && count_ > 1)) return unscaled(x + 0.5) - 0.5;
        if (coordinates_ == kSymmetric) return last / 2 + unscaled(x + 0.5 - count_ / 2.0);
        if (coordinates_ == kAsymmetric) return unscaled(x);
        if (coordinates_ == kTensorflow) return unscaled(x + 0.5);
        return count_ > 1 ? x * last / double(count_ - 1) : x;
    }

    double first_tap(double centre) const {
        if (mode_ == kPreferFloor) return std::ceil(centre - 0.5);
        if (mode_ == kPreferCeil) return std::floor(centre + 0.5);
        return mode_ == kCeil ? std::ceil(centre) : std::floor(centre) - double((taps_ - 1) / 2);
    }

    double weight_of(double position, double centre) const {
        const double distance = std::abs(position - centre) * narrowing_, a = cubic_a_;
        if (mode_ > kCubic) return 1;
        if (excludes_outside_ && (position < 0 || position >= length_)) return 0;
        if (mode_ == kLinear) return std::max(1 - distance, 0.0);
        if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
        return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
    }

    void list_taps(int64_t position, int64_t *positions, float *weights) const {
        const double centre = changes_nothing_ ? double(position) : centre_of(double(position)),
                     first = first_tap(centre);
        double total = 0;
        for (int64_t tap = 0; (excludes_outside_ || antialiases_) && tap < taps_; ++tap)
            total += weight_of(first + tap, centre);
        for (int64_t tap = 0; tap < taps_; ++tap) {
            positions[tap] = std::min(int64_t(std::clamp(first + tap, 0.0, double(length_))), length_ - 1);
            weights[tap] = float(weight_of(first + tap, centre) / (total ? total : 1));
        }
    }

    const Mode mode_;
    const Coordinates coordinates_;
    const float cubic_a_;
    const bool excludes_outside_, antialiases_;
    double numerator_, denominator_;  // of the scale
    double narrowing_;
    bool changes_nothing_;
    int64_t count_, taps_, positions_at_, weights_at_;
};

const Registration resize("resize", make<Resize>);

}  // namespace
}  // namespace engine

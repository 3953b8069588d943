// The greedy part of non-maximum suppression, on boxes that are in the order of their scores.
#include "operator.h"

namespace engine {
namespace {

class Suppress final : public Operator {
public:
    Suppress(const Kernels &, Settings &settings) : overlap_(settings.number()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        count_ = sizes.next();
        most_ = std::min(sizes.next(), count_);
        needs.reads(count_ * sizeof(Box));
        needs.reads(count_ * 8);
        needs.writes(count_);
        kept_at_ = needs.own(kParts * most_ * 4);
        needs.add_items(1, 0);
    }

    void run(Task &task) const override {
        const Box *const boxes = task.argument<Box>(0);
        const int64_t *const groups = task.argument<int64_t>(1);
        float *const kept = task.own(kept_at_);
        for (int64_t item; task.take(item);) {
            for (int64_t index = 0, count = 0; index < count_; ++index) {
                if (index && groups[index] != groups[index - 1]) count = 0;
                const Box box = boxes[index];
                const bool is_kept = count < most_ && !overlaps(box, kept, count);
                task.argument<uint8_t>(2)[index] = is_kept;
                if (!is_kept) continue;
                const float parts[kParts] = {box.top, box.left, box.bottom, box.right, box.area()};
                for (int part = 0; part < kParts; ++part) kept[part * most_ + count] = parts[part];
                ++count;
            }
        }
    }

private:
    struct Box {
        float top, left, bottom, right;

        float area() const { return (bottom - top) * (right - left); }
    };

    static constexpr int kParts = 5;  // the kept boxes lie as a row for each coordinate, and one for their areas
    static constexpr int64_t kRun = 64;

    bool overlaps(Box box, const float *kept, int64_t count) const {
        const float *tops = kept, *lefts = tops + most_, *bottoms = lefts + most_, *rights = bottoms + most_;
        const float *areas = rights + most_, area = box.area(), limit = overlap_;
        int is_found = 0;
        for (int64_t first = 0; first < count && !is_found; first += kRun) {
            const int64_t end = std::min(first + kRun, count);
#pragma omp simd reduction(| : is_found)
            for (int64_t k = first; k < end; ++k) {
                const float top = tops[k], left = lefts[k], bottom = bottoms[k], right = rights[k];
                const float height = (bottom < box.bottom ? bottom : box.bottom) - (top > box.top ? top : box.top);
                const float width = (right < box.right ? right : box.right) - (left > box.left ? left : box.left);
                const float shared = height * width;
                is_found |= (height > 0) & (width > 0) & (shared / (area + areas[k] - shared) > limit);
            }
        }
        return is_found;
    }

    const float overlap_;
    int64_t count_, most_, kept_at_;
};

const Registration suppress("suppress", make<Suppress>);

}  // namespace
}  // namespace engine

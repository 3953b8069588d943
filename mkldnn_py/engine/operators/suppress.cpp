// Non-maximum suppression. It takes the corners, the scores, and room for the int64 positions that each class keeps.
#include "operator.h"
#include "ranking.h"

namespace engine {
namespace {

class Suppress final : public Operator {
public:
    Suppress(const Kernels &, Settings &settings)
        : overlap_(settings.number()), has_threshold_(settings.flag()), threshold_(settings.number()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const int64_t batch = sizes.next();
        classes_ = sizes.next();
        count_ = sizes.next(1, kMostRanked);
        most_ = sizes.next(1, count_);
        needs.reads(product({batch, count_, sizeof(Box)}));
        needs.reads(product({batch, classes_, count_, 4}));
        needs.writes(product({batch, classes_, most_, 8}), 8);
        kept_at_ = needs.own(kParts * most_ * 4);
        keys_at_ = needs.own(8 * count_);
        needs.add_items(batch * classes_, 16.0 * batch * classes_ * count_);
    }

    // The boxes come off a heap, as few of them are usually needed.
    void run(Task &task) const override {
        float *const kept = task.own(kept_at_);
        uint64_t *const keys = task.own<uint64_t>(keys_at_);
        for (int64_t item; task.take(item);) {
            const float *const scores = task.argument(1) + item * count_;
            int64_t *const positions = task.argument<int64_t>(2) + item * most_;
            int64_t left = 0, count = 0;
            for (int64_t k = 0; k < count_; ++k) {
                if (!has_threshold_ || scores[k] > threshold_) keys[left++] = ~rank_key(scores[k], k);
            }
            for (std::make_heap(keys, keys + left); left && count < most_; std::pop_heap(keys, keys + left--)) {
                const int64_t position = uint32_t(~*keys);
                const Box box = task.argument<Box>(0)[item / classes_ * count_ + position];
                if (overlaps(box, kept, count)) continue;
                const float parts[kParts] = {box.top, box.left, box.bottom, box.right, box.area()};
                for (int part = 0; part < kParts; ++part) kept[part * most_ + count] = parts[part];
                positions[count++] = position;
            }
            std::fill(positions + count, positions + most_, -1);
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
    const bool has_threshold_;
    const float threshold_;
    int64_t classes_, count_, most_, kept_at_, keys_at_;
};

const Registration suppress("suppress", make<Suppress>);

}  // namespace
}  // namespace engine

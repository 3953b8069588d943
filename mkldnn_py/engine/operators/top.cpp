// The largest or the least values along an axis, in order. It takes the source, the values, and their int64 positions.
#include "along_axis.h"
#include "ranking.h"

namespace engine {
namespace {

class Top final : public AlongAxis {
public:
    Top(const Kernels &kernels, Settings &settings) : AlongAxis(kernels, settings), sign_(settings.flag() ? 1 : -1) {}

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs);
        require(length_ <= kMostRanked, "an axis of up to 2**32");
        count_ = sizes.next(1, length_);
        needs.writes(4 * outer_ * count_ * inner_);
        needs.writes(product({8, outer_, count_, inner_}), 8);
        room_ = std::min(length_, 2 * count_ + 16);
        keys_at_ = needs.own(8 * room_);
        needs.add_ranges(outer_ * inner_, 4.0 * bytes_);
    }

    void run(Task &task) const override {
        uint64_t *const keys = task.own<uint64_t>(keys_at_);
        each_slab(task, inner_, [&](int64_t slab, Range columns) {
            for (int64_t column = columns.first; column < columns.end; ++column) {
                const float *const line = task.argument(0) + slab * length_ * inner_ + column;
                if (!(count_ == 1 ? find_first(line, keys) : find_all(line, keys))) {
                    return task.failure.store(Failure::kRankedNan);
                }
                for (int64_t k = 0, at = slab * count_ * inner_ + column; k < count_; ++k, at += inner_) {
                    const int64_t position = task.argument<int64_t>(2)[at] = uint32_t(keys[k]);
                    task.argument(1)[at] = line[position * inner_];
                }
            }
        });
    }

private:
    // These return false for a line with NaN.

    bool find_first(const float *line, uint64_t *key) const {
        const int64_t stride = inner_;
        float best = sign_ * *line, nan_if_any = best;
        uint64_t position = 0;
        for (int64_t k = 1; k < length_; ++k) {
            const float value = sign_ * line[k * stride];
            if (value != value) nan_if_any = value;
            position = value > best ? k : position;
            best = value > best ? value : best;
        }
        *key = position;
        return nan_if_any == nan_if_any;
    }

    // Collects those that beat the worst of the best so far, and drops the worse half whenever the room is full.
    bool find_all(const float *line, uint64_t *keys) const {
        const int64_t stride = inner_;
        float bar = std::numeric_limits<float>::quiet_NaN();
        int64_t held = 0;
        for (int64_t k = 0; k < length_; ++k) {
            const float value = sign_ * line[k * stride];
            if (value <= bar) continue;
            if (value != value) return false;
            if (held == room_) {
                std::nth_element(keys, keys + count_ - 1, keys + held);
                bar = sign_ * line[uint32_t(keys[count_ - 1]) * stride];
                held = count_;
            }
            keys[held++] = rank_key(value, k);
        }
        std::nth_element(keys, keys + count_ - 1, keys + held);
        std::sort(keys, keys + count_);
        return true;
    }

    const float sign_;
    int64_t count_, room_, keys_at_;
};

const Registration top("top", make<Top>);

}  // namespace
}  // namespace engine

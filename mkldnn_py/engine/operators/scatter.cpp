// Writes runs of bytes to where their indices say, along one axis. It takes the updates, the indices and the target.
#include <cstring>

#include "walk.h"

namespace engine {
namespace {

// It keeps to one thread, so that the last of equal indices wins.
class Scatter final : public Operator {
public:
    Scatter(const Kernels &, Settings &settings) : counts_from_end_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        static const std::vector<int> kItemsizes{1, sizeof(int64_t), 1};
        length_ = sizes.next(1, kMostBytes);
        stride_ = sizes.next(0, kMostBytes);
        run_ = sizes.next(1, kMostBytes);
        const int64_t beyond[] = {run_, 1, product({length_ - 1, stride_}) + run_};
        places_.read(sizes, kItemsizes, needs, beyond);
        std::swap(needs.arguments[kUpdates].is_written, needs.arguments[kTarget].is_written);
        if (places_.count()) needs.add_items(1, 0);
    }

    void run(Task &task) const override {
        for (int64_t item; task.take(item);) {
            Cursor<3> at(places_, 0, 0);
            const auto place = [&](int array) { return task.arguments[array] + at.offsets[array]; };
            for (int64_t left = places_.count(); left; --left, at.advance()) {
                int64_t index;
                std::memcpy(&index, place(kIndices), sizeof index);
                if (index < 0 && counts_from_end_) index += length_;
                if (!is_within(index, length_)) return void(task.failure = Failure::kIndexOutOfRange);
                std::memmove(place(kTarget) + index * stride_, place(kUpdates), run_);
            }
        }
    }

private:
    enum Array { kUpdates, kIndices, kTarget };

    const bool counts_from_end_;  // for an index below 0
    int64_t length_, stride_, run_;
    Walk places_;
};

const Registration scatter("scatter", make<Scatter>);

}  // namespace
}  // namespace engine

// Moves runs of bytes to or from where their indices say, along one axis.
//
// It takes the array that has a run for each index, the int64 indices, and the array that they point into.
#include <cstring>

#include "walk.h"

namespace engine {
namespace {

class Indexed final : public Operator {
public:
    Indexed(const Kernels &, Settings &settings)
        : way_(Way(settings.choice({"read", "write", "add"}))), counts_from_end_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        static const std::vector<int> kItemsizes{1, sizeof(int64_t), 1};
        length_ = sizes.next(1, kMostBytes);
        stride_ = sizes.next(0, kMostBytes);
        run_ = sizes.next(1, kMostBytes);
        const int64_t beyond[] = {run_, 1, product({length_ - 1, stride_}) + run_};
        places_.read(sizes, kItemsizes, needs, beyond);
        if (way_ != kRead) std::swap(needs.arguments[kRuns].is_written, needs.arguments[kWhole].is_written);
        if (places_.axes.empty()) places_.axes.push_back({1, {}});
        // Writing keeps to one thread, so that the last of equal indices wins.
        if (places_.count()) needs.add_ranges(places_.count(1), way_ == kRead ? 4.0 * places_.count() * run_ : 0);
    }

    void run(Task &task) const override {
        const int64_t bytes = run_;
        if (way_ == kAdd) return each_run(task, [=](char *run, char *place) { add_floats(run, place, bytes); });
        if (way_ == kRead && bytes == 4)
            return each_run(task, [](char *run, char *place) { std::memmove(run, place, 4); });
        if (way_ == kRead) return each_run(task, [=](char *run, char *place) { std::memmove(run, place, bytes); });
        each_run(task, [=](char *run, char *place) { std::memmove(place, run, bytes); });
    }

private:
    enum Way { kRead, kWrite, kAdd };
    enum Array { kRuns, kIndices, kWhole };

    static void add_floats(const char *terms, char *totals, int64_t bytes) {
        using Unaligned __attribute__((aligned(1))) = float;
#pragma omp simd
        for (int64_t k = 0; k < bytes / 4; ++k)
            reinterpret_cast<Unaligned *>(totals)[k] += reinterpret_cast<const Unaligned *>(terms)[k];
    }

    template <class Move>
    void each_run(Task &task, Move move) const {
        const LoopAxis inner = places_.axes[0];
        const int64_t length = length_, stride = stride_, wrap = counts_from_end_ ? length_ : 0;
        for (Range lines; task.take(lines);) {
            Cursor<3> at(places_, 1, lines.first);
            for (int64_t left = lines.size(); left; --left, at.advance()) {
                char *const starts[] = {task.arguments[0] + at.offsets[0], task.arguments[1] + at.offsets[1],
                                        task.arguments[2] + at.offsets[2]};
                for (int64_t k = 0; k < inner.size; ++k) {
                    int64_t index;
                    std::memcpy(&index, starts[kIndices] + k * inner.strides[kIndices], sizeof index);
                    index += index < 0 ? wrap : 0;
                    if (!is_within(index, length)) return task.failure.store(Failure::kIndexOutOfRange);
                    move(starts[kRuns] + k * inner.strides[kRuns],
                         starts[kWhole] + k * inner.strides[kWhole] + index * stride);
                }
            }
        }
    }

    const Way way_;
    const bool counts_from_end_;  // for an index below 0
    int64_t length_, stride_, run_;
    Walk places_;
};

const Registration indexed("indexed", make<Indexed>);

}  // namespace
}  // namespace engine

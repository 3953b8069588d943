// The base of operators along the middle axis of a dense (outer, length, inner) array, which is their first argument.
#pragma once

#include "operator.h"

namespace engine {

class AlongAxis : public Operator {
public:
    AlongAxis(const Kernels &kernels, Settings &) : kernels_(kernels) {}

protected:
    void read_source(Sizes &sizes, Needs &needs, int itemsize = 4) {
        outer_ = sizes.next(1, kMostBytes);
        length_ = sizes.next(1, kMostBytes);
        inner_ = sizes.next(1, kMostBytes);
        bytes_ = product({outer_, length_, inner_, itemsize});
        needs.reads(bytes_, itemsize);
    }

    // Calls visit(slab, part) for each slab that some units lie in, where a slab has `count` of them.
    template <class Visit>
    static void each_slab(Task &task, int64_t count, Visit visit) {
        for (Range units; task.take(units);) {
            for (int64_t slab = units.first / count; slab * count < units.end; ++slab) {
                visit(slab, Range{std::max<int64_t>(units.first - slab * count, 0),
                                  std::min(units.end - slab * count, count)});
            }
        }
    }

    // The same, where each unit is a panel's width of columns.
    template <class Visit>
    void each_columns(Task &task, const float *source, int64_t length, Visit visit) const {
        each_slab(task, divide_up(inner_, kPanel), [&](int64_t slab, Range panels) {
            const int64_t first = panels.first * kPanel, count = std::min(panels.end * kPanel, inner_) - first;
            visit(slab, first, Columns{source + slab * length * inner_ + first, length, inner_, count});
        });
    }

    int64_t column_units() const { return outer_ * divide_up(inner_, kPanel); }

    const Kernels &kernels_;
    int64_t outer_, length_, inner_, bytes_;
};

}  // namespace engine

// Strided views of one shape, which are walked together. The first is the result.
#pragma once

#include "operator.h"

namespace engine {

class Walk {
public:
    static constexpr int kMostAxes = 40;  // 12, split once for each of the 12 blocks on either side of a reorder

    std::vector<LoopAxis> axes;  // the innermost first
    int64_t offsets[kMostLoopArrays] = {};

    // Reads the shape, and then each view's offset and strides, which count elements of its `itemsizes`.
    // Declares an argument for each. `beyond` gives how many elements each touches from every place on.
    void read(Sizes &sizes, const std::vector<int> &itemsizes, Needs &needs, const int64_t *beyond = nullptr);

    // Drops axes of size 1, sorts the others by the result's strides, and joins those that are adjacent in all views.
    void simplify();

    int64_t count(size_t first_axis = 0) const {
        int64_t places = 1;
        for (size_t axis = first_axis; axis < axes.size(); ++axis) places = product({places, axes[axis].size});
        return places;
    }
};

// A place in a walk, from one of its axes outwards.
template <int Arrays>
class Cursor {
public:
    int64_t offsets[Arrays];

    Cursor(const Walk &walk, size_t first_axis, int64_t index)
        : axes_(walk.axes.data() + first_axis), rank_(int(walk.axes.size() - first_axis)) {
        std::copy_n(walk.offsets, Arrays, offsets);
        for (int axis = 0; axis < rank_; index /= axes_[axis++].size) {
            indices_[axis] = index % axes_[axis].size;
            move(axis, indices_[axis]);
        }
    }

    void advance() {
        for (int axis = 0; axis < rank_; ++axis) {
            move(axis, 1);
            if (++indices_[axis] < axes_[axis].size) return;
            move(axis, -axes_[axis].size);
            indices_[axis] = 0;
        }
    }

private:
    void move(int axis, int64_t steps) {
        for (int array = 0; array < Arrays; ++array) offsets[array] += steps * axes_[axis].strides[array];
    }

    const LoopAxis *axes_;
    int rank_;
    int64_t indices_[Walk::kMostAxes + 2];
};

}  // namespace engine

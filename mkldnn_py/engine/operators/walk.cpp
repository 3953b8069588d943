#include "walk.h"

#include <cstdlib>

namespace engine {

void Walk::read(Sizes &sizes, const std::vector<int> &itemsizes, Needs &needs, const int64_t *beyond) {
    axes.assign(sizes.next(0, kMostAxes), {});
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) axis->size = sizes.next(0, kMostBytes);
    const bool is_empty = std::any_of(axes.begin(), axes.end(), [](const LoopAxis &axis) { return !axis.size; });
    for (size_t array = 0; array < itemsizes.size(); ++array) {
        const int itemsize = itemsizes[array];
        offsets[array] = sizes.next(-kMostBytes, kMostBytes) * itemsize;
        Range touched{offsets[array], offsets[array] + product({beyond ? beyond[array] : 1, itemsize})};
        for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
            const int64_t stride = axis->strides[array] = sizes.next(-kMostBytes, kMostBytes) * itemsize;
            const int64_t span = is_empty ? 0 : product({axis->size - 1, std::abs(stride)});
            touched.first -= stride < 0 ? span : 0;
            touched.end += stride < 0 ? 0 : span;
        }
        require(is_empty || touched.first >= 0, "views that begin inside their arrays");
        require(is_empty || array > 0 || count() <= touched.size(), "a result that has room for each element");
        const int64_t bytes = is_empty ? 0 : product({touched.end});
        needs.arguments.push_back({bytes, array == 0, itemsize});
    }
    if (is_empty) axes.assign(1, {});
}

void Walk::simplify() {
    axes.erase(std::remove_if(axes.begin(), axes.end(), [](const LoopAxis &axis) { return axis.size == 1; }),
               axes.end());
    std::sort(axes.begin(), axes.end(),
              [](const LoopAxis &a, const LoopAxis &b) { return a.strides[0] < b.strides[0]; });
    const auto follows = [](const LoopAxis &inner, const LoopAxis &outer) {
        return std::equal(inner.strides, inner.strides + kMostLoopArrays, outer.strides,
                          [&](int64_t own, int64_t other) { return own * inner.size == other; });
    };
    size_t rank = 0;
    for (const LoopAxis axis : axes) {
        if (rank && follows(axes[rank - 1], axis)) {
            axes[rank - 1].size *= axis.size;
        } else {
            axes[rank++] = axis;
        }
    }
    axes.resize(rank);
}

}  // namespace engine

// Which parts of its source reach a line of a transposed convolution's result.
#pragma once

#include "vector.h"

BEGIN_KERNELS

// Calls visit(position, tap) for each position of the source and each tap that reach `result` along an axis.
template <class Visit>
ALWAYS_INLINE void each_contribution(const Axis &axis, int64_t result, Visit visit) {
    const int64_t reach = result + axis.before;
    for (int64_t position = std::min(reach / axis.stride, axis.size - 1); position >= 0; --position) {
        const int64_t distance = reach - position * axis.stride;
        if (distance >= axis.span()) return;
        if (distance % axis.dilation == 0) visit(position, distance / axis.dilation);
    }
}

// Calls visit(start, first tap) for each line of the source, with the line of the kernel by which it reaches `line`.
template <class Visit>
ALWAYS_INLINE void each_line_of_taps(const Geometry &geometry, int64_t line, Visit visit) {
    const Position start = geometry.result_grid().at(line * geometry.width.result);
    each_contribution(geometry.depth, start.z, [&](int64_t z, int64_t d) {
        each_contribution(geometry.height, start.y, [&](int64_t y, int64_t h) {
            visit(Position{start.sample, z, y, 0}, (d * geometry.height.kernel + h) * geometry.width.kernel);
        });
    });
}

END_KERNELS

// Where the windows of a convolution or a pooling lie in channels-last activations.
#pragma once

#include "../ranges.h"

namespace engine {

struct Axis {
    int64_t size = 1, result = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

    // Where the first tap of a window lies in the source.
    int64_t origin(int64_t position) const { return position * stride - before; }
    int64_t span() const { return (kernel - 1) * dilation + 1; }

    // The length of the source with all the padding that windows read.
    int64_t padded() const { return std::max(before + size, (result - 1) * stride + span()); }

    // How many taps of a window lie before `end`.
    int64_t taps_before(int64_t position, int64_t end) const {
        const int64_t reach = std::max<int64_t>(end - origin(position), 0);
        return std::min(dilation == 1 ? reach : divide_up(reach, dilation), kernel);
    }

    Range taps_inside(int64_t position) const { return {taps_before(position, 0), taps_before(position, size)}; }
};

inline bool keeps_positions(const Axis &axis) {
    return axis.kernel == 1 && axis.size == axis.result && axis.stride == 1 && !axis.before;
}

// A place on a grid of three axes, which repeats for each sample.
struct Position {
    int64_t sample, z, y, x;
};

struct Grid {
    int64_t depth, height, width;

    Position at(int64_t index) const {
        const int64_t line = index / width;
        const int64_t plane = line / height;
        return {plane / depth, plane % depth, line % height, index % width};
    }

    int64_t index_of(const Position &at) const { return ((at.sample * depth + at.z) * height + at.y) * width + at.x; }

    // Moves on by `count` places, at most to the start of the next line.
    void advance(Position &at, int64_t count) const {
        at.x += count;
        if (at.x < width) return;
        at.x = 0;
        if (++at.y < height) return;
        at.y = 0;
        if (++at.z < depth) return;
        at.z = 0;
        ++at.sample;
    }
};

// A linear layer is a convolution whose axes all have the size 1. No size is 0.
struct Geometry {
    int64_t batch, groups, inputs, outputs;  // the last two count the channels of each group
    int64_t source_stride, result_stride;    // the elements between two positions
    Axis depth, height, width;

    Grid source_grid() const { return {depth.size, height.size, width.size}; }
    Grid result_grid() const { return {depth.result, height.result, width.result}; }
    int64_t taps() const { return depth.kernel * height.kernel * width.kernel; }
    int64_t channels() const { return groups * outputs; }
    // A line runs along the last axis of the result, and a row is one of its positions.
    int64_t lines() const { return batch * depth.result * height.result; }
    int64_t rows() const { return lines() * width.result; }
};

// The lines of the source that the windows of one line of the result cover.
class SourceLines {
public:
    SourceLines(const Geometry &geometry, int64_t line)
        : start(geometry.result_grid().at(line * geometry.width.result)),
          deep(geometry.depth.taps_inside(start.z)),
          high(geometry.height.taps_inside(start.y)),
          line_stride_(geometry.width.size * geometry.source_stride),
          deep_step_(geometry.depth.dilation * geometry.height.size),
          high_step_(geometry.height.dilation),
          origin_((start.sample * geometry.depth.size + geometry.depth.origin(start.z)) * geometry.height.size +
                  geometry.height.origin(start.y)) {}

    // Where the line of a tap begins, in elements.
    int64_t offset(int64_t d, int64_t h) const { return (origin_ + d * deep_step_ + h * high_step_) * line_stride_; }

    const Position start;
    const Range deep, high;  // the taps that lie inside the source

private:
    const int64_t line_stride_, deep_step_, high_step_, origin_;
};

}  // namespace engine

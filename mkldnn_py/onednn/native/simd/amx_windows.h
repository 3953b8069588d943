// AMX loads 16 rows that lie a fixed pitch apart. This brings the windows of a convolution into such rows.
#pragma once

#include "../panels.h"
#include "narrow_vector.h"

namespace narrow {
namespace {

constexpr int64_t kSide = 16, kLine = 64;  // the words and the bytes in a row of a matrix
constexpr int64_t kStrip = 2 * kSide;      // rows that are multiplied together
constexpr int64_t kMostStrips = 8;         // that are gathered together

// A place on a grid of three axes, which repeats for each sample.
struct Position {
    int64_t n, z, y, x;

    Position(int64_t index, const int64_t (&sizes)[3])
        : n(index / sizes[2] / sizes[1] / sizes[0]),
          z(index / sizes[2] / sizes[1] % sizes[0]),
          y(index / sizes[2] % sizes[1]),
          x(index % sizes[2]) {}
};

// Calls visit(position, done, count) for each part of some positions that lies on one line of the grid.
template <class Visit>
ALWAYS_INLINE void each_line(const int64_t (&sizes)[3], int64_t first, int64_t total, Visit visit) {
    Position at(first, sizes);
    for (int64_t done = 0, count; done < total; done += count) {
        count = std::min(total - done, sizes[2] - at.x);
        visit(at, done, count);
        if (at.x = 0; ++at.y == sizes[1] && (at.y = 0, ++at.z == sizes[0])) at.z = 0, ++at.n;
    }
}

struct Windows {
    enum Way {
        kInPlace,  // each is one position of the source
        kShifted,  // the source is copied with its padding, and each tap reads it further on. Some rows are no result.
        kSpread,   // each is copied whole
    };

    const panels::Layer &shape;
    Way way;
    int64_t grid[3], rows;
    int64_t segments = 1, depth;  // a window is so many runs of so many words
    int64_t pitch, reach = 0;     // the bytes between rows, and how many rows further the last tap reads

    explicit Windows(const panels::Layer &shape) : shape(shape) {
        bool can_shift = shape.inputs % kSide == 0, is_padded = false;
        double positions = shape.batch;
        for (int k = 0; k < 3; ++k) {
            const panels::Axis &axis = shape.axes[k];
            const int64_t after = axis.result + (axis.kernel - 1) * axis.dilation - axis.size - axis.before;
            // The padding before one line is also that after the line before.
            positions *= grid[k] = std::max(axis.size + std::max(axis.before, after), axis.result);
            can_shift &= axis.stride == 1 && axis.before >= 0, is_padded |= axis.before || after;
        }
        // Shifting must not multiply much padding, nor copy more for a block of rows than spreading would.
        if (can_shift && positions < 1.5 * shape.rows() &&
            shift_of(shape.taps() - 1) < shape.taps() * kMostStrips * kStrip) {
            way = shape.taps() == 1 && !is_padded && shape.rows() >= kStrip ? kInPlace : kShifted;
            segments = shape.taps(), reach = shift_of(segments - 1);
        } else {
            way = kSpread;
            for (int k = 0; k < 3; ++k) grid[k] = shape.axes[k].result;
        }
        rows = shape.batch * grid[0] * grid[1] * grid[2];
        rows -= ((grid[0] - shape.axes[0].result) * grid[1] + grid[1] - shape.axes[1].result) * grid[2] + grid[2] -
                shape.axes[2].result;
        depth = shape.taps() * shape.inputs / segments;
        // An odd number of lines spreads the rows over the sets of the caches.
        pitch = way == kInPlace ? 4 * shape.source_stride : (divide_up(depth, kSide) | 1) * kLine;
    }

    // How many rows further a segment reads.
    int64_t shift_of(int64_t segment) const {
        const auto [deep, high, wide] = shape.axes;
        const Position tap(segment, {deep.kernel, high.kernel, wide.kernel});
        return (tap.z * deep.dilation * grid[1] + tap.y * high.dilation) * grid[2] + tap.x * wide.dilation;
    }

    int64_t room_for(int64_t count) const { return way == kInPlace ? 0 : (count + reach) * pitch; }

    // Returns where the windows of some rows lie, which is in `room` if they had to be copied.
    const char *gather(const float *source, Vec padding, int64_t first, int64_t count, char *room) const {
        if (way == kInPlace) return reinterpret_cast<const char *>(source) + first * pitch;
        each_line(grid, first, count + reach, [&](Position at, int64_t done, int64_t length) {
            float *to = reinterpret_cast<float *>(room + done * pitch);
            if (way == kShifted) return copy_tap(source, padding, at, 0, 0, 0, 1, length, to);
            const auto [deep, high, wide] = shape.axes;
            const int64_t adjoining = wide.dilation == 1 && shape.source_stride == shape.inputs ? wide.kernel : 1;
            for (int64_t row = 0; depth % kSide && row < length; ++row)
                store(to + row * pitch / 4 + depth / kSide * kSide, Vec{});
            for (int64_t d = 0; d < deep.kernel; ++d)
                for (int64_t h = 0; h < high.kernel; ++h)
                    for (int64_t w = 0; w < wide.kernel; w += adjoining, to += adjoining * shape.inputs)
                        copy_tap(source, padding, at, d, h, w, adjoining, length, to);
        });
        return room;
    }

    // Calls visit(done, row of the result, count) for each run of some rows that are results.
    template <class Visit>
    ALWAYS_INLINE void each_run(int64_t first, int64_t count, Visit visit) const {
        if (rows == shape.rows()) return visit(0, first, count);
        const auto [deep, high, wide] = shape.axes;
        each_line(grid, first, count,
                  [&, deep = deep, high = high, wide = wide](Position at, int64_t done, int64_t length) {
                      if (at.z < deep.result && at.y < high.result && at.x < wide.result)
                          visit(done, ((at.n * deep.result + at.z) * high.result + at.y) * wide.result + at.x,
                                std::min(length, wide.result - at.x));
                  });
    }

private:
    // Copies what `taps` adjoining taps, from (d, h, w) on, read for `count` positions along a line.
    void copy_tap(const float *source, Vec padding, Position at, int64_t d, int64_t h, int64_t w, int64_t taps,
                  int64_t count, float *to) const {
        const auto [deep, high, wide] = shape.axes;
        const int64_t inputs = shape.inputs, stride = shape.source_stride, step = pitch / 4;
        const int64_t z = at.z * deep.stride + d * deep.dilation - deep.before;
        const int64_t y = at.y * high.stride + h * high.dilation - high.before;
        const bool has_line =
            at.n < shape.batch && uint64_t(z) < uint64_t(deep.size) && uint64_t(y) < uint64_t(high.size);
        const float *line = has_line ? source + ((at.n * deep.size + z) * high.size + y) * wide.size * stride : source;
        const int64_t size = has_line ? wide.size : 0;
        for (int64_t x = at.x * wide.stride + w * wide.dilation - wide.before; count--; x += wide.stride, to += step) {
            if (x >= 0 && x + taps <= size) {
                each_vector(taps * inputs, [&](int64_t k, int64_t lanes) __attribute__((always_inline)) {
                    store(to + k, load(line + x * stride + k, lanes), lanes);
                });
                continue;
            }
            for (int64_t tap = 0; tap < taps; ++tap)
                each_vector(inputs, [&](int64_t k, int64_t lanes) __attribute__((always_inline)) {
                    const bool is_inside = uint64_t(x + tap) < uint64_t(size);
                    store(to + tap * inputs + k, is_inside ? load(line + (x + tap) * stride + k, lanes) : padding,
                          lanes);
                });
        }
    }
};

}  // namespace
}  // namespace narrow

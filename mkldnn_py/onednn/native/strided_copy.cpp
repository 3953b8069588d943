#include "strided_copy.h"

#include <algorithm>
#include <cstring>

#include "team.h"
#include "transpose.h"

namespace strided {
namespace {

using team::share;

// Calls body(src, dst) at every index of `axes`; each call moves `bytes`.
template <class Body>
void for_each(const Axis *axes, int rank, const char *src, char *dst, int64_t bytes, int threads, Body body) {
    int64_t count = 1;
    for (int k = 0; k < rank; ++k) count *= axes[k].size;
    share(count, count * bytes, threads, [&](int64_t first, int64_t last) {
        int64_t index[kMaxAxes], from = 0, to = 0, rest = first;
        for (int k = 0; k < rank; rest /= axes[k++].size) {
            index[k] = rest % axes[k].size;
            from += index[k] * axes[k].src;
            to += index[k] * axes[k].dst;
        }
        for (int64_t step = first; step < last; ++step) {
            body(src + from, dst + to);
            for (int k = 0; k < rank; ++k) {
                from += axes[k].src;
                to += axes[k].dst;
                if (++index[k] < axes[k].size) break;
                from -= axes[k].size * axes[k].src;
                to -= axes[k].size * axes[k].dst;
                index[k] = 0;
            }
        }
        transpose::finish_streaming();
    });
}

template <int Size>
void copy_elements(const Box &box, const char *src, char *dst, int threads) {
    const Axis inner = box.axes[0];
    for_each(box.axes + 1, box.rank - 1, src, dst, inner.size * Size, threads, [inner](const char *from, char *to) {
        for (int64_t i = 0; i < inner.size; ++i) std::memcpy(to + i * inner.dst, from + i * inner.src, Size);
    });
}

// A transposing box seen as a matrix, whose rows are adjacent in the destination and whose columns are adjacent
// in the source. Either may span several axes.
struct Matrix {
    int64_t rows = 1, columns = 1;
    Box row_axes{}, column_axes{}, outer{};
    int too_long = -1;  // an axis that has to be cut first, and the length to cut it to
    int64_t cut = 0;
};

Matrix as_matrix(const Box &box) {
    Matrix matrix;
    bool taken[kMaxAxes] = {};
    auto extend = [&](int64_t &count, int64_t limit, Box &group, int64_t Axis::*side) {
        for (int k = 0; k < box.rank && matrix.too_long < 0; ++k) {
            if (taken[k] || box.axes[k].*side != count * box.itemsize) continue;
            if (count * box.axes[k].size > limit) {
                if (limit / count >= 8) matrix.too_long = k, matrix.cut = limit / count / 8 * 8;
                return false;
            }
            taken[k] = true;
            count *= box.axes[k].size;
            group.axes[group.rank++] = box.axes[k];
            return true;
        }
        return false;
    };
    auto more_rows = [&] { return extend(matrix.rows, transpose::kMaxRows, matrix.row_axes, &Axis::dst); };
    auto more_columns = [&] { return extend(matrix.columns, transpose::kMaxColumns, matrix.column_axes, &Axis::src); };
    while (matrix.rows < 8 && more_rows()) {}
    while (matrix.columns < 8 && more_columns()) {}
    if (matrix.rows * box.itemsize < 32) more_rows();
    while (more_columns()) {}
    while (matrix.columns <= 64 && more_rows()) {}
    for (int k = 0; k < box.rank; ++k)
        if (!taken[k]) matrix.outer.axes[matrix.outer.rank++] = box.axes[k];
    return matrix;
}

// Lists the offsets of every index of `group` on one side.
void list_offsets(const Box &group, int64_t Axis::*side, int64_t *offsets) {
    int64_t count = 1;
    offsets[0] = 0;
    for (int k = 0; k < group.rank; count *= group.axes[k++].size)
        for (int64_t i = count; i < count * group.axes[k].size; ++i) offsets[i] = offsets[i - count] + group.axes[k].*side;
}

// Tells whether each column is whole cache lines of floats in the destination.
bool fills_lines(const Matrix &matrix, int itemsize, const char *dst) {
    int64_t offsets = reinterpret_cast<intptr_t>(dst) | matrix.rows * itemsize;
    for (const Box *group : {&matrix.column_axes, &matrix.outer})
        for (int k = 0; k < group->rank; ++k) offsets |= group->axes[k].dst;
    return itemsize == 4 && offsets % 64 == 0;
}

// Copies `box` in vectorised tiles, if it has the shape for that.
bool copy_tiles(const Box &box, const char *src, char *dst, int threads) {
    transpose::Kernel kernel = transpose::kernel_for(box.itemsize);
    const Matrix matrix = as_matrix(box);
    if (!kernel || box.rank == kMaxAxes) return false;
    if (matrix.too_long >= 0) {  // whole pieces of that axis, then the rest of it
        const Axis axis = box.axes[matrix.too_long];
        const int64_t pieces = axis.size / matrix.cut, done = pieces * matrix.cut;
        Box whole = box, rest = box;
        whole.axes[matrix.too_long].size = matrix.cut;
        whole.axes[whole.rank++] = {pieces, axis.src * matrix.cut, axis.dst * matrix.cut};
        std::sort(whole.axes, whole.axes + whole.rank, [](const Axis &a, const Axis &b) { return a.dst < b.dst; });
        if (!copy_tiles(whole, src, dst, threads)) return false;
        rest.axes[matrix.too_long].size -= done;
        simplify(rest);
        if (done < axis.size) copy(rest, src + done * axis.src, dst + done * axis.dst, threads);
        return true;
    }
    if (matrix.rows < 8 || matrix.columns < 8) return false;
    transpose::Tables tables;
    tables.rows = matrix.rows, tables.columns = matrix.columns;
    list_offsets(matrix.row_axes, &Axis::src, tables.row_offsets);
    list_offsets(matrix.column_axes, &Axis::dst, tables.column_offsets);
    tables.next_matrix = matrix.outer.rank ? matrix.outer.axes[0].src : 0;
    if (box.bypasses_caches && fills_lines(matrix, box.itemsize, dst)) kernel = transpose::streaming_kernel();
    for_each(matrix.outer.axes, matrix.outer.rank, src, dst, matrix.rows * matrix.columns * box.itemsize, threads,
             [&](const char *from, char *to) { kernel(tables, from, to); });
    return true;
}

}  // namespace

bool is_vectorised(int itemsize) noexcept { return transpose::kernel_for(itemsize) != nullptr; }

void simplify(Box &box) noexcept {
    Axis *axes = box.axes;
    Axis *end = std::remove_if(axes, axes + box.rank, [](const Axis &axis) { return axis.size == 1; });
    std::sort(axes, end, [](const Axis &a, const Axis &b) { return a.dst < b.dst; });
    int rank = 0;
    for (const Axis *axis = axes; axis < end; ++axis) {
        Axis *last = rank ? axes + rank - 1 : nullptr;
        if (last && axis->src == last->src * last->size && axis->dst == last->dst * last->size)
            last->size *= axis->size;
        else
            axes[rank++] = *axis;
    }
    if (!rank) axes[rank++] = {1, box.itemsize, box.itemsize};
    box.rank = rank;
}

void copy_bytes(const char *src, char *dst, int64_t size, int threads) noexcept {
    share(size, size, threads, [=](int64_t first, int64_t last) { std::memcpy(dst + first, src + first, last - first); });
}

void copy(const Box &box, const char *src, char *dst, int threads) noexcept {
    const Axis inner = box.axes[0];
    if (inner.src == box.itemsize && inner.dst == box.itemsize) {
        const int64_t run = inner.size * box.itemsize;
        if (box.rank == 1) return copy_bytes(src, dst, run, threads);
        if (run == 2 || run == 4) {  // int8 layouts keep short runs together: move each as one element
            Box wider{box.rank - 1, static_cast<int>(run), {}, box.bypasses_caches};
            std::copy(box.axes + 1, box.axes + box.rank, wider.axes);
            return copy(wider, src, dst, threads);
        }
        return for_each(box.axes + 1, box.rank - 1, src, dst, run, threads,
                        [run](const char *from, char *to) { std::memcpy(to, from, run); });
    }
    if (box.itemsize < 8 && copy_tiles(box, src, dst, threads)) return;
    Box longest = box;  // a loop over three colours would be all overhead
    if (inner.size < 8 && box.rank > 1 && box.axes[1].size > inner.size) std::swap(longest.axes[0], longest.axes[1]);
    if (box.itemsize == 8) return copy_elements<8>(longest, src, dst, threads);
    if (box.itemsize == 4) return copy_elements<4>(longest, src, dst, threads);
    if (box.itemsize == 2) return copy_elements<2>(longest, src, dst, threads);
    copy_elements<1>(longest, src, dst, threads);
}

}  // namespace strided

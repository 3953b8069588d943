// A copy between two strided views, bit for bit. Their strides count bytes, and need no alignment.
#include <cstring>

#include "walk.h"

namespace engine {
namespace {

constexpr int kTarget = 0, kSource = 1;

// A transposing copy as a matrix, whose rows are adjacent in the target and whose columns are adjacent in the source.
// Either may span several axes.
class TransposedMatrix {
public:
    static constexpr int64_t kMostRows = 64, kMostColumns = 1152;

    std::vector<int64_t> row_offsets{0}, column_offsets{0};
    std::vector<LoopAxis> outer;
    int too_long = -1;  // an outer axis that has to be cut first, and the length to cut it to
    int64_t cut = 0;

    TransposedMatrix(const Walk &walk, int itemsize) : outer(walk.axes), itemsize_(itemsize) {
        while (rows() < 8 && add_rows()) continue;
        while (columns() < 8 && add_columns()) continue;
        if (rows() * itemsize < 32) add_rows();
        while (add_columns()) continue;
        while (columns() <= 64 && add_rows()) continue;
    }

    int64_t rows() const { return row_offsets.size(); }
    int64_t columns() const { return column_offsets.size(); }

    // Tells whether each column is whole cache lines of floats in an aligned target.
    bool fills_lines() const {
        int64_t offsets = rows() * itemsize_;
        for (const int64_t offset : column_offsets) offsets |= offset;
        for (const LoopAxis &axis : outer) offsets |= axis.strides[kTarget];
        return itemsize_ == 4 && offsets % kLineBytes == 0;
    }

private:
    bool add_rows() { return add_axis(row_offsets, kMostRows, kTarget, kSource); }
    bool add_columns() { return add_axis(column_offsets, kMostColumns, kSource, kTarget); }

    // Takes in the axis that goes on where the `offsets` end on their `adjacent` side.
    bool add_axis(std::vector<int64_t> &offsets, int64_t limit, int adjacent, int other) {
        const int64_t count = offsets.size();
        const auto goes_on = [&](const LoopAxis &axis) { return axis.strides[adjacent] == count * itemsize_; };
        const auto axis = std::find_if(outer.begin(), outer.end(), goes_on);
        if (too_long >= 0 || axis == outer.end()) return false;
        if (axis->size > limit / count) {
            cut = limit / count / 8 * 8;
            if (cut) too_long = int(axis - outer.begin());
            return false;
        }
        offsets.resize(count * axis->size);
        for (size_t k = count; k < offsets.size(); ++k) offsets[k] = offsets[k - count] + axis->strides[other];
        outer.erase(axis);
        return true;
    }

    int itemsize_;
};

class Copy final : public Operator {
public:
    Copy(const Kernels &kernels, Settings &settings)
        : kernels_(kernels), itemsize_(1 << settings.choice({"1", "2", "4", "8"})), bypasses_caches_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const int64_t beyond[] = {itemsize_, itemsize_};
        static const std::vector<int> kInBytes{1, 1};
        Walk walk = parts_.empty() ? Walk() : std::move(parts_[0].outer);  // for its memory
        walk.read(sizes, kInBytes, needs, beyond);
        parts_.clear();
        if (walk.count()) add_parts(std::move(walk), itemsize_, needs);
    }

    void run(Task &task) const override {
        const Part &part = parts_[task.phase];
        const LoopAxis inner = part.inner;
        if (part.way == Part::kFlat) return copy_flat(task, part);
        if (part.way == Part::kTiles) return copy_tiles(task, part);
        if (part.way == Part::kRuns) {
            return each_place(task, part, [inner](char *to, const char *from) { std::memmove(to, from, inner.size); });
        }
        if (part.itemsize == 1) return copy_elements<1>(task, part);
        if (part.itemsize == 2) return copy_elements<2>(task, part);
        if (part.itemsize == 4) return copy_elements<4>(task, part);
        copy_elements<8>(task, part);
    }

private:
    // Each part is a phase. At each place of `outer` it copies a run of bytes, elements along an axis, or a matrix.
    struct Part {
        enum Way { kFlat, kRuns, kElements, kTiles } way;
        Walk outer;
        int itemsize;
        LoopAxis inner{};
        std::vector<int64_t> row_offsets{}, column_offsets{};
        bool may_stream = false;
    };

    void add_parts(Walk walk, int itemsize, Needs &needs) {
        const double bytes = double(walk.count()) * itemsize;
        walk.simplify();
        if (walk.axes.empty()) walk.axes.push_back({1, {itemsize, itemsize}});
        const bool has_runs = walk.axes[0].strides[kTarget] == itemsize && walk.axes[0].strides[kSource] == itemsize;
        if (!has_runs && itemsize < 8 && add_tiles(walk, itemsize, needs)) return;
        // A loop over three colours would be all overhead.
        const bool is_short = walk.axes.size() > 1 && walk.axes[0].size < std::min<int64_t>(8, walk.axes[1].size);
        if (!has_runs && is_short) std::swap(walk.axes[0], walk.axes[1]);
        LoopAxis inner = walk.axes[0];
        walk.axes.erase(walk.axes.begin());
        if (has_runs) inner.size *= itemsize;
        const bool is_flat = has_runs && walk.axes.empty();
        // Layouts of int8 keep short runs together, and each moves as one element.
        if (has_runs && !is_flat && (inner.size == 2 || inner.size == 4))
            return add_parts(walk, int(inner.size), needs);
        needs.add_ranges(is_flat ? divide_up(inner.size, kLineBytes) : walk.count(), bytes);
        parts_.push_back({is_flat    ? Part::kFlat
                          : has_runs ? Part::kRuns
                                     : Part::kElements,
                          std::move(walk), itemsize, inner});
    }

    // Tells whether the copy has the shape for vectorised tiles.
    bool add_tiles(const Walk &walk, int itemsize, Needs &needs) {
        TransposedMatrix matrix(walk, itemsize);
        if (matrix.too_long >= 0)
            return add_cut_tiles(walk, matrix.outer[matrix.too_long], matrix.cut, itemsize, needs);
        if (matrix.rows() < 8 || matrix.columns() < 8) return false;
        Part part{Part::kTiles, walk, itemsize};
        part.may_stream = bypasses_caches_ && matrix.fills_lines();
        part.outer.axes = std::move(matrix.outer);
        part.row_offsets = std::move(matrix.row_offsets);
        part.column_offsets = std::move(matrix.column_offsets);
        needs.add_ranges(part.outer.count(), double(walk.count()) * itemsize);
        parts_.push_back(std::move(part));
        return true;
    }

    // Copies whole pieces of an axis, and then the rest of it.
    bool add_cut_tiles(const Walk &walk, const LoopAxis &axis, int64_t cut, int itemsize, Needs &needs) {
        if (walk.axes.size() > Walk::kMostAxes) return false;
        const auto is_it = [&](const LoopAxis &each) { return std::memcmp(&each, &axis, sizeof axis) == 0; };
        const size_t index = std::find_if(walk.axes.begin(), walk.axes.end(), is_it) - walk.axes.begin();
        const int64_t pieces = axis.size / cut;
        Walk whole = walk, rest = walk;
        whole.axes[index].size = cut;
        const LoopAxis outer{pieces, {axis.strides[kTarget] * cut, axis.strides[kSource] * cut}};
        const auto is_further = [&](const LoopAxis &each) { return each.strides[kTarget] > outer.strides[kTarget]; };
        if (pieces > 1) whole.axes.insert(std::find_if(whole.axes.begin(), whole.axes.end(), is_further), outer);
        if (!add_tiles(whole, itemsize, needs)) return false;
        rest.axes[index].size -= pieces * cut;
        for (const int side : {kTarget, kSource}) rest.offsets[side] += pieces * outer.strides[side];
        if (rest.axes[index].size) add_parts(rest, itemsize, needs);
        return true;
    }

    template <class Visit>
    static void each_place(Task &task, const Part &part, Visit visit) {
        char *const target = task.arguments[kTarget];
        const char *const source = task.arguments[kSource];
        for (Range places; task.take(places);) {
            Cursor<2> at(part.outer, 0, places.first);
            for (int64_t left = places.size(); left; --left, at.advance()) {
                visit(target + at.offsets[kTarget], source + at.offsets[kSource]);
            }
        }
    }

    static void copy_flat(Task &task, const Part &part) {
        for (Range lines; task.take(lines);) {
            const int64_t first = lines.first * kLineBytes;
            std::memmove(task.arguments[kTarget] + part.outer.offsets[kTarget] + first,
                         task.arguments[kSource] + part.outer.offsets[kSource] + first,
                         std::min(lines.end * kLineBytes, part.inner.size) - first);
        }
    }

    template <int Size>
    static void copy_elements(Task &task, const Part &part) {
        const int64_t count = part.inner.size, to_step = part.inner.strides[kTarget],
                      from_step = part.inner.strides[kSource];
        each_place(task, part, [=](char *to, const char *from) {
            for (int64_t k = 0; k < count; ++k) std::memmove(to + k * to_step, from + k * from_step, Size);
        });
    }

    void copy_tiles(Task &task, const Part &part) const {
        const Transposition matrix{int(part.row_offsets.size()), int(part.column_offsets.size()),
                                   part.row_offsets.data(), part.column_offsets.data(),
                                   part.outer.axes.empty() ? 0 : part.outer.axes[0].strides[kSource]};
        const uintptr_t start = reinterpret_cast<uintptr_t>(task.arguments[kTarget]) + part.outer.offsets[kTarget];
        const bool streams = part.may_stream && start % kLineBytes == 0;
        const Transpose by_size[] = {kernels_.transpose_bytes, kernels_.transpose_halves, kernels_.transpose_floats};
        const Transpose kernel = streams ? kernels_.stream_floats : by_size[part.itemsize / 2];
        each_place(task, part, [&](char *to, const char *from) { kernel(matrix, from, to); });
        if (streams) kernels_.finish_streaming();
    }

    const Kernels &kernels_;
    const int itemsize_;
    const bool bypasses_caches_;  // where that is possible: for a target that is not read soon
    std::vector<Part> parts_;
};

const Registration copy("copy", make<Copy>);

}  // namespace
}  // namespace engine

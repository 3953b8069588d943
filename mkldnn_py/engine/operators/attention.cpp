// softmax(scale * queries @ keys + mask) @ values, where each query sees only a band of the keys.
#include <utility>

#include "product.h"

namespace engine {
namespace {

// What both ways to attend share: the sizes, and the softmax of one row.
class Attending : public Product {
protected:
    Attending(const Kernels &kernels, Settings &settings)
        : Product(kernels),
          options_{settings.number(), settings.number(), settings.flag(), settings.flag(), settings.flag()},
          has_mask_(settings.flag()),
          spreads_masked_rows_(settings.flag()) {}

    // Returns the cost.
    double read(Sizes &sizes, Needs &needs) {
        const int64_t rows = sizes.next();
        depth_ = sizes.next();
        columns_ = sizes.next();
        width_ = sizes.next();
        band_.first = sizes.next(-kMostBytes, kMostBytes);
        band_.end = sizes.next(band_.first, kMostBytes);
        shifts_ = sizes.next(0);
        const Form forms[] = {{rows, width_}, {rows, depth_}, {depth_, columns_}, {columns_, width_}, {rows, columns_}};
        read_matrices(sizes, needs, forms, has_mask_ ? 5 : 4);
        require(!shifts_ || matrices_ % shifts_ == 0, "a shift for each part of the batch");
        if (shifts_) needs.reads(shifts_ * sizeof(int64_t), 8);
        scores_stride_ = round_up(columns_ + kPanel, kPanel) | kPanel;  // a band's last vector may reach further
        return double(matrices_) * (rows + 8) * columns_ * (depth_ + width_) / 2;
    }

    // One matrix of the batch.
    struct Head {
        At at;
        int64_t shift;  // of its band
        int64_t end;    // of the keys that count
    };

    Head head_of(const Task &task, int64_t matrix) const {
        const int64_t shift = shifts_ ? task.argument<int64_t>(kMask + has_mask_)[matrix / (matrices_ / shifts_)] : 0;
        const At at(batch_, 0, matrix);
        return {at, std::clamp(shift, -kMostSize, kMostSize), end_of_keys(task, at)};
    }

    // Leaves out the last keys if one mask hides them from all queries, and these see some other.
    int64_t end_of_keys(const Task &task, const At &at) const {
        constexpr float kHidden = -1e30f, kShown = -1e20f;
        const bool sees_all = band_.first + rows_ <= 1 && band_.end >= columns_ && !shifts_;
        if (!has_mask_ || !sees_all || spreads_masked_rows_ || (rows_ > 1 && row_strides_[kMask])) return columns_;
        const float *const mask = matrix_of(task, at, kMask).start;
        int64_t end = columns_;
        while (end && mask[end - 1] <= kHidden) --end;
        return end && mask[end - 1] > kShown ? end : columns_;
    }

    Range seen_by(const Head &head, int64_t row) const {
        const auto moved = [&](int64_t edge) { return std::clamp<int64_t>(edge + row + head.shift, 0, head.end); };
        return {moved(band_.first), moved(band_.end)};
    }

    bool is_spread_row(const Task &task, const Head &head, int64_t row) const {
        if (!spreads_masked_rows_ || !has_mask_) return false;
        const Range seen = seen_by(head, row);
        const float *mask = matrix_of(task, head.at, kMask, row).start;
        return std::find(mask + seen.first, mask + seen.end, 0.f) == mask + seen.end;
    }

    // Returns the keys that any of the rows needs, from the start of a panel on. There is at least one.
    Range keys_for(const Task &task, const Head &head, Range rows) const {
        for (int64_t row = rows.first; row < rows.end; ++row) {
            if (is_spread_row(task, head, row)) return {0, columns_};
        }
        const int64_t first = std::min(seen_by(head, rows.first).first, columns_ - 1) / kPanel * kPanel;
        return {first, std::max(seen_by(head, rows.end - 1).end, first + 1)};
    }

    // Turns a row's scores of those `keys` into probabilities that lack the returned factor.
    float normalise(const Task &task, const Head &head, int64_t row, Range keys, float *scores) const {
        if (is_spread_row(task, head, row)) {
            std::fill_n(scores, keys.size(), 1.f);
            return 1.f / float(keys.size());
        }
        const Range seen = seen_by(head, row);
        const float *mask = has_mask_ ? matrix_of(task, head.at, kMask, row, seen.first).start : nullptr;
        const int64_t start = seen.size() ? seen.first - keys.first : 0;
        const float factor = seen.size() ? kernels_.to_probabilities(options_, scores + start, seen.size(), mask) : 0;
        std::fill(scores, scores + start, 0.f);
        std::fill(scores + start + seen.size(), scores + keys.size(), 0.f);
        if (factor == 0) task.dropped_nan = true;
        return factor;
    }

    const AttentionOptions options_;
    const bool has_mask_, spreads_masked_rows_;
    Range band_;     // the columns that the first row sees; it moves along by one for each row
    int64_t width_;  // of the values
    int64_t shifts_, scores_stride_;
};

// Packs the keys and the values, and multiplies in tiles.
class ManyQueries final : Attending {
public:
    ManyQueries(const Kernels &kernels, Settings settings) : Attending(kernels, settings) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const double cost = read(sizes, needs);
        const int threads = needs.threads_for(cost);
        const int64_t most_rows = columns_ > 512 ? kMostRows / 2 : kMostRows;
        cut_rows(most_rows, matrices_, threads);
        keys_bytes_ = product({4, depth_, round_up(columns_, kPanel)});
        packed_bytes_ = keys_bytes_ + product({4, columns_, round_up(width_, kPanel)});
        // With a matrix for each thread, each packs its own. Else they pack all first.
        shares_panels_ = matrices_ < threads && row_blocks_ > 1;
        packed_at_ = shares_panels_ ? needs.shared(product({matrices_, packed_bytes_})) : needs.own(packed_bytes_);
        scores_at_ = needs.own(product({4, most_rows, scores_stride_}));
        if (shares_panels_) needs.add_items(2 * matrices_, 2.0 * matrices_ * packed_bytes_);
        needs.add_items(matrices_ * row_blocks_, cost);
    }

    void run(Task &task) const override {
        for (int64_t item; shares_panels_ && task.phase == 0 && task.take(item);) {
            pack(task, At(batch_, 0, item / 2), item % 2 ? kValues : kRight,
                 task.shared(packed_at_ + item / 2 * packed_bytes_));
        }
        int64_t packed[kMostLoopArrays] = {-1, -1, -1, -1};
        for (int64_t item; task.take(item);) {
            const int64_t matrix = item / row_blocks_;
            const Head head = head_of(task, matrix);
            float *panels = shares_panels_ ? task.shared(packed_at_ + matrix * packed_bytes_) : task.own(packed_at_);
            for (const Array array : {kRight, kValues}) {
                const bool is_new = std::exchange(packed[array], head.at.offsets[array]) != head.at.offsets[array];
                if (is_new && !shares_panels_) pack(task, head.at, array, panels);
            }
            attend(task, head, rows_of(item % row_blocks_), panels);
        }
    }

private:
    void pack(const Task &task, const At &at, Array array, float *panels) const {
        if (array == kRight) return kernels_.pack(matrix_of(task, at, kRight), depth_, columns_, panels);
        kernels_.pack(matrix_of(task, at, kValues), columns_, width_, panels + keys_bytes_ / 4);
    }

    void attend(const Task &task, const Head &head, Range rows, const float *panels) const {
        float *const scores = task.own(scores_at_);
        float *const result = result_of(task, head.at, rows.first);
        const Range keys = keys_for(task, head, rows);
        float factors[kMostRows];
        multiply(task, matrix_of(task, head.at, kLeft, rows.first), {panels + keys.first * depth_, depth_},
                 {rows.size(), keys.size()}, depth_, scores, scores_stride_);
        for (int64_t row = 0; row < rows.size(); ++row)
            factors[row] = normalise(task, head, rows.first + row, keys, scores + row * scores_stride_);
        multiply(task, {scores, scores_stride_, 1}, {panels + keys_bytes_ / 4 + keys.first * kPanel, columns_},
                 {rows.size(), width_}, keys.size(), result, row_strides_[kResult]);
        for (int64_t row = 0; row < rows.size(); ++row)
            kernels_.scale_row(result + row * row_strides_[kResult], width_, factors[row]);
    }

    bool shares_panels_;
    int64_t keys_bytes_, packed_bytes_, packed_at_, scores_at_;
};

// Reads the keys and the values where they lie, once for a group of heads that share them.
//
// A thread takes a group through all stages. If groups are few and keys many, each stage is a phase instead, whose
// items are parts of the keys. Both add in the same order.
class FewQueries final : Attending {
public:
    FewQueries(const Kernels &kernels, Settings settings) : Attending(kernels, settings) {}

    bool suits() const { return rows_ <= kMostFew && row_strides_[kRight] == 1 && column_strides_[kValues] == 1; }

    void resize(Sizes &sizes, Needs &needs) override {
        const double cost = read(sizes, needs);
        if (!suits()) return;
        const LoopAxis inner = batch_.axes.empty() ? LoopAxis{1, {}} : batch_.axes[0];
        heads_ = !inner.strides[kRight] && !inner.strides[kValues] ? inner.size : 1;
        for (const int64_t all = heads_; heads_ * rows_ > kMostQueries || all % heads_;) --heads_;
        const int64_t groups = matrices_ / heads_, queries = heads_ * rows_;
        parts_ = divide_up(columns_, kPart);
        sums_stride_ = round_up(width_, kPanel);
        group_floats_ = kMostQueries + product({queries, scores_stride_}) + product({parts_, queries, sums_stride_});
        in_phases_ = parts_ > 1 && !Needs::share_out_evenly(groups, needs.threads_for(cost));
        scratch_at_ = in_phases_ ? needs.shared(product({4, groups, group_floats_})) : needs.own(4 * group_floats_);
        if (!in_phases_) return needs.add_items(groups, cost);
        needs.add_items(groups * parts_, cost);
        needs.add_items(groups * queries, 16.0 * groups * queries * columns_);
        needs.add_items(groups * parts_, cost);
        needs.add_items(groups * queries, 4.0 * groups * queries * parts_ * width_);
    }

    void run(Task &task) const override {
        using Stage = void (FewQueries::*)(const Task &, const Group &, int64_t) const;
        const Stage stages[] = {&FewQueries::score, &FewQueries::soften, &FewQueries::weigh, &FewQueries::finish};
        const int64_t counts[] = {parts_, heads_ * rows_, parts_, heads_ * rows_};
        Group group;
        for (int64_t item; task.take(item);) {
            const int64_t index = in_phases_ ? item / counts[task.phase] : item;
            if (index != group.index) find_group(task, index, group);
            // Each stage has a name, as GCC's bounds check miscompiles a call straight from the array.
            const Stage of_phase = stages[task.phase];
            if (in_phases_) (this->*of_phase)(task, group, item % counts[task.phase]);
            for (int k = 0; !in_phases_ && k < 4; ++k) {
                const Stage stage = stages[k];
                for (int64_t each = 0; each < counts[k]; ++each) (this->*stage)(task, group, each);
            }
        }
    }

private:
    static constexpr int64_t kMostFew = 4, kMostQueries = 32, kPart = 256;

    struct Group {
        int64_t index = -1;
        Range keys;
        const float *queries[kMostQueries], *first_key, *first_value;
        float *factors, *scores, *sums;
    };

    void find_group(const Task &task, int64_t index, Group &group) const {
        group.index = index;
        group.keys = {columns_, 0};
        for (int64_t k = 0; k < heads_; ++k) {
            const Head head = head_of(task, index * heads_ + k);
            const Range keys = keys_for(task, head, {0, rows_});
            group.keys = {std::min(group.keys.first, keys.first), std::max(group.keys.end, keys.end)};
            for (int64_t row = 0; row < rows_; ++row)
                group.queries[k * rows_ + row] = matrix_of(task, head.at, kLeft, row).start;
            group.first_key = matrix_of(task, head.at, kRight).start;
            group.first_value = matrix_of(task, head.at, kValues).start;
        }
        group.factors = in_phases_ ? task.shared(scratch_at_) + index * group_floats_ : task.own(scratch_at_);
        group.scores = group.factors + kMostQueries;
        group.sums = group.scores + heads_ * rows_ * scores_stride_;
    }

    // Returns a part of the group's keys or values, which may be empty.
    static RowsInPlace rows_in(const Group &group, int64_t part, const float *start, int64_t stride, int64_t length) {
        const int64_t first = std::min(group.keys.first + part * kPart, group.keys.end);
        return {start + first * stride, stride, std::min(kPart, group.keys.end - first), length};
    }

    void score(const Task &, const Group &group, int64_t part) const {
        const RowsInPlace keys = rows_in(group, part, group.first_key, column_strides_[kRight], depth_);
        kernels_.dot_rows(keys, group.queries, heads_ * rows_, group.scores + part * kPart, scores_stride_);
    }

    void soften(const Task &task, const Group &group, int64_t query) const {
        const Head head = head_of(task, group.index * heads_ + query / rows_);
        group.factors[query] = normalise(task, head, query % rows_, group.keys, group.scores + query * scores_stride_);
    }

    void weigh(const Task &, const Group &group, int64_t part) const {
        const RowsInPlace values = rows_in(group, part, group.first_value, row_strides_[kValues], width_);
        const int64_t queries = heads_ * rows_;
        if (!values.count) return;
        kernels_.weigh_rows(values, {group.scores + part * kPart, scores_stride_, 1}, queries,
                            group.sums + part * queries * sums_stride_, sums_stride_);
    }

    void finish(const Task &task, const Group &group, int64_t query) const {
        float *const result = result_of(task, At(batch_, 0, group.index * heads_ + query / rows_), query % rows_);
        const Columns parts{group.sums + query * sums_stride_, divide_up(group.keys.size(), kPart),
                            heads_ * rows_ * sums_stride_, width_};
        kernels_.reduce_columns(Statistic::kSum, parts, 1, result);
        kernels_.scale_row(result, width_, group.factors[query]);
    }

    bool in_phases_;
    int64_t heads_;  // of a group
    int64_t parts_, sums_stride_, group_floats_, scratch_at_;
};

class Attention final : public Operator {
public:
    Attention(const Kernels &kernels, Settings &settings) : many_(kernels, settings), few_(kernels, settings) {}

    void resize(Sizes &sizes, Needs &needs) override {
        Sizes again = sizes;
        few_.resize(sizes, needs);
        if (few_.suits()) return;
        needs.start_again();
        many_.resize(again, needs);
    }

    void run(Task &task) const override { few_.suits() ? few_.run(task) : many_.run(task); }
    const char *variant() const override { return few_.suits() ? ":in place" : ""; }

private:
    ManyQueries many_;
    FewQueries few_;
};

const Registration attention("attention", make<Attention>);

}  // namespace
}  // namespace engine

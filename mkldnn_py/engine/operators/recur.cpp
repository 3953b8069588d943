// The steps of an LSTM, a GRU or an RNN. An item takes some sequences through all of their steps, in one direction.
// With few sequences and large weights, the threads share each step's product instead.
#include <cmath>

#include "operator.h"

namespace engine {
namespace {

class Recur final : public Operator {
public:
    Recur(const Kernels &kernels, Settings &settings)
        : kernels_(kernels),
          name_(settings.choice({"lstm", "coupled lstm", "gru", "late gru", "rnn", "torch lstm", "torch gru"})),
          cell_(name_ <= kRnn       ? Cell(name_)
                : name_ == kRnn + 1 ? kLstm
                                    : kLateGru),
          direction_(Direction(settings.choice({"forward", "reverse", "bidirectional"}))),
          clip_(settings.number()),
          has_lengths_(settings.flag()),
          has_extra_(settings.flag()) {
        for (int k = 0; k < ways() * functions_of_a_way(); ++k) {
            const Loop loop = kernels.find_loop((settings.word() + " f4 f4").c_str());
            require(loop, "activations that have a loop");
            functions_.push_back({loop, {settings.number(), settings.number()}});
        }
        require(!has_extra_ || is_lstm() || cell_ == kLateGru, "a cell that has an extra");
    }

    void resize(Sizes &sizes, Needs &needs) override {
        steps_ = sizes.next();
        batch_ = sizes.next();
        size_ = sizes.next(1, 1 << 20);
        width_ = gates() * size_;
        needs.reads(product({steps_, batch_, ways(), width_, 4}));
        needs.reads(product({round_up(ways() * width_, kPanel), size_, 4}));
        needs.reads(has_lengths_ ? 8 * batch_ : 0, 8);
        needs.reads(has_extra_ ? 4 * ways() * extras() : 0);
        needs.writes(product({steps_, batch_, ways(), size_, 4}));
        for (int state = 0; state < 2; ++state) needs.writes(product({ways(), batch_, size_, 4}));
        const double cost = double(steps_) * (batch_ + 8) * ways() * width_ * size_ / 4;
        blocks_ = std::clamp(divide_up(needs.threads_for(cost), ways()), divide_up(batch_, kMostRows), batch_);
        stride_ = round_up(width_, kPanel) + 2 * kPanel;
        const bool has_large_weights = width_ * size_ >= kWeightsToShare && needs.threads_for(cost) > ways();
        shares_steps_ = has_large_weights && cell_ != kGru && batch_ <= kMostRows && steps_ <= kMostSharedSteps;
        if (!shares_steps_) {
            sums_at_ = needs.own(4 * kMostRows * stride_);
            return needs.add_items(ways() * blocks_, cost);
        }
        sums_at_ = needs.shared(4 * ways() * batch_ * stride_);
        blocks_ = needs.threads_for(cost / steps_);
        for (int64_t step = 0; step < steps_; ++step) {
            needs.add_items(ways() * blocks_, cost / steps_);
            needs.add_items(ways(), 0);
        }
    }

    void run(Task &task) const override {
        for (int64_t item; task.take(item);) {
            if (shares_steps_) {
                run_part_of_step(task, int(item % ways()), item / ways());
            } else {
                run_block(task, int(item / blocks_), part_of(batch_, item % blocks_, blocks_));
            }
        }
    }

private:
    enum Cell { kLstm, kCoupledLstm, kGru, kLateGru, kRnn };
    enum Direction { kForward, kReverse, kBoth };
    enum Argument { kInput, kWeights, kLengths, kExtra, kResult, kHidden, kMemory };
    static constexpr int64_t kMostRows = 24, kWeightsToShare = 1 << 17, kMostSharedSteps = 1 << 16;

    struct Function {
        Loop loop;
        LoopParameters parameters;
    };

    // One sequence at one step.
    struct Row {
        const float *input;
        float *sums, *hidden, *memory, *result;
    };

    bool is_lstm() const { return cell_ <= kCoupledLstm; }
    bool has_torch_order() const { return name_ > kRnn; }  // of the gates, in place of ONNX's
    int ways() const { return direction_ == kBoth ? 2 : 1; }
    int gates() const { return is_lstm() ? 4 : cell_ == kRnn ? 1 : 3; }
    int functions_of_a_way() const { return std::max(gates() - 1, 1); }
    int64_t extras() const { return is_lstm() ? 3 * size_ : size_; }

    void run_block(Task &task, int way, Range sequences) const {
        Row rows[kMostRows];
        for (int64_t step = 0; step < steps_; ++step) {
            const int count = list_rows(task, way, sequences, step, task.own(sums_at_), rows, true);
            multiply(task, rows, count, &Row::hidden, way * width_, {0, cell_ == kGru ? 2 * size_ : width_});
            finish_step(task, way, rows, count);
        }
    }

    // A step has two phases. In the first, each `block` multiplies some whole panels.
    void run_part_of_step(Task &task, int way, int64_t block) const {
        Row rows[kMostRows];
        const bool finishes = task.phase % 2;
        float *const sums = task.shared(sums_at_) + way * batch_ * stride_;
        const int count = list_rows(task, way, {0, batch_}, task.phase / 2, sums, rows, finishes);
        if (finishes) return finish_step(task, way, rows, count);
        const int64_t origin = way * width_, before = origin % kPanel;
        const Range panels = part_of(divide_up(before + width_, kPanel), block, blocks_);
        multiply(task, rows, count, &Row::hidden, origin,
                 {panels.first * kPanel - before, panels.end * kPanel - before});
    }

    // Returns how many of the sequences have this step. If it `clears`, the others get their zeros.
    int list_rows(Task &task, int way, Range sequences, int64_t step, float *sums, Row *rows, bool clears) const {
        int count = 0;
        for (int64_t sequence = sequences.first; sequence < sequences.end; ++sequence) {
            const int64_t length = has_lengths_ ? task.argument<volatile int64_t>(kLengths)[sequence] : steps_;
            if (length < 0 || length > steps_) return task.failure.store(Failure::kIndexOutOfRange), 0;
            const bool is_over = step >= length, goes_back = way || direction_ == kReverse;
            const int64_t time = goes_back && !is_over ? length - 1 - step : step;
            const int64_t place = (time * batch_ + sequence) * ways() + way, state = (way * batch_ + sequence) * size_;
            const Row row{task.argument(kInput) + place * width_, sums + count * stride_ + kPanel,
                          task.argument(kHidden) + state, task.argument(kMemory) + state,
                          task.argument(kResult) + place * size_};
            if (!is_over) rows[count++] = row;
            if (is_over && clears) std::fill_n(row.result, size_, 0.f);
            for (float *const values : {row.hidden, row.memory}) {
                if (is_over && clears && !step) std::fill_n(values, size_, 0.f);
            }
        }
        return count;
    }

    // Goes on from the product of the hidden state.
    void finish_step(const Task &task, int way, const Row *rows, int count) const {
        const Function *const functions = &functions_[way * functions_of_a_way()];
        const float *const extra = has_extra_ ? task.argument(kExtra) + way * extras() : nullptr;
        for (const Row *row = rows; row < rows + count; ++row) {
            if (is_lstm()) {
                lstm(*row, functions, extra);
            } else {
                add(row->sums, row->input, cell_ == kRnn ? size_ : 2 * size_);
                activate(functions[0], row->sums, cell_ == kRnn ? size_ : 2 * size_);
            }
            if (cell_ == kRnn) std::copy_n(row->sums, size_, row->hidden);
            // The memory is free to hold the state as it is reset, and the result the update gate.
            for (int64_t k = 0; cell_ == kGru && k < size_; ++k) row->memory[k] = row->sums[size_ + k] * row->hidden[k];
            if (gates() == 3) std::copy_n(row->sums + (has_torch_order() ? size_ : 0), size_, row->result);
        }
        if (cell_ == kGru) multiply(task, rows, count, &Row::memory, way * width_, {2 * size_, width_});
        for (const Row *row = rows; row < rows + count; ++row) {
            if (gates() == 3) finish_gru(*row, functions[1], extra);
            std::copy_n(row->hidden, size_, row->result);
        }
    }

    // Writes some `columns` of each row's sums, and as many on either side as fill their panels.
    void multiply(const Task &task, const Row *rows, int count, float *Row::*left, int64_t origin,
                  Range columns) const {
        if (!count) return;
        const float *pointers[kMostTileRows];
        Tile tile;
        tile.left = pointers;
        tile.depth = size_;
        tile.panel_stride = size_ * kPanel;
        tile.result_stride = stride_;
        const int64_t end = round_up(origin + columns.end, kPanel);
        for (int64_t column = (origin + columns.first) / kPanel * kPanel; column < end; column += tile.columns) {
            tile.columns = int(std::min<int64_t>(kernels_.columns_for(count), end - column));
            tile.panels = task.argument(kWeights) + column * size_;
            for (int first = 0; first < count; first += tile.rows) {
                tile.rows = next_rows(count - first, kernels_.tile_rows);
                for (int row = 0; row < tile.rows; ++row) pointers[row] = rows[first + row].*left;
                tile.result = rows[first].sums + (column - origin);
                kernels_.multiply(tile);
            }
        }
    }

    void lstm(const Row &row, const Function *functions, const float *peepholes) const {
        float *const admit = row.sums, *const show = admit + (has_torch_order() ? 3 : 1) * size_;
        float *const keep = admit + (has_torch_order() ? 1 : 2) * size_;
        float *const fresh = keep + size_, *const memory = row.memory;
        add(row.sums, row.input, width_);
        for (int64_t k = 0; peepholes && k < size_; ++k) {
            admit[k] += peepholes[k] * memory[k];
            keep[k] += peepholes[2 * size_ + k] * memory[k];
        }
        activate(functions[0], admit, size_);
        activate(functions[0], keep, size_);
        activate(functions[1], fresh, size_);
        for (int64_t k = 0; cell_ == kCoupledLstm && k < size_; ++k) keep[k] = 1 - admit[k];
#pragma omp simd
        for (int64_t k = 0; k < size_; ++k) fresh[k] = memory[k] = keep[k] * memory[k] + admit[k] * fresh[k];
        for (int64_t k = 0; peepholes && k < size_; ++k) show[k] += peepholes[size_ + k] * memory[k];
        activate(functions[0], show, size_);
        apply(functions[2], fresh, size_);
#pragma omp simd
        for (int64_t k = 0; k < size_; ++k) row.hidden[k] = show[k] * fresh[k];
    }

    void finish_gru(const Row &row, const Function &function, const float *bias) const {
        float *const fresh = row.sums + 2 * size_;
        const float *const update = row.result, *const reset = row.sums + (has_torch_order() ? 0 : size_);
        if (bias) add(fresh, bias, size_);
        for (int64_t k = 0; cell_ == kLateGru && k < size_; ++k) fresh[k] *= reset[k];
        add(fresh, row.input + 2 * size_, size_);
        activate(function, fresh, size_);
#pragma omp simd
        for (int64_t k = 0; k < size_; ++k) row.hidden[k] = (1 - update[k]) * fresh[k] + update[k] * row.hidden[k];
    }

    static void add(float *sums, const float *terms, int64_t count) {
#pragma omp simd
        for (int64_t k = 0; k < count; ++k) sums[k] += terms[k];
    }

    void activate(const Function &function, float *values, int64_t count) const {
        for (int64_t k = 0; !std::isinf(clip_) && k < count; ++k)
            values[k] = std::min(std::max(values[k], -clip_), clip_);
        apply(function, values, count);
    }

    static void apply(const Function &function, float *values, int64_t count) {
        char *const arrays[] = {reinterpret_cast<char *>(values), reinterpret_cast<char *>(values)};
        function.loop(arrays, {count, {4, 4}}, {1, {}}, function.parameters);
    }

    const Kernels &kernels_;
    const int name_;
    const Cell cell_;
    const Direction direction_;
    const float clip_;
    const bool has_lengths_, has_extra_;
    std::vector<Function> functions_;
    int64_t steps_, batch_, size_, width_, blocks_, stride_, sums_at_;
    bool shares_steps_;
};

const Registration recur("recur", make<Recur>);

}  // namespace
}  // namespace engine

// Takes rows, as floats, from a table that lies in the panels of a linear layer.
//
// It takes the table, the int64 indices and the result; and for blocked weights, their scales and zero points.
#include <cstring>

#include "blocked.h"
#include "widening.h"

namespace engine {
namespace {

class TableRows : public Operator {
public:
    void run(Task &task) const override {
        for (Range part; task.take(part);) {
            for (int64_t index = part.first; index < part.end; ++index) {
                const int64_t given = task.argument<int64_t>(kIndices)[index], row = given < 0 ? given + rows_ : given;
                if (!is_within(row, rows_)) {
                    task.failure = Failure::kIndexOutOfRange;
                    return;
                }
                read(task, row / kPanel, row % kPanel, task.argument(kResult) + index * length_);
            }
        }
    }

protected:
    enum Argument { kTable, kIndices, kResult, kScales };

    explicit TableRows(const Kernels &kernels) : kernels_(kernels) {}

    virtual void read(const Task &task, int64_t panel, int64_t lane, float *to) const = 0;

    void read_sizes(Sizes &sizes) { rows_ = sizes.next(), length_ = sizes.next(), count_ = sizes.next(); }

    void declare(int64_t table_bytes, int itemsize, Needs &needs) const {
        needs.reads(table_bytes, itemsize);
        needs.reads(product({count_, 8}), 8);
        needs.writes(product({count_, length_, 4}));
        needs.add_ranges(count_, 16.0 * count_ * length_);
    }

    // Widens one lane of a panel.
    static void widen(Loop loop, const char *from, int itemsize, int64_t count, float *to) {
        engine::widen(loop, from, kPanel * itemsize, count, to);
    }

    const Kernels &kernels_;
    int64_t rows_, length_, count_;
};

class FloatRows final : public TableRows {
public:
    FloatRows(const Kernels &kernels, Settings &settings) : TableRows(kernels) {
        const auto storage = Storage(settings.choice({"float32", "bfloat16", "float16"}));
        itemsize_ = storage == Storage::kFloat ? 4 : 2;
        loop_ = widening(kernels, storage);
    }

    void resize(Sizes &sizes, Needs &needs) override {
        read_sizes(sizes);
        declare(product({round_up(rows_, kPanel), length_, itemsize_}), itemsize_, needs);
    }

private:
    void read(const Task &task, int64_t panel, int64_t lane, float *to) const override {
        widen(loop_, task.arguments[kTable] + (panel * length_ * kPanel + lane) * itemsize_, itemsize_, length_, to);
    }

    int itemsize_;
    Loop loop_;
};

class BlockedRows final : public TableRows {
public:
    BlockedRows(const Kernels &kernels, Settings &settings)
        : TableRows(kernels),
          form_(settings),
          loop_(widening(kernels, form_->scale_bytes == 2 ? Storage::kHalf : Storage::kFloat)) {}

    void resize(Sizes &sizes, Needs &needs) override {
        read_sizes(sizes);
        form_.resize(sizes, rows_, length_);
        declare(form_.value_bytes(), 1, needs);
        form_.declare_scales(needs);
        scales_at_ = needs.own(2 * form_->blocks * sizeof(float));
    }

private:
    void read(const Task &task, int64_t panel, int64_t lane, float *to) const override {
        const BlockedWeights table = form_.of(task, kTable, kScales).from_panel(panel);
        float *const scales = task.own(scales_at_), *const zeros = scales + table.blocks;
        widen(loop_, table.scales + lane * table.scale_bytes, table.scale_bytes, table.blocks, scales);
        if (table.zeros) widen(loop_, table.zeros + lane * table.scale_bytes, table.scale_bytes, table.blocks, zeros);
        const uint8_t *const bytes = table.values + 4 * lane;
        for (int64_t block = 0, k = 0; block < table.blocks; ++block) {
            const float scale = scales[block], zero = table.zeros ? zeros[block] : table.middle();
            for (const int64_t end = std::min(length_, k + table.block); k < end; ++k) {
                const int value = table.bits == 8 ? bytes[(k >> 2) * kLineBytes + (k & 3)]
                                                  : bytes[(k >> 3) * kLineBytes + (k & 3)] >> (k & 4) & 15;
                to[k] = (value - zero) * scale;
            }
        }
    }

    BlockedForm form_;
    Loop loop_;
    int64_t scales_at_;
};

const Registration of_floats("rows of floats", make<FloatRows>);
const Registration of_blocks("rows of blocks", make<BlockedRows>);

}  // namespace
}  // namespace engine

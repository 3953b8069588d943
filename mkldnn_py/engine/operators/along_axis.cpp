#include "along_axis.h"

#include <cstring>

namespace engine {
namespace {

class Softmax final : public AlongAxis {
public:
    using AlongAxis::AlongAxis;

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs);
        needs.writes(bytes_);
        needs.add_ranges(column_units(), 4.0 * bytes_);
    }

    void run(Task &task) const override {
        each_columns(task, task.argument(0), length_, [&](int64_t slab, int64_t first, const Columns &columns) {
            float *result = task.argument(1) + slab * length_ * inner_ + first;
            if (inner_ == 1) return kernels_.softmax_row(columns.start, length_, result);
            kernels_.softmax_columns(columns, result);
        });
    }
};

// Layer normalization of rows, or RMS normalization. It also takes a scale and a shift.
class Normalize final : public AlongAxis {
public:
    Normalize(const Kernels &kernels, Settings &settings)
        : AlongAxis(kernels, settings), epsilon_(settings.number()), centres_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs);
        require(inner_ == 1, "rows");
        needs.reads(4 * length_);
        needs.reads(4 * length_);
        needs.writes(bytes_);
        needs.add_ranges(outer_, 2.0 * bytes_);
    }

    void run(Task &task) const override {
        for (Range rows; task.take(rows);) {
            for (int64_t at = rows.first * length_; at < rows.end * length_; at += length_) {
                kernels_.normalize_row(task.argument(0) + at, length_, epsilon_, centres_, task.argument(1),
                                       task.argument(2), task.argument(3) + at);
            }
        }
    }

private:
    const float epsilon_;
    const bool centres_;
};

class Reduce final : public AlongAxis {
public:
    Reduce(const Kernels &kernels, Settings &settings)
        : AlongAxis(kernels, settings),
          statistic_(Statistic(settings.choice({"sum", "mean", "mean_square", "max", "min"}))) {}

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs);
        needs.writes(4 * outer_ * inner_);
        // Threads take bands of a large map, as the layers around do, so that it stays in their own caches.
        has_bands_ = inner_ > 1 && inner_ <= 512 && outer_ <= 2 && length_ >= kBands * kBands;
        if (has_bands_) {
            bands_at_ = needs.shared(4 * outer_ * kBands * inner_);
            needs.add_items(outer_ * kBands, double(bytes_));
        }
        needs.add_ranges(column_units(), has_bands_ ? 0 : double(bytes_));
    }

    void run(Task &task) const override {
        const bool is_mean = statistic_ == Statistic::kMean || statistic_ == Statistic::kMeanSquare;
        const float divisor = is_mean ? length_ : 1;
        if (has_bands_ && task.phase == 0) return reduce_bands(task);
        for (Range rows; inner_ == 1 && task.take(rows);) {
            kernels_.reduce_rows(statistic_, task.argument(0) + rows.first * length_, rows.size(), length_, divisor,
                                 task.argument(1) + rows.first);
        }
        const float *source = has_bands_ ? task.shared(bands_at_) : task.argument(0);
        const Statistic statistic = has_bands_ && is_mean ? Statistic::kSum : statistic_;
        each_columns(task, source, has_bands_ ? kBands : length_,
                     [&](int64_t slab, int64_t first, const Columns &columns) {
                         kernels_.reduce_columns(statistic, columns, divisor, task.argument(1) + slab * inner_ + first);
                     });
    }

private:
    static constexpr int64_t kBands = 24;

    void reduce_bands(Task &task) const {
        for (int64_t band; task.take(band);) {
            const Range rows = part_of(length_, band % kBands, kBands);
            const float *start = task.argument(0) + (band / kBands * length_ + rows.first) * inner_;
            kernels_.reduce_columns(statistic_, {start, rows.size(), inner_, inner_}, 1,
                                    task.shared(bands_at_) + band * inner_);
        }
    }

    const Statistic statistic_;
    bool has_bands_;
    int64_t bands_at_;
};

// Picks positions by int64 indices. Its `inner` size counts bytes, and a negative index counts from the end.
class Gather final : public AlongAxis {
public:
    using AlongAxis::AlongAxis;

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs, 1);
        count_ = sizes.next();
        const int64_t bytes = product({outer_, count_, inner_});
        needs.reads(8 * count_, 8);
        needs.writes(bytes, 1);
        needs.add_ranges(outer_ * count_, double(bytes));
    }

    void run(Task &task) const override {
        const int64_t length = length_, bytes = inner_;
        each_slab(task, count_, [&](int64_t slab, Range positions) {
            const char *const source = task.arguments[0] + slab * length * bytes;
            char *const result = task.arguments[2] + slab * count_ * bytes;
            for (int64_t position = positions.first; position < positions.end; ++position) {
                // Read once: it may be the caller's array, which can change.
                const int64_t index = task.argument<volatile int64_t>(1)[position];
                if (index < -length || index >= length) return task.failure.store(Failure::kIndexOutOfRange);
                const char *from = source + (index < 0 ? index + length : index) * bytes;
                if (bytes == 4) {
                    std::memmove(result + position * 4, from, 4);
                } else {
                    std::memmove(result + position * bytes, from, bytes);
                }
            }
        });
    }

private:
    int64_t count_;
};

class LogSoftmax final : public AlongAxis {
public:
    using AlongAxis::AlongAxis;

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs);
        require(inner_ == 1, "rows");
        needs.writes(bytes_);
        needs.add_ranges(outer_, 4.0 * bytes_);
    }

    void run(Task &task) const override {
        each_slab(task, 1, [&](int64_t row, Range) {
            kernels_.log_softmax_row(task.argument(0) + row * length_, length_, task.argument(1) + row * length_);
        });
    }
};

// A cumulative sum, whose totals are kept as `Total`.
template <class T, class Total>
class RunningSum final : public AlongAxis {
public:
    RunningSum(const Kernels &kernels, Settings &settings)
        : AlongAxis(kernels, settings), is_exclusive_(settings.flag()), is_reversed_(settings.flag()) {}

    void resize(Sizes &sizes, Needs &needs) override {
        read_source(sizes, needs, sizeof(T));
        needs.writes(bytes_, sizeof(T));
        needs.add_ranges(outer_ * divide_up(inner_, kColumns), double(bytes_));
    }

    void run(Task &task) const override {
        const int64_t step = is_reversed_ ? -inner_ : inner_, length = length_ - is_exclusive_;
        each_slab(task, divide_up(inner_, kColumns), [&](int64_t slab, Range parts) {
            for (int64_t first = parts.first * kColumns; first < parts.end * kColumns; first += kColumns) {
                const int64_t start = (slab * length_ + (is_reversed_ ? length_ - 1 : 0)) * inner_ + first;
                const int64_t count = std::min(kColumns, inner_ - first);
                if (is_exclusive_) std::fill_n(task.argument<T>(1) + start, count, T());
                if (length)
                    add_up(task.argument<T>(0) + start, task.argument<T>(1) + start + is_exclusive_ * step, length,
                           step, count);
            }
        });
    }

private:
    static constexpr int64_t kColumns = 1024;

    static void add_up(const T *source, T *result, int64_t length, int64_t step, int64_t count) {
        if (count < 4) {
            for (int64_t column = 0; column < count; ++column) {
                Total total = 0;
                for (int64_t k = 0; k < length; ++k) result[k * step + column] = T(total += source[k * step + column]);
            }
            return;
        }
        Total totals[kColumns];
        std::fill_n(totals, count, Total());
        for (int64_t k = 0; k < length; ++k) {
#pragma omp simd
            for (int64_t at = 0; at < count; ++at) result[k * step + at] = T(totals[at] += source[k * step + at]);
        }
    }

    const bool is_exclusive_, is_reversed_;
};

const Registration registrations[] = {
    {"softmax", make<Softmax>},
    {"log softmax", make<LogSoftmax>},
    {"normalize", make<Normalize>},
    {"reduce", make<Reduce>},
    {"gather", make<Gather>},
    {"running sum of int64", make<RunningSum<uint64_t, uint64_t>>},
    {"running sum of float32", make<RunningSum<float, double>>},
};

}  // namespace
}  // namespace engine

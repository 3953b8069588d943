// Operators that treat each element alone.
#include <cmath>
#include <cstring>

#include "walk.h"

namespace engine {
namespace {

// A function of strided views. The result may be one of its operands.
class Elementwise final : public Operator {
public:
    Elementwise(const Kernels &kernels, Settings &settings) : kernels_(kernels) {
        const std::string &signature = settings.word();
        loop_ = kernels.find_loop(signature.c_str());
        require(loop_ && signature.size() == std::strlen(signature.c_str()), "a function and types that have a loop");
        for (size_t at = 0; at < signature.size(); ++at) {
            if (signature[at] == ' ') itemsizes_.push_back(signature[at + 2] - '0');
        }
        const size_t types = signature.find(' ');
        drops_nan_ = std::strchr("biu", signature[types + 1]) && signature.compare(types + 4, 2, "f4") == 0;
        quantizes_ = signature.compare(0, types, "quantize") == 0;
        parameters_ = {settings.number(), settings.number()};
    }

    void resize(Sizes &sizes, Needs &needs) override {
        walk_.read(sizes, itemsizes_, needs);
        walk_.simplify();
        walk_.axes.resize(std::max<size_t>(walk_.axes.size(), 2), {1, {}});
        pieces_ = divide_up(walk_.axes[0].size, kPiece);
        if (pieces_) needs.add_ranges(walk_.count(1) * pieces_, 4.0 * walk_.count());
    }

    void run(Task &task) const override {
        for (Range range; task.take(range);) {
            while (range.size()) {
                const int64_t row = range.first / pieces_, start = range.first % pieces_ * kPiece;
                LoopAxis along = walk_.axes[0], rows = walk_.axes[1];
                along.size = std::min(kPiece, along.size - start);
                rows.size = pieces_ > 1 ? 1 : std::min(range.size(), rows.size - row % rows.size);
                if (drops_nan_) rows.size = std::min(rows.size, kPiece / along.size);  // to stay in the cache
                const Cursor<kMostLoopArrays> at(walk_, 1, row);
                char *arrays[kMostLoopArrays];
                for (size_t k = 0; k < itemsizes_.size(); ++k)
                    arrays[k] = task.arguments[k] + at.offsets[k] + start * along.strides[k];
                if (drops_nan_ && may_hold_nan(arrays, along, rows)) note_nan(task, arrays, along, rows);
                loop_(arrays, along, rows, parameters_);
                range.first += rows.size;
            }
        }
    }

private:
    static constexpr int64_t kPiece = 4096;  // threads share a long row in pieces of so many elements

    bool may_hold_nan(char *const *arrays, const LoopAxis &along, const LoopAxis &rows) const {
        bool is_found = false;
        for (size_t k = 1; k < itemsizes_.size(); ++k) {
            for (int64_t row = 0; row < rows.size; ++row) {
                const auto *values = reinterpret_cast<const float *>(arrays[k] + row * rows.strides[k]);
                const int64_t step = along.strides[k] / 4, count = step ? along.size : 1;
                if (step == 1) is_found |= std::isnan(kernels_.find_extremes(values, count).nan_unless_finite);
                for (int64_t at = 0; step != 1 && at < count; ++at) is_found |= std::isnan(values[at * step]);
            }
        }
        return is_found;
    }

    // A layer on bytes would make plausible numbers of NaN, so that ends the call.
    void note_nan(Task &task, char *const *arrays, const LoopAxis &along, const LoopAxis &rows) const {
        task.dropped_nan = true;
        for (int64_t row = 0; quantizes_ && row < rows.size; ++row) {
            for (int64_t at = 0; at < along.size; ++at) {
                const char *const value = arrays[1] + row * rows.strides[1] + at * along.strides[1];
                if (std::isnan(*reinterpret_cast<const float *>(value))) task.failure = Failure::kQuantizedNan;
            }
        }
    }

    const Kernels &kernels_;
    bool quantizes_;
    bool drops_nan_;  // as it makes integers or truths of floats
    Loop loop_;
    LoopParameters parameters_;
    std::vector<int> itemsizes_;
    Walk walk_;
    int64_t pieces_;
};

// Fills its first argument with the one element of its second.
class Fill final : public Operator {
public:
    Fill(const Kernels &, Settings &settings) : itemsize_(1 << settings.choice({"1", "2", "4", "8"})) {}

    void resize(Sizes &sizes, Needs &needs) override {
        bytes_ = product({sizes.next(1, kMostBytes), itemsize_});
        needs.writes(bytes_, itemsize_);
        needs.reads(itemsize_, itemsize_);
        needs.add_ranges(divide_up(bytes_, kLineBytes), bytes_ / 4.0);
    }

    void run(Task &task) const override {
        char line[kLineBytes];
        for (int at = 0; at < kLineBytes; at += itemsize_) std::memcpy(line + at, task.arguments[1], itemsize_);
        for (Range lines; task.take(lines);) {
            char *to = task.arguments[0] + lines.first * kLineBytes;
            char *const end = task.arguments[0] + std::min(lines.end * kLineBytes, bytes_);
            for (; end - to >= kLineBytes; to += kLineBytes) std::memcpy(to, line, kLineBytes);
            std::memcpy(to, line, end - to);
        }
    }

private:
    const int itemsize_;
    int64_t bytes_;
};

// Maps bytes through a table of 256.
class LookUp final : public Operator {
public:
    LookUp(const Kernels &, Settings &) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const int64_t count = sizes.next(1, kMostBytes);
        needs.reads(count, 1);
        needs.reads(256, 1);
        needs.writes(count, 1);
        needs.add_ranges(count, 4.0 * count);
    }

    void run(Task &task) const override {
        const uint8_t *const source = task.argument<uint8_t>(0), *const table = task.argument<uint8_t>(1);
        uint8_t *const result = task.argument<uint8_t>(2);
        for (Range range; task.take(range);) {
#pragma GCC unroll 16
            for (int64_t at = range.first, end = range.end; at < end; ++at) result[at] = table[source[at]];
        }
    }
};

// ONNX's DynamicQuantizeLinear: it gives bytes, their scale and their zero point. NaN or infinity makes the scale NaN.
class QuantizeByRange final : public Operator {
public:
    QuantizeByRange(const Kernels &kernels, Settings &)
        : kernels_(kernels), quantize_(kernels.find_loop("quantize u1 f4")) {}

    void resize(Sizes &sizes, Needs &needs) override {
        count_ = sizes.next(1, kMostBytes / 4);
        needs.reads(4 * count_);
        needs.writes(count_, 1);
        needs.writes(4);
        needs.writes(1, 1);
        needs.add_ranges(divide_up(count_, kLineBytes), double(count_));
        needs.phases.push_back(needs.phases[0]);
        parts_ = needs.phases[0].items;
        extremes_at_ = needs.shared(parts_ * sizeof(Extremes));
    }

    void run(Task &task) const override {
        Extremes *const extremes = task.shared<Extremes>(extremes_at_);
        const LoopParameters grid = task.phase ? grid_for(extremes) : LoopParameters{};
        for (int64_t part; task.take(part);) {
            const Range lines = part_of(task.size.units, part, parts_);
            const int64_t first = lines.first * kLineBytes, count = std::min(lines.end * kLineBytes, count_) - first;
            if (task.phase == 0) {
                extremes[part] = kernels_.find_extremes(task.argument(0) + first, count);
                continue;
            }
            char *const arrays[] = {task.arguments[1] + first, task.arguments[0] + 4 * first};
            quantize_(arrays, {count, {1, 4}}, {1, {}}, grid);
            if (std::isnan(grid.alpha)) task.dropped_nan = true;
            if (part == 0) std::memcpy(task.arguments[2], &grid.alpha, 4);
            if (part == 0) *task.argument<uint8_t>(3) = uint8_t(grid.beta);
        }
    }

private:
    // Returns the scale and the zero point.
    LoopParameters grid_for(const Extremes *parts) const {
        Extremes all{};
        for (const Extremes *part = parts; part < parts + parts_; ++part) {
            all = {std::min(all.least, part->least), std::max(all.most, part->most),
                   all.nan_unless_finite + part->nan_unless_finite};
        }
        const float range = (all.most - all.least) / 255, step = range > 0 ? range : 1;
        if (!std::isfinite(step + all.nan_unless_finite)) return {NAN, 0};
        return {step, std::nearbyint(std::min(-all.least / step, 255.0f))};
    }

    const Kernels &kernels_;
    const Loop quantize_;
    int64_t count_, parts_, extremes_at_;
};

const Registration registrations[] = {
    {"elementwise", make<Elementwise>},
    {"fill", make<Fill>},
    {"look up", make<LookUp>},
    {"quantize by range", make<QuantizeByRange>},
};

}  // namespace
}  // namespace engine

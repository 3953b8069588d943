// Operators that make values of their sizes.
#include <cstring>

#include "operator.h"

namespace engine {
namespace {

// Writes its sizes, which are integers or the bits of doubles, as elements of a type.
class Numbers final : public Operator {
public:
    Numbers(const Kernels &, Settings &settings)
        : type_(Type(settings.choice({"bool", "int32", "float32", "int64", "float64"}))) {}

    void resize(Sizes &sizes, Needs &needs) override {
        bytes_.clear();
        while (sizes.are_left()) {
            const int64_t number = sizes.next(INT64_MIN, INT64_MAX);
            double real;
            std::memcpy(&real, &number, sizeof real);
            if (type_ == kBool) append(number != 0);
            if (type_ == kInt32) append(int32_t(number));
            if (type_ == kFloat32) append(float(real));
            if (type_ >= kInt64) append(number);
        }
        require(!bytes_.empty(), "a number");
        needs.writes(bytes_.size(), 1);
        needs.add_items(1, 0);
    }

    void run(Task &task) const override {
        for (int64_t item; task.take(item);) std::memcpy(task.arguments[0], bytes_.data(), bytes_.size());
    }

private:
    enum Type { kBool, kInt32, kFloat32, kInt64, kFloat64 };

    template <class T>
    void append(T element) {
        bytes_.append(reinterpret_cast<const char *>(&element), sizeof element);
    }

    const Type type_;
    std::string bytes_;
};

// Writes so many int64, from a first one on and a step apart.
class Count final : public Operator {
public:
    Count(const Kernels &, Settings &) {}

    void resize(Sizes &sizes, Needs &needs) override {
        const int64_t count = sizes.next(1, kMostBytes / 8);
        first_ = sizes.next(INT64_MIN, INT64_MAX);
        step_ = sizes.next(INT64_MIN, INT64_MAX);
        needs.writes(8 * count, 8);
        needs.add_ranges(count, 8.0 * count);
    }

    void run(Task &task) const override {
        for (Range range; task.take(range);) {
            for (int64_t at = range.first; at < range.end; ++at) task.argument<uint64_t>(0)[at] = first_ + at * step_;
        }
    }

private:
    uint64_t first_, step_;
};

const Registration numbers("numbers", make<Numbers>), count("count", make<Count>);

}  // namespace
}  // namespace engine

// An operator turns sizes into items of work, and calls kernels on those. calls.py lists what each one takes.
//
// Settings and sizes may come from a file, so nothing about them is trusted. An operator declares every byte that it
// will touch, and throws std::invalid_argument for what cannot work.
#pragma once

#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "../kernels/kernels.h"
#include "../threads/items.h"

namespace engine {

constexpr int64_t kMostBytes = int64_t(1) << 56;
constexpr int64_t kMostSize = int64_t(1) << 40;  // of an axis

inline void require(bool condition, const char *need) {
    if (!condition) throw std::invalid_argument(std::string("it needs ") + need);
}

// Multiplies numbers that are not negative, and refuses a result past the limit.
inline int64_t product(std::initializer_list<int64_t> factors) {
    int64_t result = 1;
    for (const int64_t factor : factors) {
        const bool overflows = __builtin_mul_overflow(result, factor, &result);
        require(!overflows && result <= kMostBytes, "sizes within the limit of 2**56 bytes");
    }
    return result;
}

struct Setting {
    std::string word;
    double number = 0;
};

// Reads what an operator is made with, in order.
class Settings {
public:
    explicit Settings(const std::vector<Setting> &all) : next_(all.data()), end_(next_ + all.size()) {}

    bool are_left() const { return next_ != end_; }
    const std::string &word() { return take().word; }
    float number() { return float(take().number); }
    bool flag() { return take().number != 0; }

    int64_t count() {
        const double given = take().number;
        require(given >= 0 && given <= 1 << 20, "counts within their limits");
        return int64_t(given);
    }

    // Takes so many, for another operator.
    Settings part(int64_t count) {
        require(count <= end_ - next_, "more settings");
        Settings own = *this;
        own.end_ = next_ += count;
        return own;
    }

    // Returns the position of a word among `words`.
    int choice(std::initializer_list<const char *> words) {
        const auto found = std::find(words.begin(), words.end(), word());
        require(found != words.end(), "settings that are known");
        return int(found - words.begin());
    }

private:
    const Setting &take() {
        require(are_left(), "more settings");
        return *next_++;
    }

    const Setting *next_, *end_;
};

// Reads the integers that size an operator, in order.
class Sizes {
public:
    explicit Sizes(const std::vector<int64_t> &all) : next_(all.data()), end_(next_ + all.size()) {}

    bool are_left() const { return next_ != end_; }

    int64_t next(int64_t least = 1, int64_t most = kMostSize) {
        require(are_left(), "more sizes");
        require(*next_ >= least && *next_ <= most, "sizes within their limits");
        return *next_++;
    }

private:
    const int64_t *next_, *end_;
};

// What an operator needs at its present sizes. Its phases run one after another.
class Needs {
public:
    struct Extent {
        int64_t bytes;  // from the argument's pointer on
        bool is_written;
        int itemsize = 1;  // to which the pointer must be aligned
    };

    // So many `units` of work, which are handed out as so many `items`.
    struct Phase {
        int64_t units, items;
        int threads;
    };

    std::vector<Extent> arguments;
    std::vector<Phase> phases;
    int64_t shared_bytes = 0, own_bytes = 0;

    void reset(int threads) {
        threads_ = threads;
        start_again();
    }

    void start_again() {
        arguments.clear();
        phases.clear();
        shared_bytes = own_bytes = 0;
    }

    void reads(int64_t bytes, int itemsize = 4) { arguments.push_back({bytes, false, itemsize}); }
    void writes(int64_t bytes, int itemsize = 4) { arguments.push_back({bytes, true, itemsize}); }

    // Set scratch space aside, for all threads together or for each one, and return its offset.
    int64_t shared(int64_t bytes) { return reserve(shared_bytes, bytes); }
    int64_t own(int64_t bytes) { return reserve(own_bytes, bytes); }

    // A `cost` counts the bytes that could be copied in the same time.
    int threads_for(double cost) const { return int(std::clamp<double>(cost / kCostOfAThread, 1, threads_)); }

    void add_items(int64_t items, double cost) {
        phases.push_back({items, items, int(std::min<int64_t>(threads_for(cost), items))});
    }

    void add_ranges(int64_t units, double cost) {
        const int threads = int(std::min<int64_t>(threads_for(cost), units));
        phases.push_back({units, threads == 1 ? 1 : std::min<int64_t>(units, kItemsForAThread * threads), threads});
    }

    // Tells whether equal items keep the threads busy for four fifths of the time.
    static bool share_out_evenly(int64_t items, int threads) { return 5 * items >= 4 * round_up(items, threads); }

    static constexpr int kItemsForAThread = 4;  // so that threads finish together

private:
    static constexpr double kCostOfAThread = 32 << 10;  // less is done sooner than another thread joins in

    static int64_t reserve(int64_t &total, int64_t bytes) {
        const int64_t offset = total;
        total = product({total + round_up(product({bytes}), kLineBytes)});
        return offset;
    }

    int threads_ = 1;
};

enum class Failure { kNone, kIndexOutOfRange, kOutOfMemory, kKernelFailed, kQuantizedNan, kRankedNan };

// One thread's part in one phase.
struct Task {
    int phase;
    const Needs::Phase &size;
    char *const *arguments;
    char *shared_scratch, *own_scratch;
    Items &items;
    std::atomic<Failure> &failure;
    std::atomic<bool> &dropped_nan;  // to be set if a NaN may have become a number

    bool take(int64_t &item) { return items.take(item); }

    bool take(Range &units) {
        int64_t item;
        if (!items.take(item)) return false;
        units = part_of(size.units, item, size.items);
        return true;
    }

    template <class T = float>
    T *argument(int index) const {
        return reinterpret_cast<T *>(arguments[index]);
    }
    template <class T = float>
    T *shared(int64_t offset) const {
        return reinterpret_cast<T *>(shared_scratch + offset);
    }
    template <class T = float>
    T *own(int64_t offset) const {
        return reinterpret_cast<T *>(own_scratch + offset);
    }
};

// Its settings are fixed when it is made. It belongs to one call at a time, whose threads share it.
class Operator {
public:
    virtual ~Operator() = default;
    virtual void resize(Sizes &sizes, Needs &needs) = 0;
    virtual void run(Task &task) const = 0;
    // Tells whether to run with subnormals as 0, on these arguments. It is asked only if the second is a constant.
    virtual bool flushes_subnormals(char *const *) { return false; }
    // What `explain` adds to the name of its kernel at the present sizes.
    virtual const char *variant() const { return ""; }
};

// Makes an operator that lives outside the engine, such as one of oneDNN's kernels.
class OperatorSource {
public:
    virtual ~OperatorSource() = default;
    virtual std::unique_ptr<Operator> make() const = 0;
};

// Each file of operators/ enters its own by their names, as it is loaded.
class Registration {
public:
    using Make = std::unique_ptr<Operator> (*)(const Kernels &, Settings &);

    Registration(const char *name, Make make) : name_(name), make_(make), next_(first_) { first_ = this; }

    static std::unique_ptr<Operator> make(const std::string &name, const Kernels &kernels, Settings &settings) {
        for (const Registration *each = first_; each; each = each->next_) {
            if (name == each->name_) return each->make_(kernels, settings);
        }
        throw std::invalid_argument("there is no such operator");
    }

private:
    static inline const Registration *first_ = nullptr;
    const char *name_;
    Make make_;
    const Registration *next_;
};

template <class Kind>
std::unique_ptr<Operator> make(const Kernels &kernels, Settings &settings) {
    return std::make_unique<Kind>(kernels, settings);
}

}  // namespace engine

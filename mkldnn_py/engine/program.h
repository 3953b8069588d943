// A program is a list of operators, each with formulas for its sizes and for the places of its arguments.
//
// It is not trusted. Sizing it works out how far each step reaches into each base. That decides the size of a
// temporary buffer, and the caller must check it for its own arrays.
#pragma once

#include "formulas.h"
#include "operators/operator.h"
#include "threads/team.h"
#include "workspace.h"

namespace engine {

struct Place {
    enum Kind { kArgument, kConstant, kTemporary } kind;
    size_t index;   // among the bases of its kind
    size_t offset;  // a formula
};

constexpr int kWorkspace = 0;  // the argument in which the temporary buffers lie

struct Step {
    // A step named "host" is left to the caller. Its settings tell which arguments it writes, and its sizes begin
    // with their bytes.
    std::string name;
    const OperatorSource *source = nullptr;  // in place of a name
    std::vector<Setting> settings;
    std::vector<size_t> sizes;  // formulas
    std::vector<Place> places;
};

struct Constant {
    char *start;
    int64_t bytes;
};

// It does not change once it is built, so calls share it.
struct Program {
    const Kernels *kernels;
    size_t argument_count;  // with the workspace
    size_t temporary_count;
    Formulas formulas;
    std::vector<Constant> constants;
    std::vector<Step> steps;
};

// A program's operators, sized for one call at a time.
class Frame {
public:
    explicit Frame(const Program &program);

    // Returns false if the program is not one for these numbers. After an exception the frame is of no more use.
    bool resize(const std::vector<int64_t> &given, int threads);
    int threads() const { return threads_; }
    const std::vector<int64_t> &values() const { return values_; }  // of the formulas
    const Needs::Extent &extent(size_t argument) const { return extents_[argument]; }
    const std::vector<int64_t> &sizes(size_t step) const { return steps_[step].sizes; }
    const Needs &needs(size_t step) const { return steps_[step].needs; }
    const char *variant(size_t step) const { return steps_[step].action->variant(); }

    std::vector<char *> arguments;  // which the caller sets
    char *address(const Place &place) const;

    // Runs steps from `step` on, and moves that along. It stops at `end`, at one for the host, at one that fails, and
    // after the one during which so many `seconds` have passed.
    Failure run(size_t &step, size_t end, const TeamChoice &choice, double seconds);
    bool is_for_host(size_t step) const { return steps_[step].is_for_host; }

    // Tells whether a step may have turned a NaN into a number, since this was last asked.
    bool has_dropped_nan() { return dropped_nan_.exchange(false); }

private:
    struct SizedStep {
        std::unique_ptr<Operator> action;
        bool is_for_host;
        std::vector<int64_t> sizes{};
        Needs needs{};
        int64_t scratch_bytes = 0;
    };

    struct Temporary {
        int64_t offset, bytes;
    };

    // A temporary buffer is first used, or has been used for the last time.
    struct Event {
        size_t temporary;
        bool is_end;
    };

    void check(const Step &step) const;
    void list_events();
    void resize_step(size_t index, bool has_new_threads);
    void note_extents(const Step &step, const Needs &needs);
    void place_temporaries();
    Failure run_step(size_t step, const Team &team);

    const Program &program_;
    std::vector<SizedStep> steps_;
    std::vector<Event> events_;
    std::vector<Temporary> temporaries_;
    WorkspacePlan plan_;
    std::vector<int64_t> given_, values_;
    std::vector<Needs::Extent> extents_;
    std::vector<char *> addresses_;  // of the running step's arguments
    std::atomic<bool> dropped_nan_{false};
    bool is_sized_ = false;
    int threads_ = 0;
};

}  // namespace engine

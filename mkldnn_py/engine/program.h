// A program is a list of operators, each with its sizes and the places of its arguments.
//
// It is not trusted. Sizing it works out how far each step reaches into each base, which the caller must then provide.
#pragma once

#include "operators/operator.h"
#include "threads/team.h"

namespace engine {

// The bases are the workspace, and then the caller's arrays. Those from the program's `argument_count` on are
// constants.
struct Place {
    int base;
    int64_t offset;
};

constexpr int kWorkspace = 0;

struct Step {
    // A step named "host" is left to the caller. Its settings tell which arguments it writes, and its sizes begin
    // with their bytes.
    std::string name;
    const OperatorSource *source = nullptr;  // in place of a name
    std::vector<Setting> settings;
    std::vector<int64_t> sizes;
    std::vector<Place> places;
};

struct Constant {
    char *start;
    int64_t bytes;
};

// It does not change once it is built, so calls share it.
struct Program {
    const Kernels *kernels;
    int argument_count;  // with the workspace
    std::vector<Constant> constants;
    std::vector<Step> steps;
};

// A program's operators, sized for one call at a time.
class Frame {
public:
    explicit Frame(const Program &program);

    void resize(int threads);
    int threads() const { return threads_; }
    const Needs::Extent &extent(int base) const { return extents_[base]; }
    const Needs &needs(size_t step) const { return needs_[step]; }
    const char *variant(size_t step) const { return operators_[step]->variant(); }

    // The caller sets those of the workspace and of its arrays.
    std::vector<char *> bases;

    // Runs steps from `step` on, and moves that along. It stops at `end`, at one for the host, at one that fails, and
    // after the one during which so many `seconds` have passed.
    Failure run(size_t &step, size_t end, const TeamChoice &choice, double seconds);
    bool is_for_host(size_t step) const;

private:
    void place_arguments(const Step &step, const Needs &needs);
    Failure run_step(size_t step, const Team &team);

    const Program &program_;
    std::vector<std::unique_ptr<Operator>> operators_;
    std::vector<Needs> needs_;
    std::vector<Needs::Extent> extents_;
    std::vector<char *> arguments_;
    int threads_ = 0;  // that it is sized for
    int64_t scratch_at_ = 0;
};

}  // namespace engine

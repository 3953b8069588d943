#include "program.h"

#include "isa/control.h"

namespace engine {
namespace {

class Host final : public Operator {
public:
    Host(const Kernels &, Settings &settings) {
        while (settings.are_left()) are_written_.push_back(settings.flag());
    }

    void resize(Sizes &sizes, Needs &needs) override {
        for (const bool is_written : are_written_) needs.arguments.push_back({sizes.next(0, kMostBytes), is_written});
    }

    void run(Task &) const override {}

private:
    std::vector<bool> are_written_;
};

constexpr char kHost[] = "host";
const Registration host(kHost, make<Host>);

// Says which step a refusal is about.
template <class Work>
void for_step(const Step &step, Work work) try {
    work();
} catch (const std::invalid_argument &error) {
    throw std::invalid_argument("the operator '" + step.name.substr(0, 40) + "' cannot run: " + error.what());
}

}  // namespace

Frame::Frame(const Program &program) : bases(program.argument_count), program_(program), needs_(program.steps.size()) {
    for (const Constant &constant : program.constants) bases.push_back(constant.start);
    for (const Step &step : program.steps) {
        for_step(step, [&] {
            Settings settings(step.settings);
            operators_.push_back(step.source ? step.source->make()
                                             : Registration::make(step.name, *program.kernels, settings));
            for (const Place &place : step.places) require(is_within(place.base, bases.size()), "arguments that exist");
        });
        arguments_.resize(std::max(arguments_.size(), step.places.size()));
    }
}

void Frame::resize(int threads) {
    threads_ = 0;
    extents_.assign(program_.argument_count, {0, false});
    int64_t scratch_bytes = 0;
    for (size_t index = 0; index < operators_.size(); ++index) {
        const Step &step = program_.steps[index];
        Needs &needs = needs_[index];
        for_step(step, [&] {
            Sizes sizes(step.sizes);
            needs.reset(threads);
            operators_[index]->resize(sizes, needs);
            place_arguments(step, needs);
            for (const Needs::Phase &phase : needs.phases) {
                scratch_bytes = std::max(scratch_bytes, needs.shared_bytes + product({phase.threads, needs.own_bytes}));
            }
        });
    }
    scratch_at_ = round_up(extents_[kWorkspace].bytes, kLineBytes);
    extents_[kWorkspace] = {scratch_at_ + scratch_bytes, true};
    threads_ = threads;
}

void Frame::place_arguments(const Step &step, const Needs &needs) {
    require(needs.arguments.size() == step.places.size(), "another number of arguments");
    for (size_t index = 0; index < step.places.size(); ++index) {
        const auto [base, offset] = step.places[index];
        const auto [bytes, is_written] = needs.arguments[index];
        require(offset >= 0 && offset <= kMostBytes, "offsets within their limits");
        if (!bytes) continue;
        if (base >= program_.argument_count) {
            const int64_t available = program_.constants[base - program_.argument_count].bytes;
            require(!is_written && offset + bytes <= available, "constants that are large enough, and only read");
        } else {
            extents_[base] = {std::max(extents_[base].bytes, offset + bytes), extents_[base].is_written || is_written};
        }
    }
}

bool Frame::is_for_host(size_t step) const { return program_.steps[step].name == kHost; }

Failure Frame::run(size_t &step, size_t end, const TeamChoice &choice, double seconds) {
    assert(choice.threads == threads_);
    const Team team(choice);
    const Clock::time_point start = Clock::now();
    while (step < end && !is_for_host(step)) {
        if (const Failure failure = run_step(step, team); failure != Failure::kNone) return failure;
        if (++step < end && std::chrono::duration<double>(Clock::now() - start).count() > seconds) break;
    }
    return Failure::kNone;
}

Failure Frame::run_step(size_t step, const Team &team) {
    const std::vector<Place> &places = program_.steps[step].places;
    const Needs &needs = needs_[step];
    for (size_t index = 0; index < places.size(); ++index) {
        arguments_[index] = needs.arguments[index].bytes ? bases[places[index].base] + places[index].offset : nullptr;
    }
    char *const shared = bases[kWorkspace] + scratch_at_;
    const bool has_weights = places.size() > 1 && places[1].base >= program_.argument_count;
    const bool flushes = has_weights && operators_[step]->flushes_subnormals(arguments_.data());
    const uint32_t mode = float_mode() | (flushes ? kFlushesSubnormals : 0);
    std::atomic<Failure> failure{Failure::kNone};
    for (size_t phase = 0; phase < needs.phases.size(); ++phase) {
        const Needs::Phase &size = needs.phases[phase];
        const auto work = [&](int seat, Items &items) {
            const FloatMode as_the_caller(mode);
            char *const own = shared + needs.shared_bytes + seat * needs.own_bytes;
            Task task{int(phase), size, arguments_.data(), shared, own, items, failure};
            operators_[step]->run(task);
        };
        team.run(job_of(size.items, size.threads, work));
    }
    return failure;
}

}  // namespace engine

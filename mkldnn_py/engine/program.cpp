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

Frame::Frame(const Program &program)
    : arguments(program.argument_count), program_(program), temporaries_(program.temporary_count) {
    for (const Step &step : program.steps) {
        for_step(step, [&] {
            check(step);
            Settings settings(step.settings);
            auto action = step.source ? step.source->make() : Registration::make(step.name, *program.kernels, settings);
            steps_.push_back({std::move(action), step.name == kHost});
        });
        steps_.back().sizes.resize(step.sizes.size());
        addresses_.resize(std::max(addresses_.size(), step.places.size()));
    }
    list_events();
}

void Frame::check(const Step &step) const {
    const size_t counts[] = {program_.argument_count, program_.constants.size(), program_.temporary_count};
    for (const auto [kind, index, offset] : step.places) {
        require(index < counts[kind] && (kind != Place::kArgument || index != kWorkspace), "arguments that exist");
        require(offset < program_.formulas.size(), "formulas that exist");
    }
    for (const size_t size : step.sizes) require(size < program_.formulas.size(), "formulas that exist");
}

void Frame::list_events() {
    std::vector<size_t> uses(temporaries_.size()), uses_so_far(temporaries_.size());
    const auto each_temporary = [](const Step &step, auto visit) {
        for (const Place &place : step.places) {
            if (place.kind == Place::kTemporary) visit(place.index);
        }
    };
    for (const Step &step : program_.steps) each_temporary(step, [&](size_t index) { ++uses[index]; });
    for (const Step &step : program_.steps) {
        each_temporary(step, [&](size_t index) {
            if (uses_so_far[index]++ == 0) events_.push_back({index, false});
        });
        each_temporary(step, [&](size_t index) {
            if (--uses[index] == 0) events_.push_back({index, true});
        });
    }
}

bool Frame::resize(const std::vector<int64_t> &given, int threads) {
    if (is_sized_ && threads == threads_ && given == given_) return true;
    is_sized_ = false;
    if (!program_.formulas.evaluate(given, values_)) return false;
    const bool has_new_threads = threads != threads_;
    threads_ = threads;
    extents_.assign(program_.argument_count, {0, false});
    for (Temporary &temporary : temporaries_) temporary.bytes = 0;
    int64_t scratch_bytes = 0;
    for (size_t index = 0; index < steps_.size(); ++index) {
        for_step(program_.steps[index], [&] {
            resize_step(index, has_new_threads);
            note_extents(program_.steps[index], steps_[index].needs);
        });
        scratch_bytes = std::max(scratch_bytes, steps_[index].scratch_bytes);
    }
    place_temporaries();
    extents_[kWorkspace] = {plan_.bytes() + scratch_bytes, true};
    given_ = given;
    return is_sized_ = true;
}

void Frame::resize_step(size_t index, bool has_new_threads) {
    const std::vector<size_t> &formulas = program_.steps[index].sizes;
    SizedStep &step = steps_[index];
    bool has_changed = has_new_threads;
    for (size_t k = 0; k < formulas.size(); ++k) {
        has_changed |= step.sizes[k] != values_[formulas[k]];
        step.sizes[k] = values_[formulas[k]];
    }
    if (!has_changed) return;
    Sizes sizes(step.sizes);
    step.needs.reset(threads_);
    step.action->resize(sizes, step.needs);
    int most_threads = 0;
    for (const Needs::Phase &phase : step.needs.phases) most_threads = std::max(most_threads, phase.threads);
    step.scratch_bytes = step.needs.shared_bytes + product({most_threads, step.needs.own_bytes});
}

void Frame::note_extents(const Step &step, const Needs &needs) {
    require(needs.arguments.size() == step.places.size(), "another number of arguments");
    for (size_t k = 0; k < step.places.size(); ++k) {
        const auto [kind, index, formula] = step.places[k];
        const auto [bytes, is_written, itemsize] = needs.arguments[k];
        const int64_t offset = values_[formula];
        require(offset >= 0 && offset <= kMostBytes, "offsets within their limits");
        if (!bytes) continue;
        const intptr_t start = kind == Place::kConstant ? intptr_t(program_.constants[index].start) : 0;
        require((start + offset) % itemsize == 0, "arguments that are aligned for their types");
        const int64_t end = offset + bytes;
        if (kind == Place::kConstant) {
            const bool fits = !is_written && end <= program_.constants[index].bytes;
            require(fits, "constants that are large enough, and only read");
        } else if (kind == Place::kTemporary) {
            temporaries_[index].bytes = std::max(temporaries_[index].bytes, round_up(end, kLineBytes));
        } else {
            extents_[index] = {std::max(extents_[index].bytes, end), extents_[index].is_written || is_written};
        }
    }
}

void Frame::place_temporaries() {
    plan_.reset();
    for (const auto [index, is_end] : events_) {
        auto &[offset, bytes] = temporaries_[index];
        if (!bytes) continue;
        if (is_end) {
            plan_.give_back({offset, offset + bytes});
        } else {
            offset = plan_.take(bytes);
            require(plan_.bytes() <= kMostBytes, "sizes within the limit of 2**56 bytes");
        }
    }
}

char *Frame::address(const Place &place) const {
    const int64_t offset = values_[place.offset];
    if (place.kind == Place::kArgument) return arguments[place.index] + offset;
    if (place.kind == Place::kConstant) return program_.constants[place.index].start + offset;
    return arguments[kWorkspace] + temporaries_[place.index].offset + offset;
}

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
    const Needs &needs = steps_[step].needs;
    Operator &action = *steps_[step].action;
    for (size_t index = 0; index < places.size(); ++index) {
        addresses_[index] = needs.arguments[index].bytes ? address(places[index]) : nullptr;
    }
    char *const shared = arguments[kWorkspace] + plan_.bytes();
    const bool has_weights = places.size() > 1 && places[1].kind == Place::kConstant;
    const bool flushes = has_weights && action.flushes_subnormals(addresses_.data());
    const uint32_t mode = float_mode() | (flushes ? kFlushesSubnormals : 0);
    std::atomic<Failure> failure{Failure::kNone};
    for (size_t phase = 0; phase < needs.phases.size(); ++phase) {
        const Needs::Phase &size = needs.phases[phase];
        const auto work = [&](int seat, Items &items) {
            const FloatMode as_the_caller(mode);
            char *const own = shared + needs.shared_bytes + seat * needs.own_bytes;
            Task task{int(phase), size, addresses_.data(), shared, own, items, failure, dropped_nan_};
            action.run(task);
        };
        team.run(job_of(size.items, size.threads, work));
    }
    return failure;
}

}  // namespace engine

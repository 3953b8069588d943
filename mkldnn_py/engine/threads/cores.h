// How a worker keeps out of the way of other threads.
#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <utility>

#include "items.h"

namespace engine::pool {

using namespace std::chrono_literals;
using Duration = Clock::duration;

// Tells a worker when its core is wanted by another thread. It would hold up a job there, so it had better rest.
class CoreWatch {
public:
    // Call it after sleeping.
    void restart() { last_ = read(); }

    // Returns how long to rest now: longer each time, while the cores stay scarce.
    Duration rest_due() {
        if (Clock::now() - last_.wall < kWindow) return 0s;
        const Reading earlier = std::exchange(last_, read());
        const Duration passed = last_.wall - earlier.wall;
        const Duration lost = passed - (last_.cpu - earlier.cpu);
        // Time is also lost by waiting for a disk or a debugger, and resting would not help with those.
        const bool was_displaced = last_.displacements != earlier.displacements && last_.waits == earlier.waits;
        if (was_displaced && lost > kWindow / 2 && lost > passed / 8) {
            return rest_ = std::clamp(4 * rest_, kShortestRest, kLongestRest);
        }
        rest_ -= std::min(rest_, 16 * passed);
        return 0s;
    }

private:
    static constexpr Duration kWindow = 1ms, kShortestRest = 2ms, kLongestRest = 250ms;

    struct Reading {
        Clock::time_point wall;
        Duration cpu;
        long displacements, waits;
    };

    static Reading read() {
        timespec cpu;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
        rusage usage;
        getrusage(RUSAGE_THREAD, &usage);
        return {Clock::now(), cpu.tv_sec * 1s + cpu.tv_nsec * 1ns, usage.ru_nivcsw, usage.ru_nvcsw};
    }

    Reading last_ = read();
    Duration rest_{};
};

// Keeps this thread off one core while it lives. Linux often wakes a thread on the core of the one that woke it,
// above all in a virtual machine, even though another is idle.
class AwayFrom {
public:
    explicit AwayFrom(int core) {
        if (sched_getaffinity(0, sizeof all_, &all_) != 0 || CPU_COUNT(&all_) == 1) return;
        others_ = all_;
        CPU_CLR(core, &others_);
        is_away_ = sched_setaffinity(0, sizeof others_, &others_) == 0;
    }
    AwayFrom(const AwayFrom &) = delete;

    // An affinity that someone else has set meanwhile stays.
    ~AwayFrom() {
        cpu_set_t present;
        if (!is_away_ || sched_getaffinity(0, sizeof present, &present) != 0) return;
        if (CPU_EQUAL(&present, &others_)) sched_setaffinity(0, sizeof all_, &all_);
    }

private:
    cpu_set_t all_, others_;
    bool is_away_ = false;
};

}  // namespace engine::pool

// The threads of one call. Only this folder knows threads.
#pragma once

#include <optional>

#include "pool.h"

namespace engine {

struct Job {
    int64_t items;
    int threads;  // the most that may take part. Each gets a different `seat` below this number.
    void (*work)(const void *context, int seat, Items &items);
    const void *context;
};

// Returns a job that calls work(seat, items), which must outlive it.
template <class Work>
Job job_of(int64_t items, int threads, const Work &work) {
    const auto call = [](const void *context, int seat, Items &own) {
        (*static_cast<const Work *>(context))(seat, own);
    };
    return {items, threads, call, &work};
}

// For each seat of a job, the seconds of each item in its share.
using JobTimes = std::vector<std::vector<double>>;

struct TeamChoice {
    int threads;
    int openmp_threads;            // the size of OpenMP's team, to run on that and not on the pool
    std::vector<JobTimes> *times;  // to do every seat's share on the calling thread, and time it
};

// Chooses OpenMP's team if it is awake and the call `may_follow` it, and else the pool.
TeamChoice choose_team(int threads, bool may_follow);

class Team {
public:
    explicit Team(const TeamChoice &choice);

    // Returns once every item is done.
    void run(const Job &job) const;

private:
    TeamChoice choice_;
    std::optional<pool::Caller> caller_;
};

}  // namespace engine

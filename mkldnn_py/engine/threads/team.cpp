#include "team.h"

#include "count.h"
#include "openmp.h"

namespace engine {
namespace {

constexpr int kWorkersPatience = 4;  // so that 64 threads do not each look at every share

void deal(Items::Share &share, Range items) {
    share.next.store(items.first, std::memory_order_relaxed);
    share.end = items.end;
}

JobTimes time_each_share(const Job &job) {
    JobTimes seconds(job.threads);
    std::vector<Clock::time_point> requests;
    for (int seat = 0; seat < job.threads; ++seat) {
        Items::Share share;
        deal(share, part_of(job.items, seat, job.threads));
        const int64_t count = share.end - share.next;
        Items items(&share, 1, 0, 1);
        items.times = &requests;
        requests.clear();
        requests.reserve(count + 4);
        const Clock::time_point start = Clock::now();
        job.work(job.context, seat, items);
        requests.resize(count + 1);
        requests.front() = start;
        requests.back() = Clock::now();
        for (int64_t item = 0; item < count; ++item) {
            seconds[seat].push_back(std::chrono::duration<double>(requests[item + 1] - requests[item]).count());
        }
    }
    return seconds;
}

}  // namespace

TeamChoice choose_team(int threads, bool may_follow) {
    const int awake = may_follow ? openmp::awake_team() : 0;
    const bool is_openmp = threads > 1 && (awake || openmp::pins_threads());
    return {threads, is_openmp ? std::max(awake, threads) : 0, nullptr};
}

Team::Team(const TeamChoice &choice) : choice_(choice) {
    if (!choice.openmp_threads) caller_.emplace(choice.threads == 1 ? 1 : std::max(choice.threads, usable_cores()));
}

void Team::run(const Job &job) const {
    if (choice_.times) return choice_.times->push_back(time_each_share(job));
    Items::Share shares[Items::kMostShares];
    const int count = std::min(job.threads, Items::kMostShares);
    for (int share = 0; share < count; ++share) deal(shares[share], part_of(job.items, share, count));
    const auto work = [&](int seat) {
        Items items(shares, count, seat, seat ? std::min(count, kWorkersPatience) : count);
        job.work(job.context, seat, items);
    };
    if (job.threads == 1) {
        work(0);
    } else if (caller_) {
        caller_->run(SeatWork(&work), job.threads);
    } else {
        openmp::run(SeatWork(&work), job.threads, choice_.openmp_threads);
    }
}

}  // namespace engine

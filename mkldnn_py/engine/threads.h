// The only place that knows threads. Work comes as items, which any thread may take.
#pragma once

#include <atomic>

#include "ranges.h"

namespace engine {

// Hands out the items of a job. A thread starts with a share of its own, and then helps with the others.
class Items {
public:
    static constexpr int kMostShares = 64;

    struct alignas(kLineBytes) Share {
        std::atomic<int64_t> next;
        int64_t end;
    };

    Items(Share *shares, int count, int own) : shares_(shares), count_(count), present_(own % count), left_(count) {}

    bool take(int64_t &item) {
        for (; left_; --left_, present_ = (present_ + 1) % count_) {
            Share &share = shares_[present_];
            if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
            item = share.next.fetch_add(1, std::memory_order_relaxed);
            if (item < share.end) return true;
        }
        return false;
    }

private:
    Share *shares_;
    int count_, present_, left_;
};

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

// The threads of one call.
struct Team {
    int threads;
};

// Returns once every item is done.
void run(const Job &job, Team team);

// OpenMP ends the process if it cannot start a thread. Returns the address space that it lacks for a team, or 0.
size_t missing_room(Team team);

// Returns how many threads a call from this one gets.
int thread_count();
// Sets that for every thread, or follows OpenMP again if `threads` is 0. Returns the earlier setting.
int set_thread_count(int threads);

}  // namespace engine

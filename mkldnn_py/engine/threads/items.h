// Work comes as items, which any thread may take.
#pragma once

#include <atomic>
#include <chrono>
#include <vector>

#include "../ranges.h"

namespace engine {

using Clock = std::chrono::steady_clock;

// Hands out the items of a job to one thread. It starts with a share of its own, and then helps with the next ones.
class Items {
public:
    static constexpr int kMostShares = 64;

    struct alignas(kLineBytes) Share {
        std::atomic<int64_t> next;
        int64_t end;
    };

    // It gives up after `patience` shares in a row that had nothing left.
    Items(Share *shares, int count, int own, int patience)
        : shares_(shares), count_(count), present_(own % count), patience_(patience), left_(patience) {}

    bool take(int64_t &item) {
        if (times) times->push_back(Clock::now());
        for (; left_; --left_, present_ = (present_ + 1) % count_) {
            Share &share = shares_[present_];
            if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
            item = share.next.fetch_add(1, std::memory_order_relaxed);
            if (item >= share.end) continue;
            left_ = patience_;
            return true;
        }
        return false;
    }

    std::vector<Clock::time_point> *times = nullptr;  // of each request for an item, if they are wanted

private:
    Share *shares_;
    int count_, present_, patience_, left_;
};

// Calls something with the number of a seat. What it calls must outlive it.
class SeatWork {
public:
    SeatWork() = default;

    template <class Work>
    explicit SeatWork(const Work *work)
        : call_([](const void *context, int seat) { (*static_cast<const Work *>(context))(seat); }), context_(work) {}

    void operator()(int seat) const { call_(context_, seat); }

private:
    void (*call_)(const void *context, int seat) = nullptr;
    const void *context_ = nullptr;
};

}  // namespace engine

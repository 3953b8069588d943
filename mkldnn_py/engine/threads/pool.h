// The workers that all calls share.
//
// A caller invites idle workers to a job, and starts on it at once. When it runs out of items, it takes back the
// invitations that nobody has accepted. So it never waits for a thread that has no core, only for items in progress.
// There is no lock.
#pragma once

#include "items.h"

namespace engine::pool {

constexpr int kMostThreads = 1024;

// Counts as a call in progress while it lives. Those share the cores out among themselves.
class Caller {
public:
    explicit Caller(int cores);
    Caller(const Caller &) = delete;
    ~Caller();

    // Does the work of seat 0, which must leave no item untaken. Workers may take the other `seats` meanwhile.
    void run(SeatWork work, int seats) const;

private:
    int cores_;
};

}  // namespace engine::pool

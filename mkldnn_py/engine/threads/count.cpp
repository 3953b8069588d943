#include "count.h"

#include <time.h>

#include <cstdlib>

#include "openmp.h"
#include "pool.h"

namespace engine {
namespace {

std::atomic<int> chosen_count{0}, quota{0};
const bool is_count_in_environment = std::getenv("OMP_NUM_THREADS");
const int cores_at_start = openmp::cores();

thread_local int own_cores = 0;
thread_local int64_t own_cores_tick = 0;  // when they were counted

int64_t tick() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * 10 + time.tv_nsec / 100'000'000;
}

}  // namespace

int usable_cores() {
    if (const int64_t now = tick(); now != own_cores_tick || !own_cores) {
        own_cores = openmp::cores();
        own_cores_tick = now;
    }
    return quota ? std::min(own_cores, quota.load()) : own_cores;
}

void set_quota(int cores) {
    quota = std::max(cores, 0);
    own_cores = 0;
}

int thread_count() {
    int threads = chosen_count;
    if (!threads) {
        // OpenMP's default knows no quota, and no later change of affinity. More than all cores is no default.
        threads = openmp::thread_count();
        if (!is_count_in_environment && threads <= cores_at_start) threads = std::min(threads, usable_cores());
    }
    return std::min({threads, openmp::most_threads(), pool::kMostThreads});
}

int set_thread_count(int threads) { return chosen_count.exchange(std::max(threads, 0)); }

}  // namespace engine

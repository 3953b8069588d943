#include "threads.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>

namespace engine {
namespace {

std::atomic<int> chosen_count{0};
std::atomic<bool> has_lost_workers{false};
thread_local int largest_team = 1;  // that this thread has had room for

// A child would wait for ever on its parent's workers, so they end before a fork, and start again on demand.
// The OpenMP that torch 2.6 loads cannot end them. There the child does without.
const auto pause_workers =
    reinterpret_cast<int (*)(omp_pause_resource_t)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));

void end_workers() {
    largest_team = 1;
    if (pause_workers) pause_workers(omp_pause_soft);
}

const int fork_guard = pthread_atfork(end_workers, nullptr, [] { has_lost_workers = !pause_workers; });

size_t stack_bytes() {
    pthread_attr_t attributes;
    size_t bytes = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
    return bytes;
}

}  // namespace

void run(const Job &job, Team team) {
    Items::Share shares[Items::kMostShares];
    const int count = std::min(job.threads, Items::kMostShares);
    for (int share = 0; share < count; ++share) {
        const Range own = part_of(job.items, share, count);
        shares[share].next.store(own.first, std::memory_order_relaxed);
        shares[share].end = own.end;
    }
    const auto work = [&](int seat) {
        Items items(shares, count, seat);
        job.work(job.context, seat, items);
    };
    if (job.threads == 1) return work(0);
    // A team of another size would make OpenMP end and restart threads.
#pragma omp parallel num_threads(team.threads)
    if (omp_get_thread_num() < job.threads) work(omp_get_thread_num());
}

size_t missing_room(Team team) {
    if (team.threads <= largest_team) return 0;
    const size_t bytes = (team.threads - largest_team + 1) * stack_bytes();
    void *const probe =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (probe == MAP_FAILED) return bytes;
    munmap(probe, bytes);
    largest_team = team.threads;
    return 0;
}

int thread_count() {
    if (has_lost_workers || omp_in_parallel() || omp_get_max_active_levels() < 1) return 1;
    return std::min(chosen_count ? chosen_count.load() : omp_get_max_threads(), omp_get_thread_limit());
}

int set_thread_count(int threads) { return chosen_count.exchange(std::max(threads, 0)); }

}  // namespace engine

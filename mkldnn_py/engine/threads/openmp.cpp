#include "openmp.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>

namespace engine::openmp {
namespace {

constexpr std::chrono::milliseconds kSpin{10};

std::atomic<bool> has_lost_workers{false};
thread_local int largest_team = 1;  // that this thread has had room for
thread_local int latest_team = 0;
thread_local Clock::time_point latest_use;

// A child would wait for ever on its parent's workers, so they end before a fork, and start again on demand.
// The OpenMP that torch 2.6 loads cannot end them. There the child does without.
const auto pause_workers =
    reinterpret_cast<int (*)(omp_pause_resource_t)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));

void end_workers() {
    largest_team = 1;
    latest_team = 0;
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

int cores() { return omp_get_num_procs(); }
int thread_count() { return omp_get_max_threads(); }

int most_threads() {
    return has_lost_workers || omp_in_parallel() || omp_get_max_active_levels() < 1 ? 1 : omp_get_thread_limit();
}

bool pins_threads() { return omp_get_proc_bind() != omp_proc_bind_false; }

void note_team(int threads) {
    latest_team = threads > 1 ? threads : 0;
    latest_use = Clock::now();
}

int awake_team() {
    if (latest_team && Clock::now() - latest_use > kSpin) latest_team = 0;
    return latest_team;
}

void run(SeatWork work, int seats, int threads) {
    // A team of another size would make OpenMP end and restart threads.
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() < seats) work(omp_get_thread_num());
}

size_t missing_room(int threads) {
    if (threads <= largest_team) return 0;
    const size_t bytes = (threads - largest_team + 1) * stack_bytes();
    void *const probe =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (probe == MAP_FAILED) return bytes;
    munmap(probe, bytes);
    largest_team = threads;
    return 0;
}

}  // namespace engine::openmp

// Many callers share the pool, while signals interrupt them and the process forks. Each item must run exactly once.
// Usage: pool_stress JOBS FORKS. It prints how many items workers did.
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>

#include "threads/team.h"

namespace {

using namespace std::chrono_literals;

// The counters are not atomic, so ThreadSanitizer sees any item or seat that two threads have at once.
int64_t run_jobs(int jobs, unsigned seed) {
    std::minstd_rand random(seed);
    int64_t by_workers = 0;
    for (int job = 0; job < jobs; ++job) {
        const int threads = job % 50 ? 2 + random() % 7 : 70;
        std::vector<int> runs(threads + random() % 100), by_seat(threads);
        const bool lets_others_in = random() % 8 == 0;
        const auto work = [&](int seat, engine::Items &items) {
            for (int64_t item; items.take(item); ++by_seat[seat]) {
                ++runs[item];
                if (lets_others_in && item % 32 == 0) std::this_thread::sleep_for(50us);
            }
        };
        engine::Team({threads, 0, nullptr}).run(engine::job_of(runs.size(), threads, work));
        if (std::count(runs.begin(), runs.end(), 1) != int64_t(runs.size())) std::abort();
        by_workers += runs.size() - by_seat[0];
        if (job % 100 == 0) std::this_thread::sleep_for(1ms);  // so that workers fall asleep
    }
    return by_workers;
}

void interrupt_often() {
    struct sigaction action = {};
    action.sa_handler = [](int) {};
    sigaction(SIGALRM, &action, nullptr);
    const itimerval often{{0, 500}, {0, 500}};
    setitimer(ITIMER_REAL, &often, nullptr);
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, nullptr);  // which leaves it to the callers
}

// The child must get workers of its own.
void fork_and_work(unsigned seed) {
    const pid_t child = fork();
    if (!child) {
        for (int attempt = 0; attempt < 1000; ++attempt) {
            if (run_jobs(20, seed + attempt)) _exit(0);
        }
        _exit(1);
    }
    int status;
    if (waitpid(child, &status, 0) != child || status) std::abort();
}

}  // namespace

int main(int, char **arguments) {
    const int jobs = std::atoi(arguments[1]), forks = std::atoi(arguments[2]);
    std::atomic<int64_t> by_workers{0};
    std::vector<std::thread> callers;
    for (unsigned seed = 1; seed <= 3; ++seed) callers.emplace_back([&, seed] { by_workers += run_jobs(jobs, seed); });
    interrupt_often();
    for (int count = 0; count < forks; ++count) fork_and_work(count);
    for (std::thread &caller : callers) caller.join();
    std::printf("%ld\n", by_workers.load());
}

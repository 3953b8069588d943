#include "pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <new>
#include <thread>
#include <utility>

#include "../isa/control.h"
#include "cores.h"

namespace engine::pool {
namespace {

using Word = std::atomic<uint32_t>;

constexpr size_t kStackBytes = 1 << 20;
constexpr Duration kSpin = 500us;  // of a worker without work, before it sleeps

void sleep_while(Word &word, uint32_t value) { syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr); }
void wake(Word &word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1); }

// Returns whether a condition came true within a few microseconds.
template <class Condition>
bool soon(Condition is_met) {
    for (int turn = 0; turn < 128 && !is_met(); ++turn) relax();
    return is_met();
}

void wake_two_that_are_invited();

// A caller has it from `reserve` to `release`. Its thread lives as long as the process.
class alignas(2 * kLineBytes) Worker {
public:
    bool reserve() {
        uint32_t expected = kFree;
        return !is_resting_.load(std::memory_order_relaxed) && state_.compare_exchange_strong(expected, kReserved);
    }

    // Returns false if there is no thread, and none could be started.
    bool invite(SeatWork work, int seat, int callers_core) {
        work_ = work;
        seat_ = seat;
        callers_core_.store(callers_core, std::memory_order_relaxed);
        state_ = kInvited;
        return has_thread_ || start();
    }

    bool is_asleep() const { return is_asleep_; }

    bool wake_if_invited() {
        if (!is_asleep_ || state_ != kInvited || !is_asleep_.exchange(false)) return false;
        wake(is_asleep_);
        return true;
    }

    // Waits until it has finished, unless it never began. Sleeping frees a core for a worker that has lost its own.
    void release(Clock::time_point spin_until) {
        uint32_t state = state_;
        if (state == kInvited && state_.compare_exchange_strong(state, kFree)) return;
        const auto is_done = [this] { return state_ == kDone; };
        while (!soon(is_done)) {
            if (Clock::now() < spin_until) continue;
            state = kWorking;
            state_.compare_exchange_strong(state, kAwaited);
            sleep_while(state_, kAwaited);
        }
        state_.store(kFree, std::memory_order_release);
    }

    Worker *next = nullptr;  // of those that its caller has

private:
    enum State : uint32_t { kFree, kReserved, kInvited, kWorking, kAwaited, kDone };

    bool start() {
        if (Clock::now() < next_attempt_) return false;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, kStackBytes);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        pthread_t thread;
        const auto main = [](void *worker) -> void * { static_cast<Worker *>(worker)->serve(); };
        has_thread_ = pthread_create(&thread, &attributes, main, this) == 0;
        pthread_attr_destroy(&attributes);
        next_attempt_ = Clock::now() + 1s;
        return has_thread_;
    }

    // Signals are for the program's own threads, apart from those that a fault raises.
    static void block_signals() {
        sigset_t signals;
        sigfillset(&signals);
        for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGPROF}) sigdelset(&signals, fault);
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    }

    [[noreturn]] void serve() {
        block_signals();
        pthread_setname_np(pthread_self(), "mkldnn_py");
        CoreWatch watch;
        for (Clock::time_point idle_since = Clock::now();;) {
            if (const Duration rest = watch.rest_due(); rest > 0s) {
                rest_for(rest);
                watch.restart();
            } else if (soon([this] { return state_ == kInvited; })) {
                accept();
                idle_since = Clock::now();
            } else if (Clock::now() - idle_since < kSpin) {
                sched_yield();  // between jobs is the harmless time to lose the core
            } else {
                sleep();
                watch.restart();
                idle_since = Clock::now();
            }
        }
    }

    void accept() {
        if (sched_getcpu() == callers_core_) AwayFrom{callers_core_};
        uint32_t expected = kInvited;
        if (!state_.compare_exchange_strong(expected, kWorking)) return;
        work_(seat_);
        if (state_.exchange(kDone) == kAwaited) wake(state_);
    }

    void rest_for(Duration time) {
        is_resting_ = true;
        const AwayFrom away(callers_core_);
        std::this_thread::sleep_for(time);
        is_resting_ = false;
    }

    void sleep() {
        const AwayFrom away(callers_core_);
        is_asleep_ = true;
        if (state_ != kInvited) sleep_while(is_asleep_, true);
        is_asleep_ = false;
        wake_two_that_are_invited();
    }

    Word state_{kFree}, is_asleep_{false};
    std::atomic<bool> is_resting_{false};
    std::atomic<int> callers_core_{0};
    bool has_thread_ = false;
    int seat_ = 0;
    SeatWork work_;
    Clock::time_point next_attempt_;
};

Worker workers[kMostThreads - 1];
std::atomic<int> workers_in_reach{0};  // no later one was ever reserved
std::atomic<int> callers{0};

// Waking a thread takes up to 10 us, so those that wake up help with it.
void wake_two_that_are_invited() {
    for (int index = 0, woken = 0; index < workers_in_reach && woken < 2; ++index) {
        woken += workers[index].wake_if_invited();
    }
}

// A child has only the thread that forked, which was in no job.
void forget_threads() {
    for (int index = 0; index < workers_in_reach; ++index) new (&workers[index]) Worker;
    callers = 0;
}

const int fork_guard = pthread_atfork(nullptr, nullptr, forget_threads);

}  // namespace

Caller::Caller(int cores) : cores_(std::min(cores, kMostThreads)) {
    ++callers;
    for (int reach = workers_in_reach; reach < cores_ - 1;) workers_in_reach.compare_exchange_weak(reach, cores_ - 1);
}

Caller::~Caller() { --callers; }

void Caller::run(SeatWork work, int seats) const {
    const int calls = std::max(callers.load(std::memory_order_relaxed), 1);
    seats = std::min<int>(seats, divide_up(cores_, calls));
    const Clock::time_point start = Clock::now();
    const int core = sched_getcpu();
    Worker *invited = nullptr;
    bool is_any_asleep = false;
    for (int index = 0, seat = 1; index < cores_ - calls && seat < seats; ++index) {
        Worker &worker = workers[index];
        if (!worker.reserve()) continue;
        worker.next = std::exchange(invited, &worker);
        if (!worker.invite(work, seat++, core)) break;
        is_any_asleep |= worker.is_asleep();
    }
    if (is_any_asleep) wake_two_that_are_invited();
    work(0);
    // A worker's last item takes about as long as one of the caller's own.
    const Clock::time_point now = Clock::now();
    const Clock::time_point spin_until = now + std::min<Duration>(30us + (now - start) / 2, 1ms);
    while (invited) std::exchange(invited, invited->next)->release(spin_until);
}

}  // namespace engine::pool

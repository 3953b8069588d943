#include "file_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>

namespace file_guard {
namespace {

std::atomic<Guard *> guards{nullptr};
struct sigaction earlier_action;
const uintptr_t page_size = sysconf(_SC_PAGESIZE);

bool fill_with_zeros(Guard &guard, uintptr_t address) {
    const uintptr_t page = address / page_size * page_size;
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    guard.has_lost_pages = true;
    return mmap(reinterpret_cast<void *>(page), guard.end - page, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
}

bool has_any_file_shrunk() {
    for (Guard *guard = guards; guard; guard = guard->next) {
        struct stat now;
        if (guard->end && fstat(guard->descriptor, &now) == 0 && now.st_size < guard->status.st_size) return true;
    }
    return false;
}

bool is_handled(const siginfo_t &info) {
    // A later handler, such as Python's faulthandler, raises the signal again without its address, and steps aside.
    // The read is then tried again, and comes straight here.
    if (info.si_code == SI_TKILL) return info.si_pid == getpid() && has_any_file_shrunk();
    Guard *guard = info.si_code == BUS_ADRERR ? find(info.si_addr) : nullptr;
    return guard && fill_with_zeros(*guard, reinterpret_cast<uintptr_t>(info.si_addr));
}

void on_bus_error(int number, siginfo_t *info, void *context) {
    const int saved_errno = errno;
    if (is_handled(*info)) {
        errno = saved_errno;
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN) {
        earlier_action.sa_handler(number);
    } else {
        signal(number, SIG_DFL);
        raise(number);
    }
}

// A later handler that passes the signal on is left in its place: going in front of it too would make a loop.
void install_handler() {
    static bool was_installed = false;
    struct sigaction present;
    sigaction(SIGBUS, nullptr, &present);
    if (was_installed && present.sa_handler != SIG_DFL) return;
    struct sigaction action = {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &earlier_action);
    was_installed = true;
}

Guard *vacant_guard() {
    for (Guard *guard = guards; guard; guard = guard->next) {
        if (!guard->end) return guard;
    }
    Guard *guard = new (std::nothrow) Guard;
    if (guard) {
        guard->next = guards;
        guards = guard;
    }
    return guard;
}

size_t first_byte_count(const Guard &guard) { return std::min(sizeof guard.first_bytes, guard.end - guard.start); }

}  // namespace

Guard *watch(const void *start, size_t size, int descriptor, void *owner) noexcept {
    Guard *guard = vacant_guard();
    if (!guard || fstat(descriptor, &guard->status) != 0) return nullptr;
    install_handler();
    guard->descriptor = descriptor;
    guard->owner = owner;
    guard->has_lost_pages = false;
    guard->start = reinterpret_cast<uintptr_t>(start);
    guard->end = guard->start + size;
    std::memcpy(guard->first_bytes, start, first_byte_count(*guard));
    return guard;
}

void release(Guard *guard) noexcept {
    guard->end = 0;
    close(guard->descriptor);
}

Guard *find(const void *address) noexcept {
    const auto at = reinterpret_cast<uintptr_t>(address);
    for (Guard *guard = guards; guard; guard = guard->next) {
        if (at < guard->end && at >= guard->start) return guard;
    }
    return nullptr;
}

State state_of(const Guard &guard, struct stat &now) noexcept {
    if (guard.has_lost_pages || fstat(guard.descriptor, &now) != 0 || now.st_size != guard.status.st_size) {
        return kChanged;
    }
    const void *start = reinterpret_cast<const void *>(guard.start.load());
    if (std::memcmp(start, guard.first_bytes, first_byte_count(guard)) != 0) return kChanged;
    const timespec &then = guard.status.st_mtim;
    return now.st_mtim.tv_sec == then.tv_sec && now.st_mtim.tv_nsec == then.tv_nsec ? kUnchanged : kTouched;
}

}  // namespace file_guard

// Notices that a mapped file was changed in place, and keeps its missing pages from killing the process.
//
// Reading past the end of a truncated file raises SIGBUS. The handler puts zeros there and marks the guard, so the
// reader runs to its end. Whoever asked for that work must then see that the file is unchanged before using the result.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace file_guard {

// Guards are reused and never freed, so that the handler can walk their list at any moment.
struct Guard {
    std::atomic<uintptr_t> start{0}, end{0};
    std::atomic<bool> has_lost_pages{false};
    int descriptor = -1;
    struct stat status = {};
    char first_bytes[128] = {};  // with an artifact's checksum among them, as a copy can keep the time and the size
    void *owner = nullptr;
    Guard *next = nullptr;
};

enum State { kUnchanged, kTouched, kChanged };  // a touched file has a new time, and perhaps the same bytes

// Only one thread at a time may call these. `watch` keeps `descriptor`, and returns nullptr if it fails.
Guard *watch(const void *start, size_t size, int descriptor, void *owner) noexcept;
void release(Guard *guard) noexcept;
Guard *find(const void *address) noexcept;
// `now` receives the file's status.
State state_of(const Guard &guard, struct stat &now) noexcept;

}  // namespace file_guard

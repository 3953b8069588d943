// How many threads a call gets.
#pragma once

namespace engine {

// Returns the cores that this thread may use, by its affinity and the quota. The answer may be a moment old.
int usable_cores();
// Says how many cores' worth of time the process is allowed, or 0 for any.
void set_quota(int cores);

// Returns how many threads a call from this one gets.
int thread_count();
// Sets that for every thread, or restores the default if `threads` is 0. Returns the earlier setting.
int set_thread_count(int threads);

}  // namespace engine

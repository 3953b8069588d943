// 64-byte aligned memory. Mid-sized blocks share huge pages, and a few freed pages are kept for reuse:
// faulting memory in costs more than reordering or convolving into it.
#pragma once

#include <cstddef>

namespace engine::memory {

constexpr std::size_t kLargestReused = 32 << 20;  // a larger block gets a mapping of its own

// Returns nullptr if there is no memory. All four functions may be called from any thread.
void *allocate(std::size_t size) noexcept;
void release(void *block, std::size_t size) noexcept;
// Gives every idle page back to the system.
void trim() noexcept;
std::size_t live_bytes() noexcept;

}  // namespace engine::memory
